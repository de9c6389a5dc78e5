"""One `nightly` command: a night for each site, its notices, the JUnit file and the exit code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from buildkit.errors import BuildkitError, InputError, Interrupted
from buildkit.files import write_atomically
from buildkit.nightly.delivery import Recipients
from buildkit.nightly.junit import check_junit_path, junit_xml
from buildkit.nightly.night_run import NOT_RUN_CODES, NightOptions, NightRunner
from buildkit.nightly.notices import Notice
from buildkit.pipeline.events import Reporter


@dataclass
class NightlyRun:
    environ: Mapping[str, str]
    recipients: Recipients
    reporter: Reporter
    show_notice: Callable[[Notice], None]
    show_problem: Callable[[str], None]
    notices: list[Notice] = field(default_factory=list)
    #: Why a notice was not delivered, or the JUnit file was not written.
    problems: list[str] = field(default_factory=list)

    def run(self, sites: Sequence[str], options: NightOptions, junit: Path | None) -> int:
        """Returns the exit code."""
        redactor = self.recipients.redactor(self.environ)
        tonight, stopped = [], 0
        for site in sites:
            count = len(self.notices)
            try:
                NightRunner(
                    site, self.environ, options, self.reporter, self._notify, redactor
                ).run()
            except Interrupted as stop:
                stopped = stop.exit_code
                break
            finally:  # The notice of an earlier night that was killed may come first.
                tonight += self.notices[count:][-1:]
        if junit:
            self._write_junit(junit, tonight)
        codes = [notice.night.failure.exit_code for notice in tonight if notice.night.failure]
        failures = [code for code in codes if code not in NOT_RUN_CODES]
        has_trouble = self.problems or any(notice.troubles for notice in tonight)
        trouble = BuildkitError.exit_code if has_trouble else 0
        return next(filter(None, [stopped, *failures, trouble, *codes]), 0)

    def _notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.show_notice(notice)
        for problem in self.recipients.deliver(notice, self.environ) if notice.news else ():
            self._add_problem(problem)

    def _write_junit(self, path: Path, notices: Sequence[Notice]) -> None:
        try:
            check_junit_path(path)
            write_atomically(path, junit_xml(notices))
        except InputError as error:
            self._add_problem(f"{error.message} {error.fix}")
        except OSError as error:
            self._add_problem(f"--junit could not write {path}: {error.strerror}.")

    def _add_problem(self, problem: str) -> None:
        self.problems.append(problem)
        self.show_problem(problem)
