"""What a check answers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["pass", "warn", "fail", "not tested"]
_WORST_FIRST: tuple[Status, ...] = ("fail", "warn", "not tested", "pass")


@dataclass(frozen=True)
class Verdict:
    """`fail` means that the build cannot succeed, and `warn` that it might not."""

    status: Status
    detail: str
    fix: str = ""
    #: What a failed probe printed, for the log.
    output: str = ""


class VerdictError(Exception):
    """Ends a check early with its verdict."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.detail)
        self.verdict = verdict


def not_tested(reason: str, fix: str = "") -> VerdictError:
    return VerdictError(Verdict("not tested", reason, fix))


def combine(verdicts: Iterable[Verdict], otherwise: str) -> Verdict:
    """One verdict that keeps every problem, or a pass that says `otherwise`."""
    found = sorted(dict.fromkeys(verdicts), key=lambda v: _WORST_FIRST.index(v.status))
    if not found:
        return Verdict("pass", otherwise)
    return Verdict(
        found[0].status,
        " ".join(dict.fromkeys(verdict.detail for verdict in found)),
        " ".join(dict.fromkeys(verdict.fix for verdict in found if verdict.fix)),
        "\n".join(verdict.output for verdict in found if verdict.output),
    )
