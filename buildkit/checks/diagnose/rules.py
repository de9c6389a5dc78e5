"""The rules format, and loading it from the shipped files and a site's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
)

from buildkit.checks.diagnose import phrases
from buildkit.checks.diagnose.finding import UNKNOWN
from buildkit.checks.diagnose.line_cleanup import without_names
from buildkit.errors import InputError, did_you_mean
from buildkit.files import decode
from buildkit.site.document import Origin, origin_of, parse

_SHIPPED = Path(__file__).with_name("shipped")
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_SEE_FORMAT = "The format is described in docs/diagnose.md."

Level = Literal["cause", "broad", "symptom", "silent"]


def _checked_phrase(text: str) -> str:
    phrases.parse(text)
    return text


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_sign(value: object) -> object:
    if isinstance(value, dict) and len(value) == 1 and " " in str(next(iter(value))):
        raise ValueError("put quotes around a phrase that has a colon in it")
    return {"any": [value]} if isinstance(value, str) else value


_Phrases = Annotated[
    tuple[Annotated[str, AfterValidator(_checked_phrase)], ...], BeforeValidator(_as_list)
]
_Prose = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Sign(_Model):
    """Lines that show a failure, and the conditions under which they do."""

    any: _Phrases = Field(min_length=1)
    unless: _Phrases = ()
    regex: re.Pattern[str] | None = None
    with_: _Phrases = Field((), alias="with")
    and_with: _Phrases = ()
    without: _Phrases = ()
    at_least: int = Field(1, ge=1)
    in_warnings: bool = False
    needs_failure: bool = False
    recoverable: bool = False
    waiting: bool = False
    level: Level | None = None

    def regex_fits(self, text: str) -> bool:
        if self.regex and "/" not in self.regex.pattern:
            text = without_names(text.encode()).decode(errors="replace")
        return self.regex is None or bool(self.regex.search(text))

    def is_in(self, text: str) -> bool:
        """Going by the line alone, so without the conditions that concern the whole log."""
        is_meant = phrases.occurs(self.any, text) and not phrases.occurs(self.unless, text)
        return is_meant and self.regex_fits(text)

    def allows(self, mentions: set[str]) -> bool:
        """Whether the conditions hold in a log that has these of their phrases."""
        wanted = (texts for texts in (self.with_, self.and_with) if texts)
        return all(map(mentions.intersection, wanted)) and mentions.isdisjoint(self.without)


_Signs = Annotated[
    tuple[Annotated[Sign, BeforeValidator(_as_sign)], ...], BeforeValidator(_as_list)
]


class Rule(_Model):
    """One kind of failure."""

    id: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")
    level: Level = "cause"
    match: _Signs = Field(min_length=1)
    explains: Annotated[tuple[str, ...], BeforeValidator(_as_list)] = ()
    follows_errors: bool = False
    """It is also what a run ends in when an earlier error has taken one of its ranks."""
    outcome: Literal["failed", "hung", "cut off"] = "failed"
    explanation: _Prose
    fix: _Prose

    @field_validator("id")
    @classmethod
    def _not_reserved(cls, value: str) -> str:
        if value == UNKNOWN:
            raise ValueError(f"{UNKNOWN!r} is kept for errors that no rule explains")
        return value

    def level_of(self, sign: Sign) -> Level:
        return sign.level or self.level

    def forgives(self, sign: Sign) -> bool:
        """Whether a run may print this sign and still succeed."""
        return sign.needs_failure or sign.recoverable or self.level_of(sign) in ("broad", "symptom")


class RuleSet(_Model):
    """What one rules file says, or all of them together."""

    rules: tuple[Rule, ...] = ()
    harmless: _Phrases = ()
    """Lines that look alarming and are not."""
    shutdown: _Phrases = ()
    """Errors that a clean shutdown prints too."""
    wrappers: _Phrases = ()
    """Errors that only report another program's failure, whose own words are above them."""
    errors: _Signs = ()
    """Lines that are errors, whatever their cause. Programs often outlive `recoverable` ones."""
    endings: _Signs = ()
    """Lines that say that the run failed, but not why."""
    successes: _Signs = ()
    """Lines that say that the run succeeded."""
    milestones: _Signs = ()
    """Lines that say that a part of it did."""
    installs: _Signs = ()
    """Lines that say that the build is done: every failure above was an earlier attempt's."""
    progress: _Signs = ()
    """Lines of ordinary work. Below an error, they show that the run carried on."""


