"""One rank of the smoke test that first describes its torch, which saves `verify` an import."""

import sys
from pathlib import Path

from . import allreduce
from .describe_torch import describe
from .ranks import report

if __name__ == "__main__":
    facts = describe()
    # A launcher may mix the ranks' lines if they are long.
    names = ("libmpi", "libtorch")
    facts["libraries"] = [file for file in facts["libraries"] if Path(file).name.startswith(names)]
    report(torch=facts)
    allreduce.main(*sys.argv[1:])
