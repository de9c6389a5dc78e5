"""What programs can do to a site: build it, prove a build, make one current, and activate one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import is_inside
from buildkit.launch.env_secrets import split_secrets
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.pipeline.contexts import ProofRequest
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import TRIAL, BuildOptions, PriorWork
from buildkit.pipeline.outcome import Outcome
from buildkit.pipeline.runner import run_build, run_proof
from buildkit.pipeline.step_log import recorded_run
from buildkit.pipeline.steps import STEP_NAMES
from buildkit.redaction import restored
from buildkit.releases.activation import activation_script
from buildkit.releases.active import active_build
from buildkit.releases.publication import Publisher, unpublish_unproved_afterwards
from buildkit.releases.repair import repair
from buildkit.releases.user_venvs import base_build_of, make_overlay, reopen_overlay
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest
from buildkit.site.model import Launch, Site
from buildkit.site.variables import UNEXPANDED
from buildkit.store.builds import Build, Builds
from buildkit.store.locks import SiteLock
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.host_probe import unset_error


def build_site(
    manifest: Manifest, environ: Mapping[str, str], options: BuildOptions, reporter: Reporter
) -> Outcome:
    """Builds in place or, from a login node, through the scheduler."""
    return run_build(manifest, environ, options, PriorWork(), reporter)


def prove_build(
    manifest: Manifest,
    environ: Mapping[str, str],
    reporter: Reporter,
    *,
    build_id: str | None = None,
    promote: bool = False,
    pre_promote_check: Callable[[Build], str | None] | None = None,
) -> Outcome:
    """Proves a build: by default one that waits for its proof, else `current`."""
    _, layout = locate_site(manifest, environ)
    builds = Builds(layout)
    build = builds.get(build_id) if build_id else _build_to_prove(builds, layout)
    environment = load_modules(build.record.lock.site.modules, environ)
    site, unset = manifest.resolve(environment.variables)
    if missing := [variable for variable in unset if variable.key.startswith("launch")]:
        raise unset_error(missing, site)
    with SiteLock(layout.site_lock, environment.runner()) as site_lock:
        keep = None if promote else _trial_reason(manifest, build_id)
        request = ProofRequest(build, site, layout, environment, site_lock, keep, pre_promote_check)
        return Outcome(layout, build=build, proof=run_proof(request, STEP_NAMES, reporter))


def _trial_reason(manifest: Manifest, build_id: str | None) -> str | None:
    if manifest.overrides:
        return TRIAL
    return "--build was used" if build_id else None


def _build_to_prove(builds: Builds, layout: Layout) -> Build:
    recorded, current = builds.recorded(), builds.current()
    if not recorded:
        raise InputError(f"{layout.site} has no complete build.", fix="Run `build` first.")
    if current not in recorded or current is None:
        return recorded[0]
    newer = recorded[: recorded.index(current)]
    return next((b for b in newer if builds.state(b) == "built" and not b.record.trial), current)


def use_build(
    manifest: Manifest, environ: Mapping[str, str], build_id: str, reporter: Reporter | None = None
) -> Build:
    """Makes a proved build `current`, after checking its contents."""
    site, layout = locate_site(manifest, environ)
    builds = Builds(layout)
    build = builds.get(build_id)
    with (
        SiteLock(layout.site_lock, Environment(environ).runner()),
        unpublish_unproved_afterwards(layout),
    ):
        if (repaired := repair(build, layout)) and reporter:
            reporter.note(repaired)
        if (state := builds.state(build)) != "proved":
            raise InputError(
                f"Build {build.id} is {state}, and only a proved build can be current.",
                fix=f"Prove it with `smoke --build {build.id}`.",
            )
        with recorded_run(layout, "use") as run:
            run.build = build.id
            site = site.model_copy(update={"launch": _launch_settings(site, build)})
            modules = build.record.lock.site.modules if site.permissions else ()
            Publisher(layout).publish(build, site, load_modules(modules, environ), replace=False)
            Publisher(layout).make_current(build)
    return build


def activation_for(
    manifest: Manifest,
    environ: Mapping[str, str],
    reporter: Reporter,
    *,
    build_id: str = "",
    venv: Path | None = None,
) -> str:
    """Shell lines for a build, by default the current one, with the manifest's launch.env.

    `venv` is made on top of the build, by default the active one. If it exists, it keeps its build.
    """
    site, layout = locate_site(manifest, environ)
    beneath = base_build_of(venv) if venv else None
    active = active_build(environ) if venv and not build_id else None
    is_here = active and active.is_recorded and is_inside(active.prefix, layout.builds)
    build = beneath or Builds(layout).chosen(active.id if active and is_here else build_id)
    if beneath and build_id not in ("", beneath.id):
        raise InputError(
            f"{venv} was made on build {beneath.id}.",
            fix="Add --move, or give --venv a new folder.",
        )
    if venv and beneath:
        reopen_overlay(venv, build)
    elif venv:
        make_overlay(venv, build, load_modules(build.record.lock.site.modules, environ).runner())
        reporter.note(
            f"`clean` will keep build {build.id} for {venv}. To release the build, delete that "
            "folder and run `unpin`."
        )
    launch, secret_lines = split_secrets(manifest, _launch_settings(site, build), environ)
    return activation_script(build, launch, venv) + secret_lines


def _launch_settings(site: Site, build: Build) -> Launch:
    """Uses the recorded value of any setting that needs a module, since none is loaded here."""
    recorded = build.record.lock.site.launch.env
    env = {
        name: recorded.get(name, value) if UNEXPANDED.search(value) else value
        for name, value in site.launch.env.items()
    }
    return site.launch.model_copy(update={"env": restored(env, {})})
