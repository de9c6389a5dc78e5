"""Judges what CMake really configured. PyTorch drops a missing MPI or CUDA with a warning."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import CompileError
from buildkit.files import is_inside
from buildkit.gpu import VENDORS, gpu_vendor
from buildkit.gpu.toolkit import Toolkit
from buildkit.mpi.detection import FoundMpi
from buildkit.payload.build_patterns import CMAKE_CACHE_ENTRY
from buildkit.site.model import Site
from buildkit.toolchain.build_variables import is_true
from buildkit.toolchain.host_probe import Toolchain

_SUMMARY_LINE = re.compile(r"\s*--\s+(\S[^:]*?)\s*:\s*(.*)")

#: For each library: its title, its switch, and the cache entries for its header and its file.
_LIBRARIES = {
    "nccl": ("NCCL", "USE_NCCL", "NCCL_INCLUDE_DIRS", "NCCL_LIBRARIES"),
    "cudnn": ("cuDNN", "USE_CUDNN", "CUDNN_INCLUDE_PATH", "CUDNN_LIBRARY_PATH"),
    "nvshmem": ("NVSHMEM", "USE_NVSHMEM", "NVSHMEM_INCLUDE_DIR", "NVSHMEM_HOST_LIB"),
}
_BLAS_ENTRIES = {
    "openblas": "OpenBLAS_LIB",
    "mkl": r"MKL_LIBRARIES.*mkl_core_LIBRARY",
    "blis": "BLIS_LIB",
    "nvpl": r"(?i:nvpl(_blas)?_DIR)",
    "flexiblas": "FlexiBLAS_LIB",
}


@dataclass(frozen=True)
class Configuration:
    cache: Mapping[str, str]
    #: PyTorch's printed summary. It also shows ordinary CMake variables that override the cache.
    summary: Mapping[str, str]

    @classmethod
    def read(cls, cache: Path, log: Path) -> Configuration:
        if not cache.is_file():
            raise CompileError(
                f"The configure step ended without writing {cache}.",
                fix="Check that `source` is a PyTorch tree.",
            )
        summary = {}
        labels = [v.cmake_archs_label for v in VENDORS.values() if not v.cmake_summary_has_archs]
        with log.open(errors="replace") as lines:
            for line in lines:
                if entry := _SUMMARY_LINE.match(line):
                    summary[entry[1]] = entry[2].strip()
                elif label := next((label for label in labels if label in line), None):
                    summary[label] = line.partition(":")[2].strip()
        return cls(dict(CMAKE_CACHE_ENTRY.findall(cache.read_text(errors="replace"))), summary)

    def is_on(self, option: str) -> bool:
        return is_true(self.summary.get(option, self.cache.get(option)))

    def path(self, entry: str) -> str | None:
        """Returns the first absolute path among the cache entries whose names match `entry`."""
        values = (value for name, value in self.cache.items() if re.fullmatch(entry, name))
        return next((value for value in values if value.startswith("/")), None)


def configuration_faults(
    found: Configuration,
    site: Site,
    toolchain: Toolchain,
    variables: Mapping[str, str],
    mpi_headers: Path | None = None,
) -> list[str]:
    """Each way in which the configuration is not the one asked for."""
    # A manifest cannot turn MPI off, but `reproduce` repeats a build that had it off.
    wants_mpi = all(is_true(variables.get(name, "1")) for name in ("USE_MPI", "USE_DISTRIBUTED"))
    faults = list(_mpi_faults(found, toolchain.mpi, mpi_headers)) if wants_mpi else []
    for vendor in VENDORS.values():
        option = vendor.use_variable
        if found.is_on(option) != (vendor is gpu_vendor(site)):
            state = "on" if found.is_on(option) else "off"
            faults.append(f"{option} came out {state}, and gpu.vendor is {site.gpu.vendor}.")
    toolkit = toolchain.toolkit
    if toolkit and found.is_on(toolkit.gpu.use_variable):
        faults += _toolkit_faults(found, toolkit, site.gpu.archs)
        if is_true(variables.get("USE_NCCL")) and not site.nccl and not found.is_on("USE_NCCL"):
            faults.append("NCCL came out off. Set `nccl`, or USE_NCCL: 0 in build.env.")
    return [*faults, *_library_faults(found, site, toolchain)]


def missing_libraries(found: Configuration, site: Site) -> list[str]:
    has = {
        "BLAS": found.is_on("USE_BLAS") or found.is_on("USE_MKL"),
        "cuDNN": found.is_on("USE_CUDNN"),
        "NVSHMEM": found.is_on("USE_NVSHMEM") and found.path("NVSHMEM_HOST_LIB"),
    }
    vendor = gpu_vendor(site)
    wanted = ["BLAS", *(vendor.optional_libraries if vendor else ())]
    return [name for name in wanted if not has[name]]


def _mpi_faults(found: Configuration, mpi: FoundMpi, headers: Path | None) -> Iterator[str]:
    if not (found.is_on("USE_MPI") and found.is_on("USE_DISTRIBUTED")):
        yield f"MPI came out off (USE_MPI): CMake could not use the MPI of {mpi.cxx.path}."
        return
    names = found.cache.get("MPI_CXX_LIB_NAMES", "").split(";")
    linked = [file for name in names if (file := found.cache.get(f"MPI_{name}_LIBRARY"))]
    if not any(is_inside(file, mpi.library) for file in linked):
        yield f"MPI is {', '.join(linked) or 'unknown'}, not {mpi.library}."
    headers = headers or Path(mpi.header).parent
    yield from _misplaced("mpi.h", found.path("MPI_CXX_HEADER_DIR"), headers)


def _toolkit_faults(found: Configuration, toolkit: Toolkit, archs: Sequence[str]) -> Iterator[str]:
    vendor = toolkit.gpu
    for part, entry in vendor.cmake_locations.items():
        yield from _misplaced(part, found.path(entry), toolkit.home)
    line = found.summary.get(vendor.cmake_archs_label, "")
    configured, wanted = set(re.findall(vendor.cmake_arch_pattern, line)), vendor.cmake_archs(archs)
    if configured != wanted:
        listed = ", ".join(sorted(configured)) or "none"
        yield f"The GPU architectures are {listed}, not {', '.join(sorted(wanted))}."


def _library_faults(found: Configuration, site: Site, toolchain: Toolchain) -> Iterator[str]:
    for name, library in toolchain.libraries.items():
        if name == "blas" and site.blas:
            place = found.path(_BLAS_ENTRIES[site.blas.kind])
            yield from _misplaced(f"BLAS ({site.blas.kind})", place, library.lib_dir)
            continue
        title, option, header, file = _LIBRARIES[name]
        if not found.is_on(option):
            yield f"{title} came out off ({option})."
        elif name == "nccl" and (vendor := gpu_vendor(site)) and vendor.nccl_cmake_package:
            place = found.path(vendor.nccl_cmake_package)
            yield from _misplaced(vendor.nccl_name.upper(), place, library.lib_dir)
        else:
            yield from _misplaced(f"{title}'s header", found.path(header), library.include_dir)
            yield from _misplaced(f"{title}'s library", found.path(file), library.lib_dir)


def _misplaced(what: str, place: str | None, wanted: str | Path) -> Iterator[str]:
    if not place:
        yield f"{what} was not found in {wanted}."
    elif not Path(place).is_relative_to(wanted) and not is_inside(place, wanted):
        yield f"{what} comes from {place}, not from {wanted}."
