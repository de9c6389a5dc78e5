"""A notice as a short mail in plain text, and as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from buildkit.nightly.nights import Night, NightFailure, Slowdown
from buildkit.nightly.notices import Notice

_WIDTH = 400
_LISTED = 20
#: Control characters, and what is not text to XML or to a mail reader.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def subject(notice: Notice) -> str:
    night = notice.night
    if night.outcome == "failed":
        step = night.failure and night.failure.step
        parts = [f"failed at {step}" if step else "failed"]
    elif night.outcome == "not run":
        parts = ["was not run"]
    else:
        phrases = {
            "recovery": "works again",
            "machine": "was rebuilt, because the machine changed",
            "slow": "has a slower allreduce",
        }
        parts = [phrase for kind, phrase in phrases.items() if kind in notice.news]
        parts = parts or [
            "passed, and is now current" if night.outcome == "built" else "is unchanged"
        ]
    return " ".join(printable(f"{night.site}: the nightly build {', and '.join(parts)}").split())


def text(notice: Notice) -> str:
    """The subject, then the body."""
    night = notice.night
    paragraphs = [
        [subject(notice)],
        _failure(night.failure) if night.failure else [],
        map(_slowdown, night.slowdowns),
        notice.troubles,
        _current_state(notice),
        _listing("Inputs that changed since the last good build:", night.reasons),
        _commits(night),
        _machine(notice),
        [
            f"Night of {_day(night.started)} on {night.host}.",
            f"Logs: {night.logs}" * bool(night.logs),
        ],
    ]
    joined = ("\n".join(filter(None, lines)) for lines in paragraphs)
    lines = printable("\n\n".join(filter(None, joined))).split("\n")
    return "\n".join(line if len(line) <= _WIDTH else line[:_WIDTH] + "..." for line in lines)


def document(notice: Notice) -> dict[str, Any]:
    """What a hook, a webhook and --json get. Chat services show `text`."""
    texts = {"subject": subject(notice), "text": text(notice)}
    return {"format": "buildkit-notice", "version": 1} | texts | notice.model_dump(mode="json")


def _failure(failure: NightFailure) -> Iterator[str]:
    found = failure.diagnosis
    if found and found.line:
        yield f"cause: {found.explanation}"
        yield f"  > {found.text}"
    # If the error quotes a command that was cut short, name only its program.
    error = re.sub(r"^`([^\s`]+) .*\.\.\.`", r"`\1`", failure.error)
    yield from error.split("\n")[: 2 * _LISTED]
    for fix in dict.fromkeys(filter(None, [found and found.fix, failure.fix])):
        yield f"fix: {fix}"
    if found:
        yield f"log: {found.log}" + f":{found.line}" * bool(found.line)


def _slowdown(slow: Slowdown) -> str:
    return (
        f"An allreduce of {slow.size:,} bytes took {slow.seconds * 1000:.4g} ms: "
        f"{slow.seconds / slow.usual:.1f} times the median of the last {slow.nights} nights, "
        f"{slow.usual * 1000:.4g} ms."
    )


def _current_state(notice: Notice) -> Iterator[str]:
    night, step = notice.night, notice.night.failure and notice.night.failure.step
    if night.is_good and night.allreduce:
        where = f"{night.allreduce.device}, {night.allreduce.placement}"
        yield f"Build {night.build} is proved ({where})."
    if night.current and night.current == night.build and step in ("verify", "smoke"):
        yield f"This is the current build, {night.current}: its users are affected now."
    elif night.current:
        yield f"The current build {'is' if night.is_good else 'is still'} {night.current}."
    if count := notice.bad_nights:
        before = f"The {count} nights before" if count > 1 else "The night before"
        yield f"{before} failed or did not run."
    if notice.last_good and (count or not night.is_good):
        yield f"The last good night was {_day(notice.last_good)}."


def _commits(night: Night) -> list[str]:
    lines = [f"{commit.id[:10]} {commit.subject} ({commit.author})" for commit in night.commits]
    return _listing("Commits since the last good build:", lines, night.commit_count)


def _machine(notice: Notice) -> list[str]:
    night = notice.night
    was_compared = notice.last_good and night.system and night.outcome != "not run"
    none_seen = ["No change was seen on the machine."] if was_compared else []
    return _listing("Changed on the machine:", night.machine_changes) or none_seen


def _listing(heading: str, items: Sequence[str], total: int = 0) -> list[str]:
    shown = [f"  {' '.join(item.split())}" for item in items[:_LISTED]]
    rest = max(total, len(items)) - len(shown)
    return [heading, *shown, f"  and {rest} more" * bool(rest)] if shown else []


def _day(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M %Z}"
