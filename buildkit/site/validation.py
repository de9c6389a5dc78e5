"""Validates a manifest, and turns pydantic's errors into advice for its author."""

import difflib
import re
import typing
from collections.abc import Iterator

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from buildkit.site.document import Document, ManifestError, Origin, Problem, Text, Value, origin_of
from buildkit.site.model import Site

_NO_SOURCE = 'is missing; add source: {git: "https://github.com/OSU-Nowlab/pytorch", ref: hidl-2.0}'
_EXAMPLES = {
    "mpi": "mpi: {home: /path/to/mpi}, or mpi: {} for the one on PATH",
    "scheduler.kind": "kind: slurm or kind: pbs",
}
#: What Slurm, PBS, LSF, Grid Engine, Cobalt and Flux call our keys, without - and _.
_SCHEDULER_WORDS = {
    word: key
    for key, words in {
        "partition": "queue queuename q p destination",
        "account": "project projectname allocation bank a",
        "qos": "qualityofservice sla",
        "time": "walltime wallclock timelimit runlimit hrt duration t w",
        "options": "constraint gres gpus gpuspertask nodes select resources reservation mem "
        "memory exclusive filesystems place cpuspertask ntasks ntaskspernode args flags",
        "kind": "type system",
        "gpu.per_node": "gpuspernode ngpus",
    }.items()
    for word in words.split()
}


def validate(document: Document, origin: Origin, earlier: list[Problem]) -> Site:
    """Raises one ManifestError with the `earlier` problems and all that the model finds."""
    no_source = [] if "source" in document else [Problem(origin, "source", _NO_SOURCE)]
    try:
        site = Site.model_validate(document)
    except ValidationError as error:
        found = [_problem(details, document, origin) for details in error.errors()]
        build = document.get(Text("build", origin))
        names_torch = isinstance(build, dict) and "torch" in build
        raise ManifestError([*earlier, *([] if names_torch else no_source), *found]) from None
    if problems := [*earlier, *(no_source if site.needs_source else [])]:
        raise ManifestError(problems)
    return site


def _problem(details: ErrorDetails, document: Document, default: Origin) -> Problem:
    path = tuple(part for part in details["loc"] if part != "[key]")
    keys = [part for part in path if isinstance(part, str)]
    return Problem(origin_of(document, path, default), ".".join(keys), _advice(details, keys))


def _advice(details: ErrorDetails, keys: list[str]) -> str:
    context = details.get("ctx", {})
    match details["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return f"is missing; add {_EXAMPLES['.'.join(keys)]}"
        case "extra_forbidden":
            return f"unknown key; {_suggest_key(keys)}"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            close = difflib.get_close_matches(str(details["input"]), choices, n=1)
            guess = f" (did you mean {close[0]}?)" if close else ""
            return f"`{details['input']}` is not valid; write one of {', '.join(choices)}{guess}"
        case "model_type":
            return f"write keys below it, from: {', '.join(_fields(_section(keys)))}"
        case "dict_type":
            return "write NAME: value lines below it"
        case "tuple_type":
            return "write a list, such as [a, b]"
        case "string_type":
            return "write a single value, in quotes if it holds `: ` or starts with { or ["
    return details["msg"]


def _suggest_key(keys: list[str]) -> str:
    siblings = list(_fields(_section(keys[:-1])))
    typed = keys[-1].lower().replace("-", "_")
    meant = _SCHEDULER_WORDS.get(typed.replace("_", ""))
    if keys[0] == "scheduler" and meant and (meant in siblings or "." in meant):
        return f"did you mean `{meant}`?"
    elsewhere = [key for key, _ in walk_keys() if key.rpartition(".")[2] == typed]
    close = difflib.get_close_matches(typed, siblings, n=1)
    if guesses := dict.fromkeys([*elsewhere[:1], *close]):
        return f"did you mean {' or '.join(f'`{guess}`' for guess in guesses)}?"
    if keys[-1].isupper():
        return "a variable belongs under `build.env` or `launch.env`"
    return f"the keys here are {', '.join(siblings)}"


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _nested(annotation: typing.Any) -> type[BaseModel] | None:
    for option in (annotation, *typing.get_args(annotation)):
        is_class = typing.get_origin(option) is None and isinstance(option, type)
        if is_class and issubclass(option, BaseModel):
            return typing.cast("type[BaseModel]", option)
    return None


def _section(keys: list[str]) -> type[BaseModel]:
    model: type[BaseModel] = Site
    for key in keys:
        if field := _fields(model).get(key):  # Else it is a name of the user's choosing.
            model = _nested(field.annotation) or model
    return model


def with_known_keys(
    document: Document, problems: list[Problem], model: type[BaseModel] = Site
) -> Document:
    """`GPU` is `gpu`, and `per-node` is `per_node`. The user's own names stay as written."""
    fields, spelt = _fields(model), dict[Text, Value]()
    for key, value in document.items():
        name = key.lower().replace("-", "_")
        if name not in fields:
            spelt[key] = value
            continue
        if earlier := next((other for other in spelt if other == name), None):
            advice = f"repeats line {earlier.origin.line}; keep one of them, or join them"
            problems.append(Problem(key.origin, key, advice))
        annotation = fields[name].annotation
        if isinstance(value, dict) and (nested := _nested(annotation)):
            if typing.get_origin(annotation) is dict:
                value = {
                    entry: with_known_keys(keys, problems, nested)
                    if isinstance(keys, dict)
                    else keys
                    for entry, keys in value.items()
                }
            else:
                value = with_known_keys(value, problems, nested)
        spelt[Text(name, key.origin)] = value
    return spelt


def walk_keys(model: type[BaseModel] = Site, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of the manifest, with its pydantic field."""
    for name, field in _fields(model).items():
        yield prefix + name, field
        nested = _nested(field.annotation)
        if nested and nested is not model:
            named = "NAME." if typing.get_origin(field.annotation) is dict else ""
            yield from walk_keys(nested, f"{prefix}{name}.{named}")
