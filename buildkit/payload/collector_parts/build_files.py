"""Collecting a build's record and its CMake cache."""

import json
import os
import re
from pathlib import Path
from typing import Optional, Sequence

from ..build_patterns import CMAKE_CACHE_ENTRY, MPI_LIBRARY
from .collection import Collection


def add_record(collection: Collection, path: Path) -> Optional[Path]:
    """Adds a build's record.json. Returns the checkout, if the build was made from one."""
    record = collection.add_file(path, "record.json", "the build's record", "data")
    try:
        lock = json.loads(record)["lock"]
        mpi = lock["toolchain"]["mpi"]
        _check_linked_files(collection, [mpi["library"], *mpi["cxx"]["libraries"].values()])
        return Path(lock["source"]["location"]) if lock["source"]["kind"] == "path" else None
    except (KeyError, TypeError):
        return None


def add_cmake_cache(collection: Collection, tree: Path) -> None:
    caches = [*tree.glob("build/CMakeCache.txt"), *sorted(tree.glob("build/*/CMakeCache.txt"))]
    if caches:
        about = "the settings that the build really got"
        cache = collection.add_file(caches[0], "CMakeCache.txt", about)
        entries = CMAKE_CACHE_ENTRY.findall(cache)
        files = [value for name, value in entries if re.fullmatch(r"MPI_\w+_LIBRARY", name)]
        _check_linked_files(collection, [file for file in files if file.startswith("/")])


def _check_linked_files(collection: Collection, files: Sequence[str]) -> None:
    """Notes which of the MPI libraries that the build was linked with no longer exist."""
    main = [file for file in files if MPI_LIBRARY.match(Path(file).name)]
    if main:
        lost = {file for file in files if not os.path.exists(file)}  # noqa: PTH110
        collection.index.update(lost=sorted(lost), linked_mpi=os.path.realpath(main[0]))
