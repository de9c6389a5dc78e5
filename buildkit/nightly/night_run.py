"""One night of one site. Whatever goes wrong, it ends in a notice."""

from __future__ import annotations

import contextlib
import dataclasses
import secrets
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.cleanup.clean import CleanOptions, clean_site
from buildkit.errors import BuildkitError, Interrupted, NotRunError, SiteBusyError
from buildkit.nightly.differences import find_differences, last_good_build
from buildkit.nightly.nights import (
    Allreduce,
    Night,
    NightFailure,
    build_and_proof_runs,
    nights_folder,
    read_nights,
    save_night,
)
from buildkit.nightly.notices import Notice, notice_of
from buildkit.nightly.slowness import AllreduceHistory
from buildkit.nightly.step_collector import StepCollector
from buildkit.payload.redactor import Redactor
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.options import BuildOptions, PriorWork
from buildkit.pipeline.runner import run_build
from buildkit.process import Runner
from buildkit.site.layout import Layout
from buildkit.site.manifest import Manifest, load_manifest, with_account
from buildkit.site.model import Nightly, Site
from buildkit.site.search import SUFFIXES
from buildkit.site.values import wall_seconds
from buildkit.store.builds import Builds
from buildkit.store.locks import SiteLock
from buildkit.store.permissions import Audience, make_shared_folder
from buildkit.store.runs import RunResult, now
from buildkit.store.site_lookup import locate_site

NOT_RUN_CODES = (NotRunError.exit_code, SiteBusyError.exit_code)
_KILLED = NightFailure(
    exit_code=137,
    error="This night never finished: its process was killed, or its host went down.",
    fix="No clean-up is needed. If it happens again, ask whether this host kills long processes.",
)


@dataclass(frozen=True)
class NightOptions:
    overrides: tuple[str, ...] = ()
    account: str = ""
    promote: bool = False
    skip: tuple[str, ...] = ()

    def manifest(self, site: str, environ: Mapping[str, str]) -> Manifest:
        return with_account(load_manifest(site, environ, self.overrides), self.account, environ)


def site_name(site: str) -> str:
    """The name of the site that --site gives, even when its manifest is broken or gone."""
    return Path(site).stem if "/" in site or site.endswith(SUFFIXES) else site


