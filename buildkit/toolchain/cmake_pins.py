"""A CMake toolchain file that leaves FindMPI nothing to search for.

FindMPI ignores MPI_C_COMPILER in the environment, and follows the first mpiexec that it meets.
Even with the right wrapper it takes mpi.h from any prefix on CMAKE_PREFIX_PATH.
"""

import re
from pathlib import Path

from buildkit.mpi.detection import FoundMpi
from buildkit.mpi.headers import header_folders


def mpi_pins(mpi: FoundMpi, copy: Path | None = None) -> str:
    """Returns FindMPI's cache entries. `copy` replaces the MPI's own header folders."""
    replaced = header_folders(mpi) if copy else []
    pins: dict[str, str] = {}
    for language, wrapper in (("C", mpi.c), ("CXX", mpi.cxx)):
        others = [folder for folder in wrapper.include_dirs if Path(folder) not in replaced]
        pins |= {
            f"MPI_{language}_COMPILER": wrapper.path,
            f"MPI_{language}_HEADER_DIR": str(copy or Path(mpi.header).parent),
            f"MPI_{language}_COMPILER_INCLUDE_DIRS": ";".join(
                [str(copy), *others] if copy else others
            ),
            f"MPI_{language}_LIB_NAMES": ";".join(wrapper.libraries),
            **{f"MPI_{name}_LIBRARY": file for name, file in wrapper.libraries.items()},
        }
    return cache_entries(pins)


def cache_entries(pins: dict[str, str]) -> str:
    return "".join(
        f'set({_quoted(name)} {_quoted(value)} CACHE STRING "")\n' for name, value in pins.items()
    )


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", text) + '"'
