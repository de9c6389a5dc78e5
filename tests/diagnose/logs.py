"""Shorthand for diagnosing a log that a test has written out."""

import io
from pathlib import Path

from buildkit.checks.diagnose import diagnose, report_on

DATA = Path(__file__).with_name("data")
OOM = "c++: fatal error: Killed signal terminated program cc1plus"


def findings_in(log, *rules):
    return diagnose(io.BytesIO(log.encode() if isinstance(log, str) else log), rules)


def report_in(log):
    return report_on(io.BytesIO(log.encode()))


def causes_in(log, *rules):
    return [(finding.cause, finding.line) for finding in findings_in(log, *rules)]
