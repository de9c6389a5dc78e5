"""Every failure that the tool explains. The class fixes the exit code."""

import difflib
import signal
from collections.abc import Iterable


class BuildkitError(Exception):
    """A failure with its cause and, where one is known, its fix."""

    exit_code = 1

    def __init__(self, message: str, *, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class InputError(BuildkitError):
    """A manifest, flag or file is wrong."""

    exit_code = 2


class PreflightError(BuildkitError):
    """This machine cannot do the build."""

    exit_code = 3


class SourceError(BuildkitError):
    """Fetching, patching or hipifying failed."""

    exit_code = 4


class CompileError(BuildkitError):
    """Configuring, compiling or installing failed."""

    exit_code = 5


class ProofError(BuildkitError):
    """The build is not what was asked for, or its ranks did not sum correctly."""

    exit_code = 6


class ProofUnavailableError(BuildkitError):
    """The build is complete, but its proof cannot run here."""

    exit_code = 7


class SiteBusyError(BuildkitError):
    """Another run has locked the site."""

    exit_code = 75


class NotRunError(BuildkitError):
    """The scheduler refused a job, or did not start it in time. The build itself may be fine."""

    exit_code = 69


class CommandError(BuildkitError):
    """A program is missing, failed or ran out of time. The step that ran it sets the exit code."""

    def __init__(self, message: str, *, fix: str = "", output: str = "") -> None:
        super().__init__(message, fix=fix)
        self.output = output


class Interrupted(BaseException):
    """A signal arrived. Like KeyboardInterrupt, it passes through `except Exception`."""

    advice = "Run the same command again to continue."

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.exit_code = 128 + number


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Empty if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"Did you mean `{close[0]}`?" if close else ""
