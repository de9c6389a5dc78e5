"""The headers that belong to an MPI, apart from whatever shares their folder."""

from __future__ import annotations

import os
import re
from pathlib import Path

from buildkit.mpi.detection import FoundMpi

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:[<"]([^>"]+)|\s\w)', re.MULTILINE)
#: What MPIs put in their include folder, with the libraries that they bundle.
_OWN_ENTRY = re.compile(r"mpi|pmi|shmem|^(mpp|opa|prte|primitives|hwloc|ev(ent|dns|http|rpc|util))")


def header_folders(mpi: FoundMpi) -> list[Path]:
    """Returns the folder of mpi.h, and the wrappers' include folders below it."""
    top = Path(mpi.header).parent
    named = map(Path, [*mpi.c.include_dirs, *mpi.cxx.include_dirs])
    return list(dict.fromkeys([top, *(folder for folder in named if folder.is_relative_to(top))]))


def mpi_headers(mpi: FoundMpi) -> dict[str, Path] | None:
    """Returns mpi*.h and the MPI headers that they include, keyed by their #include names.

    Returns None if a copy of them would not work in another folder.
    """
    folders = header_folders(mpi)
    found = {file.name: file for file in sorted(folders[0].glob("mpi*.h")) if file.is_file()}
    waiting = list(found)
    while waiting:
        name = waiting.pop()
        for included in map(os.fsdecode, _INCLUDE.findall(found[name].read_bytes())):
            beside = os.path.normpath(Path(name).parent / included)
            # The header is named by a macro, or lies outside the MPI's include folder.
            if not included or beside.startswith(("../", "/")):
                return None
            layout = [(beside, found[name].parent / included)]
            layout += [(os.path.normpath(included), folder / included) for folder in folders]
            label, file = next((place for place in layout if place[1].is_file()), ("", None))
            is_system = str(folders[0]) == "/usr/include" and "mpi" not in label
            if label.startswith("../"):
                return None
            if file and not is_system and label not in found:
                found[label] = file
                waiting.append(label)
    return found


def holds_only_mpi(folder: Path) -> bool:
    """False for a prefix that other packages share, such as conda's."""
    names = (entry.name for entry in folder.glob("*"))
    return all(_OWN_ENTRY.search(name) or name.endswith(".mod") for name in names)
