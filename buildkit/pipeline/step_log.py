"""Running one step: its log, its time, its entry in the run, and the diagnosis if it fails."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.checks.diagnose import diagnose
from buildkit.checks.diagnose.finding import UNKNOWN, Finding
from buildkit.errors import (
    BuildkitError,
    CommandError,
    Interrupted,
    NotRunError,
    ProofUnavailableError,
)
from buildkit.pipeline.events import Reporter
from buildkit.redaction import without_secrets
from buildkit.site.layout import Layout
from buildkit.source.addresses import without_credentials
from buildkit.store.runs import CacheUse, Diagnosis, Kind, Run, StepResult, StepStatus

_TAIL_LINES = 12


def _public(text: str) -> str:
    return without_secrets(without_credentials(text))


class StepError(BuildkitError):
    """A step's failure, with its log and what the log shows."""

    def __init__(
        self, step: str, exit_code: int, cause: Exception, log: Path, rules: Sequence[Path]
    ) -> None:
        """`exit_code` is the step's, and applies unless the cause has one of its own."""
        known = cause if isinstance(cause, BuildkitError) else BuildkitError(str(cause))
        super().__init__(_public(known.message), fix=_public(known.fix))
        self.step, self.log = step, log
        has_own_code = known.exit_code != BuildkitError.exit_code
        self.exit_code = known.exit_code if has_own_code else exit_code
        self.findings: list[Finding] = []
        self.tail: list[str] = []
        if isinstance(cause, OSError):
            self.fix = "Check that folder's free space, quota and permissions."
        elif isinstance(cause, CommandError):
            self.tail = _public(cause.output).splitlines()[-_TAIL_LINES:]
        # Preflight's log only repeats its verdicts, so it is diagnosed only if a program failed.
        if log.is_file() and (self.tail or step != "preflight"):
            found = diagnose(log, rules)
            self.findings = [finding for finding in found if self.tail or finding.cause != UNKNOWN]

    @property
    def diagnosis(self) -> Diagnosis:
        if not self.findings:
            return Diagnosis(log=str(self.log), fix=self.fix)
        first = self.findings[0]
        return Diagnosis(
            log=str(self.log),
            cause=first.cause,
            line=first.line,
            text=_public(first.text),
            explanation=first.explanation,
            fix=first.fix,
        )


def _has_no_space(folder: Path) -> bool:
    try:
        status = os.statvfs(folder)
    except OSError:
        return False
    has_no_inodes = status.f_files > 0 and status.f_favail == 0
    return has_no_inodes or (status.f_blocks > 0 and status.f_bavail * status.f_frsize < 1 << 20)


@dataclass
class StepReport:
    """A step in progress. Its code says here how it went."""

    log: Path
    status: StepStatus = "done"
    detail: str = ""
    cache: CacheUse | None = None

    def reused(self, detail: str) -> None:
        self.status, self.detail = "reused", detail

    def skipped(self, reason: str) -> None:
        self.status, self.detail = "skipped", reason


@dataclass(frozen=True)
class StepLog:
    run: Run
    reporter: Reporter
    rules: Sequence[Path] = ()
    #: Where the steps write.
    folders: Sequence[Path] = ()

    @contextlib.contextmanager
    def step(self, name: str, exit_code: int) -> Iterator[StepReport]:
        step = StepReport(self.run.logs / f"{name}.log")
        started, diagnosis = time.monotonic(), None
        self.reporter.step_started(name)
        try:
            self.run.logs.mkdir(parents=True, exist_ok=True)
            yield step
        except (BuildkitError, OSError) as error:
            is_untried = isinstance(error, ProofUnavailableError | NotRunError)
            step.status = "not tested" if is_untried else "failed"
            failure = StepError(name, exit_code, error, step.log, self.rules)
            if full := next(
                filter(_has_no_space, self.folders), None
            ):  # Few programs report a full disk clearly.
                failure.fix = f"There is no space left in {full}. Free some, or move it."
            with contextlib.suppress(OSError), step.log.open("a", errors="replace") as log:
                log.write(f"buildkit: {name} {step.status}: {failure.message}\n")
            diagnosis = failure.diagnosis
            if isinstance(error, NotRunError):
                raise
            raise failure from error
        except BaseException:
            step.status = "interrupted"
            raise
        finally:
            result = StepResult(
                name=name,
                status=step.status,
                seconds=round(time.monotonic() - started, 2),
                detail=without_secrets(step.detail),
                cache=step.cache,
                diagnosis=diagnosis,
            )
            self.run.steps.append(result)
            self.reporter.step_finished(result)


@contextlib.contextmanager
def recorded_run(layout: Layout, kind: Kind, logs: Path | None = None) -> Iterator[Run]:
    run = Run.begin(layout, kind, logs)
    try:
        yield run
    except (BuildkitError, Interrupted) as error:
        with contextlib.suppress(OSError):  # A full disk must not hide the error itself.
            run.finish(error.exit_code, str(error))
        raise
    run.finish(0)
