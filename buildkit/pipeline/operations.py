"""The things that can be done to a site: build it, or prove a build."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.errors import InputError, PreflightError, SiteBusyError
from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import environ_with_secrets, redactor_of, without_secret_values
from buildkit.machine.allocation import outside_allocation
from buildkit.machine.modules import load_modules
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.fetch import make_lock
from buildkit.pipeline.jobs.follow import follow
from buildkit.pipeline.jobs.submit import Submission, is_same_request, wants_jobs
from buildkit.pipeline.making import MAKING_STEPS, Making
from buildkit.pipeline.options import TRIAL, BuildOptions
from buildkit.pipeline.outcome import Outcome as Outcome
from buildkit.pipeline.preflight import check_fetched, preflight
from buildkit.pipeline.proving import PROVING_STEPS, Proving
from buildkit.pipeline.step_log import Steps, recorded_run
from buildkit.pipeline.strategies.backend import Backend
from buildkit.pipeline.strategies.base import Strategy
from buildkit.pipeline.strategies.full import Full
from buildkit.pipeline.using import activation_for as activation_for
from buildkit.pipeline.using import use_build as use_build
from buildkit.plan.plan import steps_of
from buildkit.site.layout import Layout, layout_of
from buildkit.site.manifest import Manifest
from buildkit.site.variables import UNEXPANDED
from buildkit.store.builds import Build, Builds, is_name_for
from buildkit.store.chains import Chain
from buildkit.store.locks import SiteLock
from buildkit.store.ownership import check_owner, claim_site
from buildkit.store.permissions import make_shared_folder
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.host_probe import HostProbe, probe_host, unset_error

_STRATEGIES: dict[str, Strategy] = {"full": Full(), "backend": Backend()}


def build_site(
    manifest: Manifest, environ: Mapping[str, str], options: BuildOptions, reporter: Reporter
) -> Outcome:
    """Builds in place or, from a login node, through the scheduler."""
    submits = wants_jobs(manifest.resolve(environ)[0], environ, options)
    host_probe = probe_host(manifest, outside_allocation(environ) if submits else environ)
    layout = _places_for_building(host_probe)
    try:
        with SiteLock(layout.site_lock, host_probe.environment.runner()) as site_lock:
            claim_site(manifest, layout, environ)
            outcome = _build(host_probe, layout, options, reporter, site_lock, submits=submits)
    except SiteBusyError as busy:
        chain = Chain.latest(layout) if submits and not options.submit else None
        if not chain or not is_same_request(chain, host_probe, options, busy):
            raise
        reporter.note(
            f"This command's jobs of {chain.order.submitted:%Y-%m-%d %H:%M} UTC are still there, "
            f"for {chain.order.source}. To build newer changes, `cancel` them first."
        )
        outcome = Outcome(layout, Path(chain.order.logs), chain=chain)
    if not outcome.chain or options.detach:
        return outcome
    rules, patience = host_probe.site.rules, options.queue_seconds
    return follow(outcome.chain, environ, reporter, rules=rules, queue_seconds=patience)


def _build(
    host_probe: HostProbe,
    layout: Layout,
    options: BuildOptions,
    reporter: Reporter,
    site_lock: SiteLock,
    *,
    submits: bool,
) -> Outcome:
    strategy = _STRATEGIES[host_probe.site.build.strategy]
    with recorded_run(layout, "build", options.logs) as run:
        run.redactor = redactor_of(host_probe.site, host_probe.environment)
        rules = [Path(file) for file in host_probe.site.rules]
        steps = Steps(run, reporter, rules, (layout.trees, layout.cache, layout.builds))
        submission = Submission(host_probe, layout, options, run) if submits else None
        with steps.step("preflight") as step:
            refusals = submission.rehearse() if submission else []
            step.detail = preflight(host_probe, layout, options, step.log, reporter, refusals)
        # Only now, because preflight settles `gpu.vendor: auto`, and ROCm has a step of its own.
        names = [name for name in steps_of(host_probe.site) if options.includes(name)]
        if "fetch" not in names:
            return Outcome(layout, run.logs)
        lock = _fetch(host_probe, strategy, layout, options, steps)
        build = _build_for(lock, Builds(layout), options)
        ctx = BuildContext(lock, layout, build, environ_with_secrets(host_probe))
        is_made = build.is_recorded and not ctx.is_develop
        if is_made or not submission:
            run.build = build.id
            make_shared_folder(layout.builds)
            force, trial, resumes = options.force, options.trial, options.resumes
            making = Making(ctx, strategy, steps, force=force, trial=trial, resumes=resumes)
            making.run([name for name in names if name in MAKING_STEPS])
        if submission and (not is_made or "verify" in names):
            chain = _submit(submission, build if is_made else None, site_lock, steps)
            return Outcome(layout, run.logs, chain=chain)
    proof = None
    if "verify" in names:
        keep = options.keep_current
        proving = Proving(build, host_probe.site, layout, host_probe.environment, site_lock, keep)
        proof = proving.run(names, reporter, run.logs)
    return Outcome(layout, run.logs, build if "install" in names else None, proof)


def _fetch(
    host_probe: HostProbe, strategy: Strategy, layout: Layout, options: BuildOptions, steps: Steps
) -> LockFile:
    run, reporter = steps.run, steps.reporter
    with steps.step("fetch") as step:
        lock = make_lock(
            host_probe,
            strategy,
            layout,
            step.log,
            reporter,
            offline=options.offline,
            afresh=options.force and not options.repeat,
            trial=options.keep_current is not None,
            repeat=options.repeat,
            fallback_caches=options.fallback_caches,
            as_built=options.as_built,
            carried=options.carried,
            skip=options.skip,
        )
        lock = without_secret_values(lock, host_probe)
        lock.save(run.folder / "lock.json")
        step.detail = f"PyTorch {lock.release}, {lock.source}"
        check_fetched(host_probe, layout, options, lock, run.logs / "preflight.log", reporter)
    return lock


def _submit(
    submission: Submission, built: Build | None, site_lock: SiteLock, steps: Steps
) -> Chain:
    with steps.step("submit") as step:
        chain = submission.submit(steps.run.folder / "lock.json", built, site_lock)
        step.detail = ", ".join(f"{job.name} {job.id}" for job in chain.order.jobs)
    return chain


def _build_for(lock: LockFile, builds: Builds, options: BuildOptions) -> Build:
    # By name, since `clean` may have deleted the build that was rolled back.
    if (current := builds.current()) and any(is_name_for(n, lock) for n in options.rolled_back):
        return current
    return (None if options.force else builds.matching(lock)) or builds.reserve(lock)


def _places_for_building(host_probe: HostProbe) -> Layout:
    layout = layout_of(host_probe.manifest.name, host_probe.site, host_probe.environment.environ)
    if "variables" in host_probe.problems and UNEXPANDED.search(
        f"{layout.workspace}{layout.releases}"
    ):
        host_probe.toolchain()  # Raises, naming the variable and all else that is missing.
    for folder in layout.site_folders:
        check_owner(host_probe.manifest, folder, host_probe.environment.environ)
    for key, folder in (("workspace", layout.workspace), ("releases", layout.releases)):
        try:
            make_shared_folder(folder / layout.site)
            with tempfile.TemporaryFile(dir=folder / layout.site, buffering=0) as probe:
                probe.write(b"A full disk still takes an empty file.")
        except OSError as error:
            raise PreflightError(
                f"Cannot write to {folder}: {error.strerror}.",
                fix=f"Make room there, or set `{key}` or BUILDKIT_HOME to a folder of your own.",
            ) from error
    return layout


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
        keep = None if promote else _why_a_trial(manifest, build_id)
        proving = Proving(build, site, layout, environment, site_lock, keep, pre_promote_check)
        return Outcome(layout, build=build, proof=proving.run(list(PROVING_STEPS), reporter))


def _why_a_trial(manifest: Manifest, build_id: str | None) -> str | None:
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
