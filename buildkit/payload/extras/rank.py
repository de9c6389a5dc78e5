"""One rank of an extra's check. Usage: run.py extras.rank DISTRIBUTION cpu|gpu [SCRIPT]

The script is given the device as its argument. Without one, the package is only imported.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import re
import runpy
import subprocess
import sys
import traceback

from ..describe_torch import loaded_libraries
from ..ranks import report


def linked_libraries(distribution: importlib.metadata.Distribution) -> list[str]:
    """Asks ldd, because in one process the first library of a name hides any others."""
    own = [str(f.locate()) for f in distribution.files or () if re.search(r"\.so[.\d]*$", f.name)]
    output = subprocess.run(["ldd", *own], capture_output=True, text=True).stdout if own else ""
    return [*own, *re.findall(r"=> (/.*) \(0x", output)]


def top_modules(distribution: importlib.metadata.Distribution) -> list[str]:
    files = (str(file) for file in distribution.files or ())
    found = (re.fullmatch(r"([A-Za-z]\w*)(/__init__\.py|\.py|(\.[\w-]+)?\.so)", f) for f in files)
    return [match[1] for match in found if match]


def mpi_libraries(libraries: list[str]) -> list[str]:
    """Only the MPI libraries are reported, so that the report stays one short line."""
    return sorted({file for file in libraries if "/libmpi" in file})


def main(name: str, device_kind: str, script: str | None = None) -> None:
    distribution = importlib.metadata.distribution(name)
    report(passed=False, libraries=mpi_libraries(linked_libraries(distribution)))
    # This imports torch. An extension finds torch's libraries only once it is loaded.
    from ..accelerator import select_gpu

    device = str(select_gpu()) if device_kind == "gpu" else "cpu"
    if script:
        sys.argv = [script, device]
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as exit_request:
            if exit_request.code:
                raise
    elif modules := top_modules(distribution):
        for module in modules:
            importlib.import_module(module)
    else:
        sys.exit(f"{name} has no module at its top to import, so it needs a `check`.")
    report(passed=True, libraries=mpi_libraries(loaded_libraries()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait in MPI_Finalize for the other rank.
