"""Runs a launcher, passes this process's signals to the ranks, and gives them time to save."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

from buildkit.errors import CommandError, Interrupted
from buildkit.launch.folder import LaunchFolder
from buildkit.payload.node.mailbox import STOP_SIGNALS

_TICK_SECONDS = 0.25
#: How long the launcher gets to pass on the ranks' last output and exit by itself.
_LAUNCHER_SECONDS = 5
#: One Ctrl-C can arrive twice, from the terminal and from a wrapper such as `timeout`.
_DUPLICATE_SECONDS = 1
#: Added to the grace period before a job's time limit, to allow for signal delivery and exit.
LIMIT_MARGIN_SECONDS = 10
#: The delay before asking for the time limit, so that short launches never query the scheduler.
_FIRST_QUERY_SECONDS = 5
_RETRY_SECONDS = 60


class SignalRelay:
    """Within `installed`, a stop signal raises `Interrupted` only once the ranks have saved."""

    def __init__(
        self, folder: LaunchFolder, ranks: int, grace: int, say: Callable[[str], None]
    ) -> None:
        self._folder, self._ranks, self._grace, self._say = folder, ranks, grace, say
        self._stop: int | None = None
        self._stopped_at = self._killed_at = math.inf
        #: Whether the time limit stopped the ranks, and nobody has asked to end the job since.
        self.stopped_for_limit = self._is_limit_near = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        handlers = {
            **dict.fromkeys(STOP_SIGNALS, self._on_stop),
            **dict.fromkeys((signal.SIGUSR1, signal.SIGUSR2), self._on_other),
        }
        previous = {
            number: signal.signal(number, handler)
            for number, handler in handlers.items()
            # Signals that are ignored, as under nohup, stay ignored.
            if signal.getsignal(number) != signal.SIG_IGN
        }
        signal.signal(signal.SIGALRM, self._on_tick)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for number, handler in previous.items():
                signal.signal(number, handler)
        if self._stop:
            raise Interrupted(self._stop)

    def stop_before_limit(self, seconds_left: Callable[[], float | None]) -> None:
        """Sends SIGTERM early, because at the limit a scheduler also ends the launcher."""
        lead = self._grace + LIMIT_MARGIN_SECONDS

        def query() -> float:
            while True:
                with contextlib.suppress(CommandError):
                    if (left := seconds_left()) is not None:
                        return left
                time.sleep(_RETRY_SECONDS)

        def watch() -> None:
            time.sleep(_FIRST_QUERY_SECONDS)
            if not lead < (left := query()) < math.inf:
                return  # There is no limit, or the launch began too close to it to stop early.
            while left > lead:  # The limit may have been extended meanwhile.
                time.sleep(min(left - lead, 86400))
                left = query()
            self._is_limit_near = True
            self._tell(f"The job reaches its time limit in {left:.0f} s.")
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

        threading.Thread(target=watch, daemon=True).start()

    def _on_other(self, number: int, _frame: FrameType | None) -> None:
        self._folder.send(number)

    def _on_stop(self, number: int, _frame: FrameType | None) -> None:
        self.stopped_for_limit = self._is_limit_near and not self._stop
        if self._stop:
            if number == signal.SIGINT and time.monotonic() > self._stopped_at + _DUPLICATE_SECONDS:
                self._kill()
            return
        self._stop, self._stopped_at = number, time.monotonic()
        self._folder.send(number)
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS)
        again = " Press Ctrl-C again to end them now." if number == signal.SIGINT else ""
        name = signal.Signals(number).name
        self._tell(f"Passing {name} to the ranks, which have {self._grace} s to save.{again}")

    def _on_tick(self, _number: int, _frame: FrameType | None) -> None:
        assert self._stop
        if time.monotonic() > self._killed_at + _LAUNCHER_SECONDS:
            raise Interrupted(self._stop)
        if self._killed_at == math.inf:
            running = self._ranks - self._folder.ended_ranks()
            if not running or not self._folder.has_started():
                self._kill()
            elif time.monotonic() > self._stopped_at + self._grace:
                self._tell(
                    f"Killing {running} of {self._ranks} ranks, which did not end within "
                    f"{self._grace} s. If they need longer to save, raise launch.grace."
                )
                self._kill()
        signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS)

    def _kill(self) -> None:
        self._killed_at = min(self._killed_at, time.monotonic())
        self._folder.send(signal.SIGKILL)

    def _tell(self, text: str) -> None:
        with contextlib.suppress(OSError):  # After SIGHUP, the terminal is gone.
            self._say(text)
