"""From an installed build to `current`: verify, smoke, promote."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import ProofUnavailableError
from buildkit.extras.proof import check_extras
from buildkit.files import scratch_beside
from buildkit.lock.secrets import redactor_of
from buildkit.machine.allocation import current_allocation
from buildkit.machine.environment import Environment
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.smoke import smoke
from buildkit.pipeline.step_log import Step, StepError, Steps, recorded_run
from buildkit.pipeline.verify import verify
from buildkit.process import Runner
from buildkit.releases.activation import own_variables, run_time_variables
from buildkit.releases.publication import Publisher, withdrawing_unproved
from buildkit.releases.repair import repair
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.store.builds import Build, Builds
from buildkit.store.locks import SiteLock
from buildkit.store.runs import Proof

PROVING_STEPS = ("verify", "smoke", "promote")


class UnprovedError(ProofUnavailableError):
    """A complete build whose proof has to run elsewhere."""

    def __init__(self, message: str, proving: Proving) -> None:
        super().__init__(f"Build {proving.build.id} is complete, but not proved. {message}")
        self.proving = proving


@dataclass(frozen=True)
class Proving:
    build: Build
    #: The manifest as it is now, for its launch settings.
    site: Site
    layout: Layout
    environment: Environment
    site_lock: SiteLock
    #: Why this proof is a trial, if it is. A trial moves no `current` and fails no build.
    keep_current: str | None
    #: A further test of a proved build. It returns why the build must not become `current`.
    pre_promote_check: Callable[[Build], str | None] | None = None

    def run(self, names: list[str], reporter: Reporter, logs: Path | None = None) -> Proof | None:
        """The build's contents are read only before `current` moves, and after a failure."""
        with withdrawing_unproved(self.layout):
            checks_first = "promote" in names and self._would_move_current()
            try:
                return self._attempt(names, reporter, logs, checks_contents=checks_first)
            except StepError as error:
                if checks_first or error.step == "promote":
                    raise
                if not (repaired := repair(self.build, self.layout)):
                    raise
            reporter.note(f"{repaired} Its proof starts again.")
            return self._attempt(names, reporter, logs, checks_contents=False)

    def _would_move_current(self) -> bool:
        current = Builds(self.layout).current()
        return current != self.build and not (current and self.keep_current)

    def _attempt(
        self, names: list[str], reporter: Reporter, logs: Path | None, *, checks_contents: bool
    ) -> Proof | None:
        launch, toolchain = self.site.launch, self.build.record.lock.toolchain
        own = own_variables(toolchain, launch, self.build.prefix)
        variables = run_time_variables(own, self.environment)
        with (
            recorded_run(self.layout, "proof", logs) as run,
            # Empty, so that no source tree shadows torch; shared, so that other nodes have it.
            scratch_beside(run.folder / "empty") as empty,
        ):
            run.build, run.redactor = self.build.id, redactor_of(self.site, self.environment)
            run.trial = self.keep_current is not None
            steps = Steps(run, reporter, [Path(rules) for rules in self.site.rules])
            try:
                with steps.step("verify") as step:
                    if checks_contents and (repaired := repair(self.build, self.layout)):
                        reporter.note(repaired)
                    verified = verify(self.build, Runner(variables, step.log, empty))
                    step.detail = verified.summary
                if "smoke" in names:
                    with steps.step("smoke") as step:
                        runner = Runner(variables, step.log, empty)
                        proof = smoke(
                            self.build, launch, self.environment, runner, gpus_here=verified.gpus
                        )
                        extras = check_extras(self.build, proof, runner, launch.timeout)
                        run.proof, step.detail = proof, self._describe(proof) + extras
            except StepError as error:
                if isinstance(error.__cause__, ProofUnavailableError):
                    raise UnprovedError(error.message, self) from error
                raise
            if "promote" in names:
                pre_promote_check = (
                    self.pre_promote_check(self.build) if self.pre_promote_check else None
                )
                with steps.step("promote") as step:
                    if pre_promote_check:
                        step.status, step.detail = "skipped", pre_promote_check
                    else:
                        self._promote(step)
            return run.proof

    def _describe(self, proof: Proof) -> str:
        allowed = ["as root"] if os.geteuid() == 0 else []
        if len(os.sched_getaffinity(0)) < 2 and not current_allocation(self.environment.environ):
            allowed.append("more ranks than cores")
        if proof.gpu_aware:
            is_confirmed = proof.gpu_aware == "yes"
            allowed.append(f"the MPI {'confirms' if is_confirmed else 'cannot report'} GPU support")
        where = ", ".join([proof.device, proof.placement, *allowed])
        return f"2 ranks summed 8 B and 64 MB exactly ({where})"

    def _promote(self, step: Step) -> None:
        Publisher(self.layout).offer(self.build, self.site.launch, replace=not self.keep_current)
        builds = Builds(self.layout)
        current = builds.current()
        if current == self.build:
            step.reused("it is current already")
        elif self.build.record.mutable:
            step.status, step.detail = "skipped", "it can change, so only `use` makes it current"
        elif current and self.keep_current:
            step.status = "skipped"
            step.detail = f"current stays at {current.id}: {self.keep_current} (see --promote)"
        else:
            self.site_lock.confirm()
            builds.make_current(self.build)
            step.detail = f"current is {self.build.id}" + (f", was {current.id}" if current else "")
