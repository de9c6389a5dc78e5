"""Find how a build or launch ended, and why, whoever wrote the log."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from buildkit.checks.diagnose.finding import Finding, Report
from buildkit.checks.diagnose.ranking import rank
from buildkit.checks.diagnose.reader import open_logs
from buildkit.checks.diagnose.root_causes import LogAnalysis
from buildkit.checks.diagnose.rules import load_rules
from buildkit.checks.diagnose.scanner import Scanner


def diagnose(log: Path | BinaryIO, extra_rules: Sequence[Path] = ()) -> list[Finding]:
    """Return what went wrong, likeliest root cause first, or nothing if the log shows no failure.

    `log` is a file, a gzip file, a folder of those, or an open stream, which is left open.
    The rules in `extra_rules` add to the shipped ones, or replace those with the same id.
    Raises InputError for a log that cannot be read and for a bad rules file.
    """
    return report_on(log, extra_rules).findings


def report_on(log: Path | BinaryIO, extra_rules: Sequence[Path] = ()) -> Report:
    """The findings of `diagnose`, and how the run ended."""
    rules = load_rules(extra_rules)
    scanner = Scanner(rules)
    logs = (LogAnalysis(name, scanner.scan(blocks), rules) for name, blocks in open_logs(log))
    return rank([(one.suspects(), one.reports_success()) for one in logs])
