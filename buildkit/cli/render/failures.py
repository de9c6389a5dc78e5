"""Prints a failure: its cause, the lines that show it, the log, and how to continue."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from buildkit.cli.render.output import console, fix_line, own_command
from buildkit.errors import BuildkitError, CommandError
from buildkit.redaction import learn_secrets, without_secrets

if TYPE_CHECKING:
    from buildkit.checks.diagnose.finding import Finding

_SHOWN_WIDTH = 400


def show_failure(error: BuildkitError) -> None:
    from buildkit.pipeline.step_log import StepError

    out = console(stderr=True)
    step = f"{error.step} failed: " if isinstance(error, StepError) else ""
    out.print(f"error: {step}{_redacted(error.message)}", style="bold red")
    if isinstance(error, StepError):
        if error.findings:
            show_finding(out, error.findings[0])
        if not error.findings or error.findings[0].cause == "unknown":
            if error.tail:
                out.print("The last lines were:")
            _quote(out, error.tail)
    elif isinstance(error, CommandError):
        _quote(out, error.output.splitlines()[-10:])
    if error.fix:
        out.print(fix_line(_redacted(error.fix)))
    if isinstance(error, StepError):
        out.print(f"log: {error.log}")
        words = [word for word in sys.argv[1:] if word != "--force"]
        if words[:1] in (["job"], ["status"]):  # Repeating these would not submit the build again.
            out.print("When that is fixed, run the command that submitted this build again.")
        else:
            out.print(f"When that is fixed, run: {own_command(*words)}")


def failure_document(message: str, fix: str, exit_code: int) -> dict[str, object]:
    """What --json prints for a task that did not finish."""
    return {"error": _redacted(message), "fix": _redacted(fix), "exit": exit_code}


def _redacted(text: str) -> str:
    """Messages quote addresses and flags that may hold secrets, and cron mails them."""
    learn_secrets({}, re.findall(r"\w+://\S+", text))
    return without_secrets(text)


def show_finding(out: Console, finding: Finding) -> None:
    repeats = f", {finding.count} times" if finding.count > 1 else ""
    out.print(f"{finding.file}:{finding.line}: {finding.cause}{repeats}", style="bold")
    _quote(out, finding.context or [finding.text], marked=finding.text)
    if finding.confidence == "none":
        out.print(finding.explanation)
    else:
        out.print(f"cause: {finding.explanation}\nconfidence: {finding.confidence}")
    out.print(fix_line(finding.fix))


def _quote(out: Console, lines: Sequence[str], marked: str | None = None) -> None:
    for line in lines:
        shown = _redacted(line)[:_SHOWN_WIDTH].encode(errors="replace").decode()
        out.print(f"  {'>' if line == marked else '|'} {shown}", style=None if marked else "dim")
