"""The key for compiled objects. It leaves out the MPI, so changing the MPI keeps most objects."""

import re
from collections.abc import Mapping
from pathlib import Path

from buildkit.files import digest_of
from buildkit.lock.keys import checksums, toolchain_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import join_paths
from buildkit.mpi.detection import FoundMpi
from buildkit.mpi.headers import header_folders, holds_only_mpi

_HEADER_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
#: Variables that an MPI's module sets and no compiler reads. `(?!L)` keeps COMPILER from matching.
_MPI_VARIABLE = re.compile(
    r"LOADEDMODULES|(?!USE_|BUILD_|CMAKE_).*(MPI(?!L)|MVAPICH).*|(MV2|MVP|OPAL|PMIX?|UCX|FI)_.*"
)


def without_mpi_headers(variables: Mapping[str, str], mpi: FoundMpi) -> dict[str, str]:
    """Takes the MPI's folders off CPATH, where a module puts them for every command to see."""
    own = header_folders(mpi)
    if not holds_only_mpi(own[0]):
        return dict(variables)
    kept = {name: value for name, value in variables.items() if name not in _HEADER_PATHS}
    for name in _HEADER_PATHS:
        entries = variables.get(name, "").split(":")
        if value := join_paths(*(entry for entry in entries if Path(entry) not in own)):
            kept[name] = value
    return kept


def objects_key(lock: LockFile) -> str:
    toolchain, mpi = lock.toolchain, lock.toolchain.mpi
    folders = [*mpi.lib_dirs, *([mpi.home] if mpi.home not in ("/", "/usr") else [])]

    def others(value: str) -> list[str]:
        entries = filter(None, value.split(":"))
        return [entry for entry in entries if not any(map(Path(entry).is_relative_to, folders))]

    variables = {
        name: value if name in _HEADER_PATHS else others(value)
        for name, value in without_mpi_headers(lock.variables, mpi).items()
        if not _MPI_VARIABLE.fullmatch(name) and (name in _HEADER_PATHS or others(value))
    }
    tools = {
        n: part for n, part in toolchain_inputs(toolchain).items() if n not in ("mpi", "contents")
    }
    contents = {part: digest for part, digest in toolchain.contents.items() if part != "mpi"}
    packages = checksums(lock.build_packages)
    return digest_of([tools, contents, variables, packages, lock.secrets])
