"""The things that can be done to a site: build it, or prove a build."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from buildkit.compile.context import Workbench
from buildkit.errors import InputError, PreflightError, SiteBusyError
from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import caller_with_secrets, redactor_of, sealed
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
from buildkit.site.layout import Places, places_of
from buildkit.site.manifest import Manifest
from buildkit.site.variables import UNEXPANDED
from buildkit.store.builds import Build, Builds, is_name_for
from buildkit.store.chains import Chain
from buildkit.store.locks import SiteLock
from buildkit.store.ownership import check_owner, claim_site
from buildkit.store.permissions import make_shared_folder
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.host_probe import Survey, survey_machine, unset_error

_STRATEGIES: dict[str, Strategy] = {"full": Full(), "backend": Backend()}


def build_site(
    manifest: Manifest, caller: Mapping[str, str], options: BuildOptions, reporter: Reporter
) -> Outcome:
    """Builds in place or, from a login node, through the scheduler."""
    submits = wants_jobs(manifest.resolve(caller)[0], caller, options)
    survey = survey_machine(manifest, outside_allocation(caller) if submits else caller)
    places = _places_for_building(survey)
    try:
        with SiteLock(places.site_lock, survey.environment.runner()) as site_lock:
            claim_site(manifest, places, caller)
            outcome = _build(survey, places, options, reporter, site_lock, submits=submits)
    except SiteBusyError as busy:
        chain = Chain.latest(places) if submits and not options.submit else None
        if not chain or not is_same_request(chain, survey, options, busy):
            raise
        reporter.note(
            f"This command's jobs of {chain.order.submitted:%Y-%m-%d %H:%M} UTC are still there, "
            f"for {chain.order.source}. To build newer changes, `cancel` them first."
        )
        outcome = Outcome(places, Path(chain.order.logs), chain=chain)
    if not outcome.chain or options.detach:
        return outcome
    rules, patience = survey.site.rules, options.queue_seconds
    return follow(outcome.chain, caller, reporter, rules=rules, queue_seconds=patience)


def _build(
    survey: Survey,
    places: Places,
    options: BuildOptions,
    reporter: Reporter,
    site_lock: SiteLock,
    *,
    submits: bool,
) -> Outcome:
    strategy = _STRATEGIES[survey.site.build.strategy]
    with recorded_run(places, "build", options.logs) as run:
        run.redactor = redactor_of(survey.site, survey.environment)
        rules = [Path(file) for file in survey.site.rules]
        steps = Steps(run, reporter, rules, (places.trees, places.cache, places.builds))
        submission = Submission(survey, places, options, run) if submits else None
        with steps.step("preflight") as step:
            refusals = submission.rehearse() if submission else []
            step.detail = preflight(survey, places, options, step.log, reporter, refusals)
        # Only now, because preflight settles `gpu.vendor: auto`, and ROCm has a step of its own.
        names = [name for name in steps_of(survey.site) if options.includes(name)]
        if "fetch" not in names:
            return Outcome(places, run.logs)
        lock = _fetch(survey, strategy, places, options, steps)
        build = _build_for(lock, Builds(places), options)
        bench = Workbench(lock, places, build, caller_with_secrets(survey))
        is_made = build.is_recorded and not bench.is_develop
        if is_made or not submission:
            run.build = build.id
            make_shared_folder(places.builds)
            force, trial, resumes = options.force, options.trial, options.resumes
            making = Making(bench, strategy, steps, force=force, trial=trial, resumes=resumes)
            making.run([name for name in names if name in MAKING_STEPS])
        if submission and (not is_made or "verify" in names):
            chain = _submit(submission, build if is_made else None, site_lock, steps)
            return Outcome(places, run.logs, chain=chain)
    proof = None
    if "verify" in names:
        keep = options.keep_current
        proving = Proving(build, survey.site, places, survey.environment, site_lock, keep)
        proof = proving.run(names, reporter, run.logs)
    return Outcome(places, run.logs, build if "install" in names else None, proof)


def _fetch(
    survey: Survey, strategy: Strategy, places: Places, options: BuildOptions, steps: Steps
) -> LockFile:
    run, reporter = steps.run, steps.reporter
    with steps.step("fetch") as step:
        lock = make_lock(
            survey,
            strategy,
            places,
            step.log,
            reporter,
            offline=options.offline,
            afresh=options.force and not options.repeat,
            trial=options.keep_current is not None,
            repeat=options.repeat,
            lenders=options.lenders,
            as_built=options.as_built,
            carried=options.carried,
            skip=options.skip,
        )
        lock = sealed(lock, survey)
        lock.save(run.folder / "lock.json")
        step.detail = f"PyTorch {lock.release}, {lock.source}"
        check_fetched(survey, places, options, lock, run.logs / "preflight.log", reporter)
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


def _places_for_building(survey: Survey) -> Places:
    places = places_of(survey.manifest.name, survey.site, survey.environment.caller)
    if "variables" in survey.problems and UNEXPANDED.search(f"{places.workspace}{places.releases}"):
        survey.toolchain()  # Raises, naming the variable and all else that is missing.
    for folder in places.site_folders:
        check_owner(survey.manifest, folder, survey.environment.caller)
    for key, folder in (("workspace", places.workspace), ("releases", places.releases)):
        try:
            make_shared_folder(folder / places.site)
            with tempfile.TemporaryFile(dir=folder / places.site, buffering=0) as probe:
                probe.write(b"A full disk still takes an empty file.")
        except OSError as error:
            raise PreflightError(
                f"Cannot write to {folder}: {error.strerror}.",
                fix=f"Make room there, or set `{key}` or BUILDKIT_HOME to a folder of your own.",
            ) from error
    return places


def prove_build(
    manifest: Manifest,
    caller: Mapping[str, str],
    reporter: Reporter,
    *,
    build_id: str | None = None,
    promote: bool = False,
    objection: Callable[[Build], str | None] | None = None,
) -> Outcome:
    """Proves a build: by default one that waits for its proof, else `current`."""
    _, places = locate_site(manifest, caller)
    builds = Builds(places)
    build = builds.get(build_id) if build_id else _build_to_prove(builds, places)
    environment = load_modules(build.record.lock.site.modules, caller)
    site, unset = manifest.resolve(environment.variables)
    if missing := [variable for variable in unset if variable.key.startswith("launch")]:
        raise unset_error(missing, site)
    with SiteLock(places.site_lock, environment.runner()) as site_lock:
        keep = None if promote else _why_a_trial(manifest, build_id)
        proving = Proving(build, site, places, environment, site_lock, keep, objection)
        return Outcome(places, build=build, proof=proving.run(list(PROVING_STEPS), reporter))


def _why_a_trial(manifest: Manifest, build_id: str | None) -> str | None:
    if manifest.overrides:
        return TRIAL
    return "--build was used" if build_id else None


def _build_to_prove(builds: Builds, places: Places) -> Build:
    recorded, current = builds.recorded(), builds.current()
    if not recorded:
        raise InputError(f"{places.site} has no complete build.", fix="Run `build` first.")
    if current not in recorded or current is None:
        return recorded[0]
    newer = recorded[: recorded.index(current)]
    return next((b for b in newer if builds.state(b) == "built" and not b.record.trial), current)
