"""Writes the manifest's reference and JSON Schema from the model, so that they cannot drift apart.

Usage: python -m tools.generate_manifest_docs FOLDER
"""

from __future__ import annotations

import json
import sys
import typing
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from buildkit.site.section import Section

# It must be set before the model is imported. buildkit leaves it off, as it slows every start.
Section.model_config["use_attribute_docstrings"] = True

from buildkit.site.model import Site  # noqa: E402
from buildkit.site.validation import walk_keys  # noqa: E402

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
#: Every value is read as text, whatever type YAML would give it.
_SCALAR = ["string", "number", "boolean"]
_VARIABLE = {"type": "string", "pattern": r"\$\{"}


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


def manifest_schema() -> str:
    model = Site.model_json_schema()
    sections = {name: _as_written(section) for name, section in model.pop("$defs").items()}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A buildkit site",
        **_as_written(model),
        "$defs": sections,
    }
    extras = schema["properties"]["extras"]  # Also a name, or a list of names and mappings.
    mapping = {key: extras.pop(key) for key in ("type", "additionalProperties")}
    either = [mapping, {"type": "string"}]
    extras["anyOf"] = [*either, {"type": "array", "items": {"anyOf": either}}]
    return json.dumps(schema, indent=1) + "\n"


def _as_written(schema: dict[str, Any]) -> dict[str, Any]:
    """No key is required, since `extends` may supply it, and an empty value removes one."""
    written: dict[str, Any] = {}
    if meaning := schema.get("description"):
        written["description"] = " ".join(meaning.split())
    if "$ref" in schema:
        return written | {"$ref": schema["$ref"]}
    if "anyOf" in schema:
        options = [_as_written(option) for option in schema["anyOf"] if option != {"type": "null"}]
        return written | (options[0] if len(options) == 1 else {"anyOf": options})
    if "enum" in schema:
        return written | {"anyOf": [{"enum": [*schema["enum"], None]}, _VARIABLE]}
    if schema.get("type") == "array":
        item = _as_written(schema["items"])
        return written | {"anyOf": [item, {"type": "array", "items": item}]}
    if schema.get("type") != "object":
        return written | {"type": [*_SCALAR, "null"]}
    others = schema["additionalProperties"]
    keys = {name: _as_written(value) for name, value in schema.get("properties", {}).items()}
    return written | {
        "type": ["object", "null"],
        **({"properties": keys} if keys else {}),
        "additionalProperties": others and _as_written(others),
    }


if __name__ == "__main__":
    Path(sys.argv[1], "manifest-keys.md").write_text(manifest_reference())
    Path(sys.argv[1], "site.schema.json").write_text(manifest_schema())
