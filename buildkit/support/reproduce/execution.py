"""Running a reproduction, once staff have confirmed its plan."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.checks.diagnose import diagnose
from buildkit.checks.doctor import CHECKS
from buildkit.errors import (
    BuildkitError,
    CommandError,
    CompileError,
    InputError,
    NotRunError,
    ProofError,
    ProofUnavailableError,
    SourceError,
)
from buildkit.files import remove, scratch_beside
from buildkit.gpu.official_builds import PYTORCH_INDEX
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.machine.tools import find_python
from buildkit.payload.collector_parts.machine import user_folders
from buildkit.payload.collector_parts.request import BundleRequest
from buildkit.pipeline.contexts import ProofContext, ProofRequest
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import TRIAL, BuildOptions, PriorWork
from buildkit.pipeline.runner import run_build
from buildkit.pipeline.step_log import StepLog, StepReport, recorded_run
from buildkit.pipeline.steps import PROOF_STEPS, names_until
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Site
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.backend_choice import files_to_fetch
from buildkit.source.kinds import pin_source
from buildkit.source.replay import LostSourceError
from buildkit.store.builds import Build
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import SiteLock
from buildkit.store.packages import Wheelhouse
from buildkit.store.runs import Kind, finished_runs, now
from buildkit.support.bundle import open_bundle
from buildkit.support.collection import collect_install
from buildkit.support.comparison import Difference, compare
from buildkit.support.reproduce.confinement import Unmatched
from buildkit.support.reproduce.manifest import write_manifest
from buildkit.support.reproduce.plan import ReproductionPlan
from buildkit.support.reproduce.replay import Replay, ReplayRunner
from buildkit.support.reproduce.sources import pip_constraints, with_users_checkout
from buildkit.support.reproduce.verdict import LAUNCH, FailureSummary, Verdict, failure_in, judge
from buildkit.support.views import view_of

#: The other checks are skipped, because the user's build passed them or never ran them.
_ALWAYS_CHECKED = ("disk", "quota")
#: These errors give no verdict. An error from a scheduler's job keeps only its exit code.
_NO_VERDICT = {error.exit_code for error in (InputError, NotRunError, ProofUnavailableError)}


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    theirs: FailureSummary | None
    ours: FailureSummary | None
    build: Build | None
    differences: list[Difference]
    #: What the launch showed to be unavailable here.
    unmatched: list[Unmatched]


def reproduce(plan: ReproductionPlan, reporter: Reporter) -> Result:
    """Raises where there can be no verdict: the source is lost, or the ranks cannot run here."""
    workspace = plan.workspace
    workspace.create()
    runner = Environment(plan.environ).runner()
    with SiteLock(workspace.folder / "holder.json", runner) as site_lock:
        here = _Reproduction(plan, reporter)
        theirs = failure_in(plan.ticket.bundle) if plan.ticket.bundle else None
        ours = here.run(site_lock, run_all_checks=bool(theirs and theirs.step == "preflight"))
        differences = here.differences()
    return Result(judge(theirs, ours), theirs, ours, here.build, differences, here.unmatched)


class _Reproduction:
    def __init__(self, plan: ReproductionPlan, reporter: Reporter) -> None:
        self._plan, self._reporter, self._layout = plan, reporter, plan.workspace.layout
        # BUILDKIT_HOME overrides the manifest's folders, so no real site's `current` can change.
        self._environ = {**plan.environ, "BUILDKIT_HOME": str(self._layout.workspace)}
        self._started = now()
        self._launched: tuple[Path, dict[str, str]] | None = None
        self.build: Build | None = None
        self.unmatched: list[Unmatched] = []

    def run(self, site_lock: SiteLock, *, run_all_checks: bool) -> FailureSummary | None:
        plan = self._plan
        try:
            prefix: Path | None
            if plan.existing:
                prefix = self._use(plan.existing, site_lock)
            elif stock := plan.ticket.stock_version:
                prefix = self._install_stock(stock)
            else:
                prefix = self._rebuild(run_all_checks=run_all_checks)
            if plan.replay and prefix:
                self._replay(plan.replay, prefix)
        except BuildkitError as error:
            if error.exit_code == ProofUnavailableError.exit_code:
                error.fix = (
                    "Run the same command inside a job (salloc, idev or qsub -I), on GPU nodes if "
                    "the build is for GPUs. It will reuse the build."
                )
            is_lost = isinstance(error.__cause__, LostSourceError)
            if is_lost or error.exit_code in _NO_VERDICT or not (failure := self._last_failure()):
                raise
            return failure
        return None

    @contextlib.contextmanager
    def _step(self, kind: Kind, name: str, exit_code: int) -> Iterator[StepReport]:
        """Records one step as a run of its own."""
        with (
            recorded_run(self._layout, kind) as run,
            StepLog(run, self._reporter).step(name, exit_code) as step,
        ):
            yield step

    def _last_failure(self) -> FailureSummary | None:
        """Reads it from the stored runs, because it may have happened in a scheduler's job."""
        for run in finished_runs(self._layout):
            if run.started < self._started:
                break
            if failure := FailureSummary.of_run(run):
                found = diagnose(Path(failure.log)) if failure.step == LAUNCH else []
                if found:
                    failure = FailureSummary.of_findings(LAUNCH, found, failure.log)
                return failure.with_wrong_world(run.error or "")
        return None

    def _use(self, build: Build, site_lock: SiteLock) -> Path:
        """Runs the proof's steps, unless a launch is replayed. Nothing is written to the build."""
        plan, self.build = self._plan, build
        self._reporter.note("To compile the build again instead of using it, add --rebuild.")
        if not plan.replay:
            self._require_job()
            environment = load_modules(plan.site.modules, self._environ)
            request = ProofRequest(build, plan.site, self._layout, environment, site_lock, TRIAL)
            with (
                recorded_run(self._layout, "proof") as run,
                scratch_beside(run.folder / "empty") as empty,
            ):
                ctx = ProofContext(request, self._reporter, run, empty, checks_contents=False)
                for step in (step for step in PROOF_STEPS if step.name in names_until("smoke")):
                    with StepLog(run, self._reporter).step(step.name, step.exit_code) as report:
                        ctx = step.run(ctx, report)
        return build.prefix

    def _require_job(self) -> None:
        plan = self._plan
        if plan.site.scheduler and not plan.request.here and not current_allocation(self._environ):
            raise ProofUnavailableError("The build is ready, but its ranks must run inside a job.")

    def _rebuild(self, *, run_all_checks: bool) -> Path | None:
        plan = self._plan
        site, repeat = self._prepare_source()
        manifest = write_manifest(site, plan.ticket, plan.workspace)
        skip = tuple(c.name for c in CHECKS if not run_all_checks and c.name not in _ALWAYS_CHECKED)
        until = "install" if plan.replay else "smoke"
        options = BuildOptions(until=until, here=plan.request.here, trial=True, skip=skip)
        prior = PriorWork(
            repeat=repeat,
            fallback_caches=plan.fallback_caches,
            as_built=plan.as_built,
            unguarded=not repeat.backend if repeat else plan.ticket.is_by_hand,
        )
        environ = self._environ | pip_constraints(plan, self._reporter)
        self.build = run_build(manifest, environ, options, prior, self._reporter).build
        return self.build.prefix if self.build else None

    def _prepare_source(self) -> tuple[Site, LockFile | None]:
        plan, lock = self._plan, self._plan.ticket.lock
        if not (plan.ticket.source or plan.overrides("source.ref", "source.path")):
            return plan.site, lock
        with self._step("build", "fetch", SourceError.exit_code) as step:
            runner = Runner(Environment(self._environ).runner().env, step.log)
            access = Access(
                self._layout.cache, runner, plan.site.source.timeout, False, plan.fallback_caches
            )
            site = with_users_checkout(plan, access, self._reporter)
            step.detail = without_credentials(site.source.location)
            if lock:
                pin = pin_source(site.source, access, only=files_to_fetch(site))
                lock = lock.model_copy(update={"source": pin})
        return site, lock

    def _install_stock(self, version: str) -> Path:
        plan, venv = self._plan, self._plan.workspace.stock
        environ = self._environ | pip_constraints(plan, self._reporter)
        with self._step("build", "install", CompileError.exit_code) as step:
            step.detail = f"torch {version}"
            if is_complete(venv.with_suffix(".json"), venv):
                step.reused(step.detail)
                return venv
            environment = load_modules(plan.site.modules, environ)
            runner = Runner(environment.runner().env, step.log)
            wheelhouse = Wheelhouse(
                self._layout.cache, find_python(plan.site.python, environment), runner
            )
            has_numpy = plan.ticket.torch and "numpy" in plan.ticket.torch.packages
            wanted = [f"torch=={version}", *(["numpy"] if has_numpy else [])]
            try:
                pins = wheelhouse.resolve(wanted)
            except CommandError:
                if not (variant := version.partition("+")[2]):
                    raise
                index = plan.site.build.index or f"{PYTORCH_INDEX}/{variant}"
                pins = wheelhouse.resolve(wanted, options=[f"--extra-index-url={index}"])
            remove(venv)
            wheelhouse.make_venv(venv, pins.packages)
            Inventory.take(venv).save(venv.with_suffix(".json"))
        return venv

    def _replay(self, replay: Replay, prefix: Path) -> None:
        plan, site = self._plan, self._plan.site
        self._require_job()
        toolchain = self.build.record.lock.toolchain if self.build else None
        site = self.build.record.lock.site if self.build else site
        runner = ReplayRunner(replay, site, prefix, toolchain, plan.workspace.launch, self._environ)
        env = runner.environment(self._reporter)
        self._launched = (prefix, env)
        with self._step("proof", LAUNCH, ProofError.exit_code) as step:
            step.detail = runner.run(env, step.log, self.unmatched.append)

    def differences(self) -> list[Difference]:
        """How our build differs from the user's. Empty if ours stopped at preflight."""
        plan, ticket = self._plan, self._plan.ticket
        if self._launched:
            prefix, env = self._launched
            request = BundleRequest(
                python=str(prefix / "bin/python"), output=str(plan.workspace.bundle)
            )
            with open_bundle(collect_install(request, env).archive) as bundle:
                ours = view_of(bundle)
        elif not plan.existing and (newest := next(iter(self._layout.lock_files()), None)):
            ours = view_of(LockFile.load(newest))
            ours.folders = user_folders(plan.environ)
        else:
            return []
        ours.folders["workspace"] = str(self._layout.workspace)
        theirs = ticket.bundle or ticket.lock
        assert theirs
        return list(filter(_is_informative, compare(view_of(theirs), ours)))


def _is_informative(found: Difference) -> bool:
    """Drops what differs only because a replay sets few variables, or an import failed."""
    is_one_sided = found.what.startswith("library ") and not (found.a and found.b)
    is_by_design = is_one_sided or found.what.startswith("run-time variable ")
    return found.weight == "likely" or (found.weight == "other" and not is_by_design)
