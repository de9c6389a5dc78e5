"""The manifest reference, written from the model so that the two cannot drift apart."""

from __future__ import annotations

import typing

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from buildkit.site.validation import walk_keys

_HEADER = """\
# Manifest keys

Generated from `buildkit/site/model.py` by `./invoke docs`.
[Writing a site](sites.md) has the rules, and [site.schema.json](site.schema.json) is for editors.

| Key | Default | Meaning |
|---|---|---|
"""
#: Sections whose keys are those of another.
_REPEATS = (
    "cudnn.",
    "nvshmem.",
    "scheduler.compile.",
    "scheduler.prove.",
    "scheduler.run.",
    "extras.NAME.source.",
)


def manifest_reference() -> str:
    rows = (
        f"| `{key}` | {_default(field)} | {' '.join(meaning.split())}{_choices(field)} |\n"
        for key, field in walk_keys()
        if (meaning := field.description) and not key.startswith(_REPEATS)
    )
    return _HEADER + "".join(rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return (
        f"`{field.default}`" if field.default and not isinstance(field.default, BaseModel) else ""
    )


def _choices(field: FieldInfo) -> str:
    def literals(annotation: object) -> list[str]:
        arguments = typing.get_args(annotation)
        if typing.get_origin(annotation) is typing.Literal:
            return list(arguments)
        return [choice for argument in arguments for choice in literals(argument)]

    choices = literals(field.annotation)
    return f" One of {', '.join(f'`{c}`' for c in choices)}." if len(choices) > 1 else ""
