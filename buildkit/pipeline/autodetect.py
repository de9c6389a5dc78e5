"""Settles what a manifest leaves to the machine: `mpi.wheel` and `gpu.vendor: auto`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

from buildkit import shipped
from buildkit.errors import PreflightError, SourceError
from buildkit.files import digest_of, remove
from buildkit.gpu.health import CHOOSE_THE_CPU, refuse_broken_gpu
from buildkit.gpu.toolkit import Vendor, find_toolkit, visible_gpus
from buildkit.mpi.detection import find_mpi
from buildkit.pipeline.events import Reporter
from buildkit.process import Runner
from buildkit.site.layout import Places, places_of
from buildkit.site.manifest import Manifest
from buildkit.source.offline_folder import open_carried
from buildkit.store.builds import Builds
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.packages import Wheelhouse
from buildkit.store.permissions import make_shared_folder, share, share_tree
from buildkit.toolchain.host_probe import Survey, survey_machine

_VENDORS: tuple[Vendor, ...] = ("cuda", "rocm")


def needs_mpi_wheel(survey: Survey) -> bool:
    """The machine has no usable MPI, and the manifest names no particular one but a wheel."""
    mpi = survey.site.mpi
    return bool(mpi.wheel and "mpi" in survey.problems and not mpi.home and not mpi.cc)


def _wheel_home(survey: Survey, places: Places) -> Path:
    # With the builds, which cannot run without it.
    return places.builds.with_name("mpi") / digest_of(survey.site.mpi.wheel)[:8]


def install_mpi_wheel(
    survey: Survey, places: Places, log: Path, *, offline: bool, carried: Path | None = None
) -> None:
    home, wheel = _wheel_home(survey, places), survey.site.mpi.wheel
    if not survey.python or not wheel or is_complete(home.with_suffix(".json"), home):
        return
    runner = Runner(survey.environment.runner().env, log)
    wheelhouse = Wheelhouse(places.cache, survey.python, runner)
    if folder := open_carried(carried, places, offline=offline):
        wheelhouse = folder.wheelhouse(wheelhouse)
    try:
        pins = wheelhouse.resolve([wheel], options=["--only-binary=:all:"], offline=offline)
    except SourceError as error:
        raise PreflightError(f"This machine has no MPI. {error.message}", fix=error.fix) from error
    remove(home)
    make_shared_folder(home.parent)
    wheelhouse.make_venv(home, pins.packages)
    share_tree(home)
    Inventory.take(home).save(home.with_suffix(".json"))
    share(home.with_suffix(".json"))


def adapt(survey: Survey, places: Places, reporter: Reporter) -> None:
    """Writes nothing: an MPI wheel is used only once `install_mpi_wheel` has brought it."""
    home = _wheel_home(survey, places)
    if needs_mpi_wheel(survey) and is_complete(home.with_suffix(".json"), home):
        reporter.note(f"Using the {survey.site.mpi.wheel} wheel. {survey.problems['mpi'].message}")
        mpi = survey.site.mpi.model_copy(update={"home": str(home)})
        survey.site = survey.site.model_copy(update={"mpi": mpi})
        survey.mpi = survey.attempt("mpi", lambda: find_mpi(mpi, "none", survey.environment))
    if survey.site.gpu.vendor == "auto" and survey.mpi and survey.python:
        gpu = survey.site.gpu
        chosen = survey.attempt("gpu", lambda: _choose_gpu(survey, places, reporter))
        gpu = gpu.model_copy(update=chosen or {"vendor": "none", "archs": ()})
        survey.site = survey.site.model_copy(update={"gpu": gpu})


def settled_survey(manifest: Manifest, caller: Mapping[str, str]) -> Survey:
    """The machine as a build would find it."""
    survey = survey_machine(manifest, caller)
    adapt(survey, places_of(manifest.name, survey.site, caller), Reporter())
    return survey


def _choose_gpu(survey: Survey, places: Places, reporter: Reporter) -> dict[str, object] | None:
    """The settings for this machine's GPU, or None for a CPU build."""
    assert survey.mpi
    environment, reason = survey.environment, ""
    for vendor in _VENDORS:
        if not (archs := visible_gpus(vendor, environment)):
            continue
        if not _mpi_takes(vendor, survey):
            reason = f"{survey.mpi.flavor} in {survey.mpi.home} does not take {vendor} buffers"
            continue
        survey.toolkit = survey.attempt(
            "toolkit", functools.partial(find_toolkit, vendor, survey.site.gpu.home, environment)
        )
        if survey.site.build.strategy == "backend":  # A stock wheel brings its own runtime.
            survey.problems.pop("toolkit", None)
        return {"vendor": vendor, "archs": tuple(dict.fromkeys(archs)), "per_node": len(archs)}
    refuse_broken_gpu(environment)
    reason = reason or "this machine shows no GPU"
    _refuse_to_replace_a_gpu_build(places, reason)
    reporter.note(f"Building for the CPU, because {reason}.")
    return None


def _mpi_takes(vendor: Vendor, survey: Survey) -> bool:
    assert survey.mpi and survey.python
    question = [survey.python.base, "-I", str(shipped.PAYLOAD / "ask_mpi.py")]
    runner = survey.environment.runner().setting(survey.site.launch.env)
    done = runner.ask([*question, survey.mpi.library, vendor], check=False)
    if not done.ok and "BUILDKIT no" not in done.stdout:
        raise PreflightError(
            f"This machine has a GPU, but the MPI {done.ending} when it was asked whether it "
            f"takes {vendor} buffers: {' '.join(done.output.split())[-300:]}",
            fix=f"Check the GPU's driver, `modules` and launch.env. {CHOOSE_THE_CPU}",
        )
    return done.ok


def _refuse_to_replace_a_gpu_build(places: Places, reason: str) -> None:
    """A GPU can also fail by vanishing, which only the site's own history shows."""
    current = Builds(places).current()
    if current and current.is_recorded and (was := current.record.lock.site.gpu.vendor) != "none":
        raise PreflightError(
            f"The current build is for {was}, and this one would be for the CPU, because {reason}.",
            fix="Run this where the GPU and the MPI work as they did. To make a CPU build "
            "current, set gpu.vendor to none in the manifest.",
        )