class _RulesFile(RuleSet):
    version: Literal[1] = Field(alias="schema")
    guesses: object = None
    """Files for commit 6fd9fa2 may have these. Nothing is guessed any more."""


def _error(path: Path, location: Sequence[str | int], problem: str, fix: str) -> InputError:
    start = Origin(str(path), path.parent, line=1)
    document = parse(decode(path.read_bytes()), start, [])
    return InputError(f"{origin_of(document, location, start)}: {problem}", fix=fix)


def is_shipped(rule: Rule) -> bool:
    return any(rule is other for file, _ in _shipped() for other in file.rules)


def load_rules(extra: Sequence[Path] = ()) -> RuleSet:
    """The shipped rules, then each extra file's. A later rule replaces one with its id."""
    loaded = [*_shipped(), *map(_load, extra)]
    by_id = {rule.id: rule for file, _ in loaded for rule in file.rules}
    for file, path in loaded:
        for index, rule in enumerate(file.rules):
            for name in sorted(set(rule.explains) - {*by_id, UNKNOWN}):
                fix = did_you_mean(name, by_id) or "Name another rule's id."
                raise _error(path, ("rules", index, "explains"), f"no rule is {name!r}", fix)
    lists = {
        key: tuple(entry for file, _ in loaded for entry in getattr(file, key))
        for key in RuleSet.model_fields
    }
    return RuleSet().model_copy(update=lists | {"rules": tuple(by_id.values())})


@cache
def _shipped() -> tuple[tuple[_RulesFile, Path], ...]:
    return tuple(map(_load, sorted(_SHIPPED.glob("*.yaml"))))


def _load(path: Path) -> tuple[_RulesFile, Path]:
    document = _read_yaml(path)
    if not isinstance(document, dict):
        raise _error(path, (), "expected a mapping with `schema: 1` and `rules:`", _SEE_FORMAT)
    try:
        file = _RulesFile.model_validate(document)
    except ValidationError as error:
        raise _explain(error, path) from error
    ids = [rule.id for rule in file.rules]
    for index, name in enumerate(ids):
        if name in ids[:index]:
            fix = "Rename one, or list both messages under one rule's `match`."
            raise _error(path, ("rules", index), f"a second rule has the id {name!r}", fix)
    return file, path


def _read_yaml(path: Path) -> object:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(
            f"cannot read the rules file {path}: {error.strerror}",
            fix="Check the path given to --rules, or under `rules:` in the manifest.",
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {problem}",
            fix="Put quotes around phrases that have a colon, or start with *, { or [.",
        ) from error


def _explain(error: ValidationError, path: Path) -> InputError:
    # Another schema accounts for every other problem, and a misspelt key for a missing one.
    first = min(
        error.errors(), key=lambda e: (e["loc"] != ("schema",), e["type"] != "extra_forbidden")
    )
    location = first["loc"]
    key = next((step for step in reversed(location) if isinstance(step, str)), "")
    if location == ("schema",):
        fix = "Start the file with `schema: 1`. A later schema needs a newer buildkit."
        return _error(path, location, "this version reads rules of `schema: 1` only", fix)
    if first["type"] == "extra_forbidden":
        in_rule = location[0] == "rules" and len(location) == 3
        model = _RulesFile if len(location) == 1 else Rule if in_rule else Sign
        known = [field.alias or name for name, field in model.model_fields.items()]
        fix = did_you_mean(key, known) or f"The keys here are {', '.join(known)}."
        return _error(path, location, f"unknown key {key!r}", fix)
    if first["type"] == "missing":
        return _error(path, location, f"{key!r} is missing", f"Add `{key}:`. {_SEE_FORMAT}")
    problem = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
    return _error(path, location, f"{key}: {problem}", _SEE_FORMAT)
