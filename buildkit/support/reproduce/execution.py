"""Carrying out a reproduction that staff have agreed to."""

from __future__ import annotations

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
from buildkit.files import remove
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment
from buildkit.machine.modules import load_modules
from buildkit.machine.tools import find_python
from buildkit.payload.collector import Request, user_folders
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.pipeline.runner import run_build
from buildkit.pipeline.step_log import StepLog, recorded_run
from buildkit.pipeline.strategies import strategy_of
from buildkit.pipeline.strategies.stock_torch import PYTORCH_INDEX
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Site
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.kinds import pin_source
from buildkit.source.replay import LostSourceError
from buildkit.store.builds import Build
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.locks import SiteLock
from buildkit.store.packages import Wheelhouse
from buildkit.store.runs import finished_runs, now
from buildkit.support.bundle import open_bundle
from buildkit.support.collection import collect_install
from buildkit.support.comparison import Difference, compare
from buildkit.support.reproduce.confinement import Unmatched
from buildkit.support.reproduce.plan import Plan
from buildkit.support.reproduce.replay import Replay, Replaying
from buildkit.support.reproduce.settings import write_manifest
from buildkit.support.reproduce.sources import version_limits, with_users_checkout
from buildkit.support.reproduce.verdict import LAUNCH, Failure, Verdict, failure_in, judge
from buildkit.support.views import view_of

#: The user's build got past the other checks, or never met them.
_ALWAYS_CHECKED = ("disk", "quota")
#: By exit code, as an error from a scheduler's job keeps no class.
_NO_VERDICT = {error.exit_code for error in (InputError, NotRunError, ProofUnavailableError)}


@dataclass(frozen=True)
class Result:
    verdict: Verdict
    theirs: Failure | None
    ours: Failure | None
    build: Build | None
    differences: list[Difference]
    #: What turned out, only during the launch, not to be possible here.
    unmatched: list[Unmatched]


def reproduce(plan: Plan, reporter: Reporter) -> Result:
    """Raises where there can be no verdict: the source is lost, or the ranks cannot run here."""
    workspace = plan.workspace
    workspace.claim()
    with SiteLock(workspace.folder / "holder.json", Environment(plan.environ).runner()):
        attempt = _Attempt(plan, reporter)
        theirs = failure_in(plan.ticket.bundle) if plan.ticket.bundle else None
        ours = attempt.run(checks_all=bool(theirs and theirs.step == "preflight"))
        differences = attempt.differences()
    return Result(judge(theirs, ours), theirs, ours, attempt.build, differences, attempt.unmatched)