class NightRunner:
    def __init__(
        self,
        site: str,
        environ: Mapping[str, str],
        options: NightOptions,
        reporter: Reporter,
        send: Callable[[Notice], None],
        redactor: Redactor,
    ) -> None:
        """`send` gets the notice of an earlier night that was killed, if any, then tonight's."""
        self._site, self._environ, self._options = site, environ, options
        self._send, self._redactor = send, redactor
        self._collector = StepCollector(reporter, on_step=self._save_unfinished)
        self._settings = Nightly.model_construct()
        self._layout: Layout | None = None
        #: Set once this night holds the lock on the site's nights.
        self._unfinished: Path | None = None
        self._troubles: list[str] = []
        self._stop: Interrupted | None = None
        started = now()
        self._night = Night(
            id=f"{started:%Y%m%d-%H%M%S.%f}"[:-3] + f"-{secrets.token_hex(2)}",
            site=site_name(site),
            host=socket.gethostname(),
            started=started,
            finished=started,
            outcome="failed",
        )

    def run(self) -> None:
        """Raises nothing but `Interrupted`, and only after the notice has been sent."""
        with contextlib.ExitStack() as held:
            with self._errors_fail_the_night():
                self._work(held)
            self._update(finished=now(), steps=self._collector.steps)
            if layout := self._layout:
                with self._errors_are_warnings("This night could not be recorded"):
                    self._update(current=(current := Builds(layout).current()) and current.id)
                    save_night(layout, self._redacted(self._night))
                    if self._unfinished:
                        self._unfinished.unlink(missing_ok=True)
            with self._errors_are_warnings("The lock could not be released"):
                held.close()
        self._notify(self._night, self._troubles)
        if self._stop:
            raise self._stop

    def _work(self, held: contextlib.ExitStack) -> None:
        manifest = self._options.manifest(self._site, self._environ)
        site, layout = locate_site(manifest, self._environ)
        self._settings, self._layout = site.nightly, layout
        for variables in site.variable_sections:
            for name, value in variables.items():
                self._redactor.learn(f"{name}={value}")
        make_shared_folder(layout.builds.parent, Audience.of(site.permissions))
        self._lock_nights(layout, held)
        last_good = next((night for night in read_nights(layout) if night.is_good), None)
        before = last_good_build(layout, last_good)
        earlier_runs = build_and_proof_runs(layout)
        with self._errors_fail_the_night():
            self._build(manifest, layout, before.id if before else None)
        if not self._night.failure or self._night.failure.exit_code != SiteBusyError.exit_code:
            self._record_runs(layout, sorted(build_and_proof_runs(layout) - earlier_runs))
        if self._stop or self._night.outcome == "not run":
            return
        with self._errors_are_warnings("The changes since the last good night are unknown"):
            self._update(
                **find_differences(self._night, before, last_good, manifest, self._environ, layout)
            )
        if not self._stop:
            self._clean(manifest, site)

    def _lock_nights(self, layout: Layout, held: contextlib.ExitStack) -> None:
        """Keeps other nights out, and reports and records the previous one if it was killed."""
        folder = nights_folder(layout)
        make_shared_folder(folder)
        # The lock names no job, because a scrontab job keeps its id and would never look ended.
        held.enter_context(SiteLock(folder / "holder.json", Runner({})))
        self._unfinished = folder / "unfinished.json"
        killed = Night.load_if_intact(self._unfinished)
        if killed and not (folder / f"{killed.id}.json").exists():
            self._notify(killed, [])
            save_night(layout, killed)
        self._update(current=(current := Builds(layout).current()) and current.id)
        self._save_unfinished("")

    def _save_unfinished(self, step: str) -> None:
        """Saves the record that the next night will report if this one is killed."""
        assert self._unfinished
        failure = _KILLED.model_copy(update={"step": step})
        facts = {"outcome": "failed", "failure": failure, "steps": self._collector.steps}
        with contextlib.suppress(OSError):  # The build itself will report a full disk.
            night = self._night.model_copy(update={**facts, "finished": now()})
            self._redacted(night).save(self._unfinished)

    def _build(self, manifest: Manifest, layout: Layout, before: str | None) -> None:
        options = BuildOptions(
            submit=True,
            queue_seconds=wall_seconds(self._settings.queue),
            trial=bool(self._options.overrides),
            promote=self._options.promote,
            skip=self._options.skip,
        )
        prior = PriorWork(rolled_back=Builds(layout).rolled_back())
        outcome = run_build(manifest, self._environ, options, prior, self._collector)
        assert outcome.build and outcome.proof
        self._collector.steps_are_final = True
        self._update(build=outcome.build.id)

        def again() -> Allreduce:
            offline = dataclasses.replace(options, offline=True)
            proof = run_build(manifest, self._environ, offline, prior, self._collector).proof
            assert proof
            return Allreduce(**proof.model_dump())

        first = Allreduce(**outcome.proof.model_dump())
        self._update(allreduce=first)
        try:
            history = AllreduceHistory(read_nights(layout), first)
            self._update(slowdowns=history.slowdowns(first, again))
        except BuildkitError as error:
            if error.exit_code not in NOT_RUN_CODES:  # An unconfirmed slowdown is not reported.
                raise
        self._update(outcome="unchanged" if outcome.build.id == before else "built")

    def _record_runs(self, layout: Layout, runs: list[str]) -> None:
        results = (RunResult.load_if_intact(layout.runs / run / "result.json") for run in runs)
        self._update(runs=runs)
        for result in filter(None, results):
            self._update(
                build=self._night.build or result.build, logs=self._night.logs or result.logs
            )

    def _clean(self, manifest: Manifest, site: Site) -> None:
        with self._errors_are_warnings("The clean-up failed"), contextlib.suppress(SiteBusyError):
            if site.nightly.clean:
                failed = clean_site(manifest, self._environ, CleanOptions()).failed
                self._troubles += [f"Cannot delete {item.name}: {item.reason}" for item in failed]

    @contextlib.contextmanager
    def _errors_fail_the_night(self) -> Iterator[None]:
        """An error in this block decides the night's outcome."""
        try:
            yield
        except (Exception, Interrupted) as error:
            known = self._as_buildkit_error(error)
            step = self._collector.unfinished_step
            failure = NightFailure(
                exit_code=known.exit_code,
                error=known.message,
                fix=known.fix,
                step=step.name if step else "",
                diagnosis=step.diagnosis if step else None,
            )
            outcome = "not run" if known.exit_code in NOT_RUN_CODES else "failed"
            self._update(outcome=outcome, failure=failure)

    @contextlib.contextmanager
    def _errors_are_warnings(self, what: str) -> Iterator[None]:
        """An error in this block is reported, but does not change the night's outcome."""
        try:
            yield
        except (Exception, Interrupted) as error:
            self._troubles.append(f"{what}: {self._as_buildkit_error(error).message}")

    def _as_buildkit_error(self, error: Exception | Interrupted) -> BuildkitError:
        if isinstance(error, BuildkitError):
            return error
        if isinstance(error, OSError):
            layout = self._layout
            path = error.filename or (layout.releases if layout else "")
            message = f"{error.strerror or error}: {path}" if path else str(error)
            return BuildkitError(
                message, fix="Check that folder's free space, quota and permissions."
            )
        if isinstance(error, Interrupted):
            self._stop = error
            stopped = BuildkitError(f"The run was {error}.", fix="The next night resumes it.")
            stopped.exit_code = error.exit_code
            return stopped
        return BuildkitError(
            f"{type(error).__name__}: {error}",
            fix="This is a bug in buildkit. Report it, with the output of `buildkit build`.",
        )

    def _update(self, **facts: Any) -> None:
        self._night = self._night.model_copy(update=facts)

    def _redacted(self, night: Night) -> Night:
        return Night.model_validate(self._redactor.data(night.model_dump()))

    def _notify(self, night: Night, troubles: list[str]) -> None:
        def earlier() -> Iterator[Night]:
            with contextlib.suppress(OSError, BuildkitError):  # Send the notice regardless.
                nights = read_nights(self._layout) if self._layout else ()
                yield from (old for old in nights if old.id < night.id)

        notice = notice_of(
            self._redacted(night),
            earlier(),
            lost_nights=self._settings.lost_nights,
            troubles=self._redactor.data(troubles),
        )
        self._send(notice)
