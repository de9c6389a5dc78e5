"""Diagnosing a bundle: the findings from its logs and from its facts, ranked together."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from buildkit.checks.diagnose import diagnose
from buildkit.checks.diagnose.finding import Finding
from buildkit.errors import InputError
from buildkit.support.archive import printable
from buildkit.support.bundle import Bundle
from buildkit.support.fact_findings import FactFindings, suspect_logs


def diagnose_bundle(bundle: Bundle, extra_rules: Sequence[Path] = ()) -> list[Finding]:
    """The most likely cause comes first. A fact that must break torch outranks any log line."""
    facts = FactFindings(bundle)
    in_logs = _in_logs(bundle, extra_rules)
    has_failed = bool(in_logs or bundle.failed_step or facts.torch.error)
    step = bundle.failed_step
    is_in_its_log = step and step.diagnosis and step.diagnosis.cause
    findings = [
        *facts.certain(has_failed=has_failed),
        *([] if is_in_its_log and in_logs else facts.failed_step()),
        *in_logs,
        *facts.possible(has_failed=has_failed),
    ]
    by_cause: dict[str, Finding] = {}
    for finding in findings:
        by_cause.setdefault(finding.cause, _printable(finding))
    return list(by_cause.values())


def _printable(finding: Finding) -> Finding:
    return dataclasses.replace(
        finding,
        file=printable(finding.file),
        text=printable(finding.text),
        explanation=printable(finding.explanation),
        fix=printable(finding.fix),
        context=tuple(map(printable, finding.context)),
    )


def _in_logs(bundle: Bundle, extra_rules: Sequence[Path]) -> list[Finding]:
    findings = []
    for log in suspect_logs(bundle):
        try:
            found = diagnose(log, extra_rules)
        except InputError as error:
            if str(bundle.folder) not in error.message:
                raise  # The error is in a rules file, and not in the bundle.
            continue
        for finding in found:
            name = str(Path(finding.file).relative_to(bundle.folder))
            findings.append(dataclasses.replace(finding, file=name))
    return findings