class _Attempt:
    def __init__(self, plan: Plan, reporter: Reporter) -> None:
        self._plan, self._reporter, self._layout = plan, reporter, plan.workspace.layout
        # This overrules whatever a manifest says of places, so no site's `current` is in reach.
        self._environ = {**plan.environ, "BUILDKIT_HOME": str(self._layout.workspace)}
        self._started = now()
        self._launched: tuple[Path, dict[str, str]] | None = None
        self.build: Build | None = None
        self.unmatched: list[Unmatched] = []

    def run(self, *, checks_all: bool) -> Failure | None:
        plan = self._plan
        try:
            stock = plan.ticket.stock_version
            prefix = self._install_stock(stock) if stock else self._rebuild(checks_all=checks_all)
            if plan.replay and prefix:
                self._replay(plan.replay, prefix)
        except BuildkitError as error:
            if error.exit_code == ProofUnavailableError.exit_code:
                error.fix = "Run the same command where two ranks can start. The build is kept."
            says_nothing = error.exit_code in _NO_VERDICT or isinstance(
                error.__cause__, LostSourceError
            )
            if says_nothing or not (failure := self._last_failure()):
                raise
            return failure
        return None

    def _last_failure(self) -> Failure | None:
        """From the runs, which also hold what failed in a scheduler's job."""
        for run in finished_runs(self._layout):
            if run.started < self._started:
                break
            if failure := Failure.of_run(run):
                found = diagnose(Path(failure.log)) if failure.step == LAUNCH else []
                return Failure.of_findings(LAUNCH, found, failure.log) if found else failure
        return None

    def _rebuild(self, *, checks_all: bool) -> Path | None:
        plan, environ = self._plan, self._environ
        site, repeat = self._prepare_source()
        manifest = write_manifest(site, plan.ticket, plan.workspace)
        options = BuildOptions(
            until="install" if plan.replay else "smoke",
            here=plan.request.here,
            trial=True,
            skip=()
            if checks_all
            else tuple(c.name for c in CHECKS if c.name not in _ALWAYS_CHECKED),
        )
        prior = PriorWork(
            repeat=repeat,
            fallback_caches=plan.fallback_caches,
            as_built=plan.as_built,
        )
        limits = version_limits(plan, self._reporter)
        self.build = run_build(manifest, environ | limits, options, prior, self._reporter).build
        return self.build.prefix if self.build else None

    def _prepare_source(self) -> tuple[Site, LockFile | None]:
        plan, lock = self._plan, self._plan.ticket.lock
        if not (plan.ticket.source or plan.overrides("source.ref", "source.path")):
            return plan.site, lock
        with (
            recorded_run(self._layout, "build") as run,
            StepLog(run, self._reporter).step("fetch", SourceError.exit_code) as step,
        ):
            runner = Runner(Environment(self._environ).runner().env, step.log)
            access = Access(
                self._layout.cache, runner, plan.site.source.timeout, False, plan.fallback_caches
            )
            site = with_users_checkout(plan, access, self._reporter)
            step.detail = without_credentials(site.source.location)
            if lock:
                only = strategy_of(site).source_files
                lock = lock.model_copy(
                    update={"source": pin_source(site.source, access, only=only)}
                )
        return site, lock

    def _install_stock(self, version: str) -> Path:
        plan, venv = self._plan, self._plan.workspace.stock
        environ = self._environ | version_limits(plan, self._reporter)
        with (
            recorded_run(self._layout, "build") as run,
            StepLog(run, self._reporter).step("install", CompileError.exit_code) as step,
        ):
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
        if site.scheduler and not plan.request.here and not current_allocation(self._environ):
            raise ProofUnavailableError("The build is made, and its launch needs a job.")
        toolchain = self.build.record.lock.toolchain if self.build else None
        site = self.build.record.lock.site if self.build else site
        replaying = Replaying(replay, site, prefix, toolchain, plan.workspace.launch, self._environ)
        env = replaying.environment(self._reporter)
        self._launched = (prefix, env)
        with (
            recorded_run(self._layout, "proof") as run,
            StepLog(run, self._reporter).step(LAUNCH, ProofError.exit_code) as step,
        ):
            step.detail = replaying.run(env, step.log, self.unmatched.append)

    def differences(self) -> list[Difference]:
        """From the user's side to ours. None are known if we got no further than preflight."""
        plan, ticket = self._plan, self._plan.ticket
        if self._launched:
            prefix, env = self._launched
            request = Request(python=str(prefix / "bin/python"), output=str(plan.workspace.bundle))
            with open_bundle(collect_install(request, env).archive) as bundle:
                ours = view_of(bundle)
        elif newest := next(iter(self._layout.lock_files()), None):
            ours = view_of(LockFile.load(newest))
            ours.folders = user_folders(plan.environ)
        else:
            return []
        ours.folders["workspace"] = str(self._layout.workspace)
        theirs = ticket.bundle or ticket.lock
        assert theirs
        return list(filter(_tells_something, compare(view_of(theirs), ours)))


def _tells_something(found: Difference) -> bool:
    """A replay takes only some variables, and a failed import lists only some libraries."""
    is_one_sided = found.what.startswith("library ") and not (found.a and found.b)
    is_by_design = is_one_sided or found.what.startswith("run-time variable ")
    return found.weight == "likely" or (found.weight == "other" and not is_by_design)
