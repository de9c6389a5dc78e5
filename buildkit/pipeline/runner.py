"""Runs the steps of a build or a proof, here or by handing them to the scheduler's jobs."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.errors import PreflightError, ProofUnavailableError, SiteBusyError
from buildkit.files import scratch_beside
from buildkit.gpu import gpu_vendor
from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import environ_with_secrets, redactor_of
from buildkit.pipeline.contexts import CompileContext, LockContext, ProofContext, ProofRequest
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.jobs.follow import follow
from buildkit.pipeline.jobs.submit import ChainSubmission, is_same_request, wants_jobs
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.pipeline.outcome import Outcome
from buildkit.pipeline.reuse import with_finished_wheel
from buildkit.pipeline.step_log import StepError, StepLog, recorded_run
from buildkit.pipeline.steps import COMPILE_STEPS, LOCK_STEPS, PROOF_STEPS, names_until
from buildkit.pipeline.steps.base import ContextT, Step
from buildkit.releases.access import apply_permissions
from buildkit.releases.publication import unpublish_unproved_afterwards
from buildkit.releases.repair import repair
from buildkit.schedulers.allocation import current_allocation, outside_allocation
from buildkit.site.layout import Layout, layout_of
from buildkit.site.manifest import Manifest
from buildkit.site.variables import UNEXPANDED
from buildkit.store.builds import Build, Builds, Record, is_build_id_for
from buildkit.store.chains import Chain
from buildkit.store.locks import SiteLock
from buildkit.store.ownership import check_owner, claim_site
from buildkit.store.permissions import Audience, make_shared_folder
from buildkit.store.runs import Proof
from buildkit.toolchain.host_probe import HostProbe, probe_host


class UnprovedError(ProofUnavailableError):
    """A complete build whose proof has to run elsewhere."""

    def __init__(self, message: str, request: ProofRequest) -> None:
        super().__init__(f"Build {request.build.id} is complete, but not proved. {message}")
        self.request = request


def run_build(
    manifest: Manifest,
    environ: Mapping[str, str],
    options: BuildOptions,
    prior: PriorWork,
    reporter: Reporter,
) -> Outcome:
    """Builds in place or, from a login node, through the scheduler."""
    submits = wants_jobs(manifest.resolve(environ)[0], environ, options)
    host = probe_host(manifest, outside_allocation(environ) if submits else environ)
    layout = _writable_layout(host)
    try:
        with SiteLock(layout.site_lock, host.environment.runner()) as site_lock:
            claim_site(manifest, layout, environ)
            apply_permissions(layout, host.site)
            with recorded_run(layout, "build", options.logs) as run:
                run.redactor = redactor_of(host.site, host.environment)
                wanted = names_until(options.until)
                ctx = LockContext(host, layout, options, prior, reporter, run, wanted)
                outcome, request = _build(ctx, site_lock, submits=submits)
            if request and "verify" in wanted:
                outcome = replace(outcome, proof=run_proof(request, wanted, reporter, run.logs))
    except SiteBusyError as busy:
        chain = Chain.latest(layout) if submits and not options.submit else None
        if not chain or not is_same_request(chain, host, options, busy):
            raise
        reporter.note(
            f"This command's jobs of {chain.spec.submitted:%Y-%m-%d %H:%M} UTC are still there, "
            f"for {chain.spec.source}. To build newer changes, `cancel` them first."
        )
        outcome = Outcome(layout, Path(chain.spec.logs), chain=chain)
    if not outcome.chain or options.detach:
        return outcome
    rules, patience = host.site.rules, options.queue_seconds
    return follow(outcome.chain, environ, reporter, rules=rules, queue_seconds=patience)


def _build(
    ctx: LockContext, site_lock: SiteLock, *, submits: bool
) -> tuple[Outcome, ProofRequest | None]:
    """Runs the steps up to `install`, or submits them. Also returns what is left to prove here."""
    layout, options, run, wanted = ctx.layout, ctx.options, ctx.run, ctx.wanted
    rules = [Path(file) for file in ctx.host.site.rules]
    log = StepLog(run, ctx.reporter, rules, (layout.trees, layout.cache, layout.builds))
    if submits:
        ctx = replace(ctx, scheduler_refusals=ChainSubmission(ctx).check_submission)
    for step in LOCK_STEPS:  # One at a time, because preflight decides whether `mpi` applies.
        if step.name in wanted and step.applies_to(ctx.host.site):
            ctx = _run_steps([step], ctx, log)
    if not (lock := ctx.lock):
        return Outcome(layout, run.logs), None
    build, site = _build_for(lock, ctx), ctx.host.site
    is_made = build.is_recorded and site.build.install != "develop"
    if is_made or not submits:
        run.build = build.id
        make_shared_folder(layout.builds)
        if steps := [s for s in COMPILE_STEPS if s.name in wanted and s.applies_to(site)]:
            _run_steps(steps, with_finished_wheel(_compile_context(ctx, lock, build)), log)
    if submits and (not is_made or "verify" in wanted):
        with log.step("submit", PreflightError.exit_code) as report:
            chain = ChainSubmission(ctx).submit(build if is_made else None, site_lock)
            report.detail = ", ".join(f"{job.name} {job.id}" for job in chain.spec.jobs)
        return Outcome(layout, run.logs, chain=chain), None
    environment, keep_current = ctx.host.environment, options.keep_current
    request = ProofRequest(build, site, layout, environment, site_lock, keep_current)
    return Outcome(layout, run.logs, build if "install" in wanted else None), request


def _run_steps(steps: Sequence[Step[ContextT]], ctx: ContextT, log: StepLog) -> ContextT:
    for step in steps:
        with log.step(step.name, step.exit_code) as report:
            ctx = step.run(ctx, report)
    return ctx


def _compile_context(ctx: LockContext, lock: LockFile, build: Build) -> CompileContext:
    return CompileContext(
        lock=lock,
        layout=ctx.layout,
        build=build,
        environ=environ_with_secrets(ctx.host),
        reporter=ctx.reporter,
        run=ctx.run,
        force=ctx.options.force,
        trial=ctx.options.trial,
        resumes=ctx.prior.resumes,
    )


def _build_for(lock: LockFile, ctx: LockContext) -> Build:
    builds = Builds(ctx.layout)
    # Compare ids, since `clean` may have deleted the build that was rolled back.
    if (current := builds.current()) and any(
        is_build_id_for(n, lock) for n in ctx.prior.rolled_back
    ):
        return current
    return (None if ctx.options.force else builds.matching(lock)) or builds.reserve(lock)


def _writable_layout(host_probe: HostProbe) -> Layout:
    layout = layout_of(host_probe.manifest.name, host_probe.site, host_probe.environment.environ)
    if "variables" in host_probe.problems and UNEXPANDED.search(
        f"{layout.workspace}{layout.releases}"
    ):
        # This raises an error that names the unset variable and every other problem.
        host_probe.toolchain()
    for folder in layout.site_folders:
        check_owner(host_probe.manifest, folder, host_probe.environment.environ)
    audience = Audience.of(host_probe.site.permissions)
    for key, folder in (("workspace", layout.workspace), ("releases", layout.releases)):
        try:
            leads_to_releases = layout.releases.is_relative_to(folder)
            make_shared_folder(folder / layout.site, audience if leads_to_releases else None)
            with tempfile.TemporaryFile(dir=folder / layout.site, buffering=0) as probe:
                probe.write(b"A full disk still takes an empty file.")
        except OSError as error:
            raise PreflightError(
                f"Cannot write to {folder}: {error.strerror}.",
                fix=f"Make room there, or set `{key}` or BUILDKIT_HOME to a folder of your own.",
            ) from error
    return layout


def run_proof(
    request: ProofRequest, wanted: Sequence[str], reporter: Reporter, logs: Path | None = None
) -> Proof | None:
    """The build's files are hashed only before `current` moves, and after a failure."""
    steps = [step for step in PROOF_STEPS if step.name in wanted and step.applies_to(request.site)]
    current = Builds(request.layout).current()
    would_move_current = current != request.build and not (current and request.keep_current)
    checks_first = "promote" in wanted and would_move_current
    with unpublish_unproved_afterwards(request.layout):
        try:
            return _prove_once(request, steps, reporter, logs, checks_contents=checks_first)
        except StepError as error:
            if checks_first or error.step == "promote":
                raise
            if not (repaired := repair(request.build, request.layout)):
                raise
        reporter.note(f"{repaired} Its proof starts again.")
        return _prove_once(request, steps, reporter, logs, checks_contents=False)


