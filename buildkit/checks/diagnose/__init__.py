"""Find the root cause in a build or launch log, whoever wrote the log."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from buildkit.checks.diagnose.finding import Finding
from buildkit.checks.diagnose.reader import open_logs
from buildkit.checks.diagnose.root_causes import rank, suspects_in
from buildkit.checks.diagnose.rules import load_rules
from buildkit.checks.diagnose.scanner import Scanner


def diagnose(log: Path | BinaryIO, extra_rules: Sequence[Path] = ()) -> list[Finding]:
    """Return what went wrong, likeliest root cause first, or nothing for a healthy log.

    `log` is a file, a gzip file, a folder of those, or an open stream, which is left open.
    The rules in `extra_rules` add to the shipped ones, or replace those with the same id.
    Raises InputError for a log that cannot be read and for a bad rules file.
    """
    rules = load_rules(extra_rules)
    scanner = Scanner(rules)
    return rank([suspects_in(name, scanner.scan(blocks), rules) for name, blocks in open_logs(log)])
