"""The checks of `doctor`, which find out in seconds whether a site's build would fail."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from buildkit.checks.doctor import (
    container,
    gpu,
    headers,
    job,
    minimums,
    mpi_link,
    paths,
    ranks,
    settings,
    storage,
    toolchain,
    tree,
)
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.verdict import Verdict
from buildkit.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Check:
    name: str
    #: Returns None if the check does not concern the site.
    run: Callable[[CheckContext], Verdict | None]
    #: Skipped by a run that stops before `configure`.
    is_for_compile: bool = False
    #: The check reads the source, so its verdict may change after `fetch`.
    reads_source: bool = False


CHECKS = (
    Check("modules", settings.modules),
    Check("unset-variables", settings.unset_variables),
    Check("build-variables", settings.build_variables),
    Check("python", toolchain.python, is_for_compile=True),
    Check("compilers", toolchain.compilers, is_for_compile=True),
    Check("host-compiler", toolchain.host_compiler, is_for_compile=True),
    Check("assembler", toolchain.assembler, is_for_compile=True, reads_source=True),
    Check("cxx-standard", toolchain.cxx_standard, is_for_compile=True, reads_source=True),
    Check("cxx-runtime", toolchain.cxx_runtime, is_for_compile=True),
    Check("protobuf", headers.protobuf, is_for_compile=True, reads_source=True),
    Check("mpi", mpi_link.mpi),
    Check("mpi-link", mpi_link.mpi_link, is_for_compile=True),
    Check("mpi-header", headers.mpi_header, is_for_compile=True),
    Check("python-link", mpi_link.python_link, is_for_compile=True),
    Check("mpi-load", mpi_link.mpi_load, is_for_compile=True),
    Check("mpi-tuning", settings.mpi_tuning, is_for_compile=True),
    Check("launch", ranks.launch, is_for_compile=True),
    Check("ssh", ranks.ssh),
    Check("locked-memory", ranks.locked_memory, is_for_compile=True),
    Check("container", container.container),
    Check("toolkit", gpu.toolkit),
    Check("toolkit-range", tree.toolkit_range, reads_source=True),
    Check("minimums", minimums.minimums),  # `fetch` runs it again with the source.
    Check("gpu-compile", gpu.gpu_compile, is_for_compile=True),
    Check("gpu-headers", headers.gpu_headers, is_for_compile=True, reads_source=True),
    Check("gpu-archs", gpu.gpu_archs, is_for_compile=True),
    Check("gpu-aware", gpu.gpu_aware),
    Check("gpu-allreduce", ranks.gpu_allreduce, is_for_compile=True),
    Check("gpu-refusal", tree.gpu_refusal, is_for_compile=True, reads_source=True),
    Check("backend", tree.backend),  # `fetch` checks it again with the source.
    Check("libraries", gpu.libraries),
    Check("nccl", gpu.nccl, is_for_compile=True),
    Check("submodules", tree.submodules, is_for_compile=True),
    Check("hipify", tree.hipify, is_for_compile=True, reads_source=True),
    Check("cmake", tree.cmake, is_for_compile=True, reads_source=True),
    Check("downloads", tree.downloads, reads_source=True),
    Check("paths", paths.paths),
    Check("permissions", storage.permissions),
    Check("disk", storage.disk),
    Check("quota", storage.quota),
    Check("file-locks", storage.file_locks, is_for_compile=True),
    Check("purge", storage.purge),
    Check("memory", job.memory, is_for_compile=True),
    Check("time", job.time_left, is_for_compile=True),
)


def refuse_unknown_checks(names: Iterable[str], origin: str) -> None:
    known = [check.name for check in CHECKS]
    for name in names:
        if name not in known:
            fix = did_you_mean(name.lower(), known) or f"Use one of {', '.join(known)}."
            raise InputError(f"{origin}: there is no check named `{name}`.", fix=fix)
