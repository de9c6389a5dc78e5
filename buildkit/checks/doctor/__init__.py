"""Find out in seconds, by trying things, whether a site's build is doomed."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from buildkit.checks.doctor import (
    container,
    gpu,
    headers,
    job,
    minimums,
    paths,
    ranks,
    settings,
    storage,
    toolchain,
    tree,
)
from buildkit.checks.doctor import mpi_link as mpi_linking
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.known_source import KnownSource, known_source
from buildkit.checks.doctor.verdict import SettledError, Verdict
from buildkit.errors import CommandError, InputError, SourceError
from buildkit.process import end_tagged, own_tag

__all__ = [
    "CHECKS",
    "Check",
    "CheckContext",
    "KnownSource",
    "Verdict",
    "examine",
    "known_source",
    "refuse_unknown_checks",
]


@dataclass(frozen=True)
class Check:
    name: str
    #: Returns None if the check does not concern the site.
    run: Callable[[CheckContext], Verdict | None]
    #: A run that stops before `configure` goes without it.
    is_for_compile: bool = False
    #: Its answer may change once the source is fetched.
    reads_source: bool = False


CHECKS = (
    Check("modules", settings.modules),
    Check("unset-variables", settings.unset_variables),
    Check("build-variables", settings.build_variables),
    Check("python", toolchain.python, is_for_compile=True),
    Check("compilers", toolchain.compilers, is_for_compile=True),
    Check("cxx-standard", toolchain.cxx_standard, is_for_compile=True, reads_source=True),
    Check("cxx-runtime", toolchain.cxx_runtime, is_for_compile=True),
    Check("mpi", mpi_linking.mpi),
    Check("mpi-link", mpi_linking.mpi_link, is_for_compile=True),
    Check("mpi-header", headers.mpi_header, is_for_compile=True),
    Check("python-link", mpi_linking.python_link, is_for_compile=True),
    Check("mpi-load", mpi_linking.mpi_load, is_for_compile=True),
    Check("mpi-tuning", settings.mpi_tuning, is_for_compile=True),
    Check("launch", ranks.launch, is_for_compile=True),
    Check("locked-memory", ranks.locked_memory, is_for_compile=True),
    Check("container", container.container),
    Check("toolkit", gpu.toolkit),
    Check("toolkit-range", tree.toolkit_range, reads_source=True),
    Check("minimums", minimums.minimums),  # `fetch` repeats it as soon as it has the source.
    Check("gpu-compile", gpu.gpu_compile, is_for_compile=True),
    Check("gpu-headers", headers.gpu_headers, is_for_compile=True, reads_source=True),
    Check("gpu-archs", gpu.gpu_archs, is_for_compile=True),
    Check("gpu-aware", gpu.gpu_aware),
    Check("gpu-allreduce", ranks.gpu_allreduce, is_for_compile=True),
    Check("gpu-refusal", tree.gpu_refusal, is_for_compile=True, reads_source=True),
    Check("libraries", gpu.libraries),
    Check("nccl", gpu.nccl, is_for_compile=True),
    Check("submodules", tree.submodules, is_for_compile=True),
    Check("hipify", tree.hipify, is_for_compile=True, reads_source=True),
    Check("cmake", tree.cmake, is_for_compile=True, reads_source=True),
    Check("downloads", tree.downloads, reads_source=True),
    Check("paths", paths.paths),
    Check("disk", storage.disk),
    Check("quota", storage.quota),
    Check("purge", storage.purge),
    Check("memory", job.memory, is_for_compile=True),
    Check("time", job.time_left, is_for_compile=True),
)


def refuse_unknown_checks(names: Iterable[str], origin: str) -> None:
    known = [check.name for check in CHECKS]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name.lower(), known, n=1)
            raise InputError(
                f"{origin}: there is no check named `{name}`.",
                fix=f"Did you mean `{close[0]}`?" if close else f"Use one of {', '.join(known)}.",
            )


def examine(
    case: CheckContext, checks: Collection[Check], skip: Collection[str]
) -> dict[str, Verdict]:
    """Runs the checks side by side. Returns the verdicts of those that concern the site."""

    def answer(check: Check) -> Verdict | None:
        if check.name in skip:
            return Verdict("not tested", "It was skipped on request.")
        try:
            return check.run(case)
        except SettledError as settled:
            return settled.verdict
        except CommandError as error:
            return Verdict("warn", error.message, error.fix or "Try it by hand.", error.output)
        except (OSError, SourceError) as error:  # A check's own trouble must not refuse a build.
            return Verdict("not tested", str(error))

    pool = ThreadPoolExecutor(len(CHECKS))
    try:
        verdicts = list(pool.map(answer, checks))
    except BaseException:
        case.is_stopping = True
        end_tagged(own_tag())  # Or the threads would wait out their probes' time limits.
        raise
    finally:
        pool.shutdown()
        case.cleanup.close()
    return {check.name: verdict for check, verdict in zip(checks, verdicts, strict=True) if verdict}