def _can_verify_on_ranks(request: ProofRequest, steps: Sequence[Step[ProofContext]]) -> bool:
    """A new toolchain's build is imported alone first, since ranks with the wrong MPI may hang."""
    lock, current = request.build.record.lock, Builds(request.layout).current()
    proved = Record.load_if_intact(current.record_path) if current else None
    is_known = proved is not None and proved.lock.toolchain_key == lock.toolchain_key
    if not is_known or all(step.name != "smoke" for step in steps):
        return False
    # Outside an allocation, only an import tells whether the ranks would have a GPU.
    is_for_gpus = gpu_vendor(lock.site) is not None
    return not is_for_gpus or current_allocation(request.environment.environ) is not None


def _prove_once(
    request: ProofRequest,
    steps: Sequence[Step[ProofContext]],
    reporter: Reporter,
    logs: Path | None,
    *,
    checks_contents: bool,
) -> Proof | None:
    with (
        recorded_run(request.layout, "proof", logs) as run,
        scratch_beside(run.folder / "empty") as empty,
    ):
        run.build, run.trial = request.build.id, request.keep_current is not None
        run.redactor = redactor_of(request.site, request.environment)
        log = StepLog(run, reporter, [Path(rules) for rules in request.site.rules])
        on_ranks = _can_verify_on_ranks(request, steps)
        ctx = ProofContext(request, reporter, run, empty, checks_contents, on_ranks)
        for step in steps:
            if step.name == "promote" and request.pre_promote_check:
                ctx = replace(ctx, rejection=request.pre_promote_check(request.build))
            try:
                ctx = _run_steps([step], ctx, log)
            except StepError as error:
                if isinstance(error.__cause__, ProofUnavailableError):
                    raise UnprovedError(error.message, request) from error
                raise
        return run.proof
