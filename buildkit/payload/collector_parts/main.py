"""Collects what support staff need to know about a PyTorch install, in one small archive.

    python3 collector.py --python /path/to/python --script job.sh --log slurm-4211.out

It sends nothing, removes tokens and passwords, and lists what is inside.
"""

import argparse
import os
import signal
import sys
from pathlib import Path
from typing import Callable

from ..text import to_bytes
from .build_files import add_cmake_cache
from .collection import Collection
from .jobs import add_job
from .listing import listing
from .logs import add_log
from .machine import add_machine, add_start_up_lines, add_tools
from .request import SECONDS, BundleRequest, RequestError, absolute_path, validated_request
from .scripts import add_script
from .source import add_source
from .torch_install import add_torch

HELP = {
    "python": "The Python whose torch has the problem. It may fail on `import torch`.",
    "script": "A job or install script. The Python files that it starts go in too. Repeatable.",
    "log": "A log, or a folder of logs. Long ones are trimmed around the errors. Repeatable.",
    "source": "The checkout that you compiled torch in. Default: found from the install.",
    "job": "A job's id, for the scheduler's record, its script and its output. Default: this job.",
    "note": "Your own words: the smallest case that fails, when it last worked, what changed.",
    "output": "The .tar.gz to write. Default: a new name in this folder.",
    "seconds": f"How long to wait for programs, such as a slow import. Default: {SECONDS}.",
}


def collect_bundle(
    collection: Collection, request: BundleRequest, *more: Callable[[Collection], object]
) -> None:
    """Gathers everything that a validated request asks for, and runs `more` at the same time."""

    def install(_: Collection) -> None:
        tree = add_torch(collection, request.python) if request.python else None
        if tree and not request.source and "attempt" not in collection.index:
            source(tree)

    def source(tree: Path) -> None:
        add_cmake_cache(collection, tree)
        add_source(collection, tree)

    def scripts(_: Collection) -> None:
        for script in request.scripts:
            add_script(collection, absolute_path(script))

    def logs(_: Collection) -> None:
        for log in request.logs:
            add_log(collection, absolute_path(log))

    environ = collection.environ
    job = request.job or environ.get("SLURM_JOB_ID") or environ.get("PBS_JOBID")
    parts = [add_machine, add_tools, add_start_up_lines, install, scripts, logs, *more]
    parts += [lambda _: add_job(collection, job, not request.scripts)] if job else []
    parts += [lambda _: source(absolute_path(request.source))] if request.source else []
    if request.note:
        collection.add("note.txt", request.note + "\n", "your own words")
    collection.gather(*parts)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    defaults = BundleRequest(python=sys.executable)._asdict()
    for flag, text in HELP.items():
        option = "--" + flag
        if flag + "s" in defaults:
            parser.add_argument(option, help=text, action="append", dest=flag + "s", default=[])
        else:
            kind = float if flag == "seconds" else str
            parser.add_argument(option, help=text, type=kind, default=defaults[flag])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        request = validated_request(BundleRequest(**vars(parser.parse_args())), os.environ)
        collection = Collection(os.environ, request.seconds)
        collect_bundle(collection, request)
        lines = listing(collection.write(Path(request.output)), Path(request.output))
    except RequestError as error:
        print("error: {}\nfix: {}".format(*error.args), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    sys.stdout.buffer.write(to_bytes("\n".join(lines) + "\n"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
