"""Checks that a build's torch is the one asked for, with the manifest's MPI and GPU code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit import shipped
from buildkit.errors import ProofError, ProofUnavailableError
from buildkit.files import is_inside
from buildkit.gpu import gpu_vendor
from buildkit.gpu.health import missing_driver
from buildkit.lock.lockfile import LockFile
from buildkit.mpi.detection import FoundMpi
from buildkit.payload.build_patterns import MPI_LIBRARY
from buildkit.payload.ranks import marked_lines
from buildkit.process import Runner
from buildkit.store.builds import Build
from buildkit.store.runs import AnsweringBackend

BACKEND_TITLES: dict[AnsweringBackend, str] = {
    "buildkit": "buildkit's MPI backend",
    "source": "the source's MPI backend behind the guard",
    "unguarded": "the source's MPI backend without the guard",
}
_IMPORT_SECONDS = 600  # A first import from a cold parallel file system takes minutes.
_FIX = (
    "Check the modules and launch.env (LD_LIBRARY_PATH, LD_PRELOAD). If the MPI or torch was "
    "replaced after the build, run `build` again."
)
_SECOND_MPI_FIX = (
    "Another library that torch uses was linked with that MPI, or LD_PRELOAD names it. Find the "
    "library with LD_DEBUG=files. Then turn its feature off in build.env, or use a copy that was "
    "built with the manifest's MPI."
)


@dataclass(frozen=True)
class Verified:
    summary: str
    backend: AnsweringBackend


def describe_torch(build: Build, runner: Runner) -> dict[str, Any]:
    """`runner` must have the build's run-time variables, and an empty working folder."""
    command = [str(build.python), "-I", "-B", str(shipped.PAYLOAD / "describe_torch.py")]
    done = runner.run(command, timeout=_IMPORT_SECONDS, check=False)
    if not done.ok and missing_driver(done.output):
        raise ProofUnavailableError(
            "torch cannot be imported on this host, which has no GPU driver."
        )
    if not (reports := marked_lines(done.checked().output)):
        raise ProofError(
            "Python exited with status 0 while it imported torch.",
            fix="Read the log for the cause.",
        )
    return reports[-1]


def refuse_damaged(build: Build) -> None:
    if lost := build.damage():
        raise ProofError(
            f"Build {build.id} is damaged: {lost} is missing or has changed.",
            fix="Run `build` to make it again. Keep `releases` on storage that is not purged.",
        )


def verify(build: Build, facts: dict[str, Any]) -> Verified:
    """`facts` come from `describe_torch`, or from a rank of the smoke test."""
    lock = build.record.lock
    mpi = lock.toolchain.mpi
    if faults := [*_torch_faults(facts, build), *_mpi_faults(facts, mpi), *gpu_faults(facts, lock)]:
        has_two = _loads(facts, mpi.library) and other_mpis(facts["libraries"], mpi)
        raise ProofError("\n".join(faults), fix=_SECOND_MPI_FIX if has_two else _FIX)
    library = Path(mpi.library).resolve()
    backend = _answering(facts)
    summary = f"torch {facts['version']} loads {library}, with {BACKEND_TITLES[backend]}"
    return Verified(summary, backend)


def _answering(facts: dict[str, Any]) -> AnsweringBackend:
    return facts["backend"].get("backend") or "unguarded"


def _torch_faults(facts: dict[str, Any], build: Build) -> Iterator[str]:
    foreign = build.record.lock.foreign_torch
    # The torch folder itself may be a link to packages that the site's builds share.
    if not foreign and not is_inside(Path(facts["file"]).parent.parent, build.prefix):
        yield f"Python imported {facts['file']}, which is not this build's torch."
    if not facts["mpi"]:
        yield "torch.distributed.is_mpi_available() is False."
    asked, answering = build.record.lock.backend or "unguarded", _answering(facts)
    if facts["mpi"] and answering != asked:
        yield f"The build is for {BACKEND_TITLES[asked]}, but {BACKEND_TITLES[answering]} answers."
    if asked != "unguarded" and (problem := facts["backend"].get("problem")):
        yield problem


def other_mpis(libraries: Iterable[str], mpi: FoundMpi) -> list[Path]:
    files = {Path(file).resolve() for file in libraries} - {Path(mpi.library).resolve()}
    return sorted(file for file in files if MPI_LIBRARY.match(file.name))


def _loads(facts: dict[str, Any], library: str) -> bool:
    return Path(library).resolve() in {Path(file).resolve() for file in facts["libraries"]}


def _mpi_faults(facts: dict[str, Any], mpi: FoundMpi) -> Iterator[str]:
    wanted, has_wanted = Path(mpi.library).resolve(), _loads(facts, mpi.library)
    others = other_mpis(facts["libraries"], mpi)
    for other in others:
        if has_wanted:
            yield f"torch loads {other} beside the manifest's MPI, {wanted}."
        else:
            yield f"torch loads {other}, and the manifest's MPI is {wanted}."
    if facts["mpi"] and not has_wanted and not others:
        yield f"torch does not load {wanted}."
    if mpi.gtl and not _loads(facts, mpi.gtl):
        yield f"torch does not load {mpi.gtl}, so Cray MPICH cannot take GPU buffers."


def gpu_faults(facts: dict[str, Any], lock: LockFile) -> Iterator[str]:
    if not (vendor := gpu_vendor(lock.site)):
        return
    if not facts[vendor.torch_version_key]:
        yield f"This torch was built without {vendor}."
        return
    name = vendor.torch_library
    library = next((file for file in facts["libraries"] if Path(file).name.startswith(name)), None)
    found = vendor.compiled_archs(Path(library), facts.get("arch_flags", ())) if library else set()
    is_stock = not lock.site.build.is_full
    for arch in lock.site.gpu.archs:
        if not vendor.has_code_for(arch, found, or_compatible=is_stock):
            yield f"{name} has no code for {arch}. It has: {', '.join(sorted(found)) or 'none'}."
