"""`$NAME`, `${NAME}` and `${NAME:-default}` in manifest values. A doubled `$` is a literal one."""

import re
from collections.abc import Mapping

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
#: A variable that was left as written because it is not set.
UNEXPANDED = re.compile(rf"\$\{{({NAME})\}}")

#: A variable without braces. It does not match text that only looks like one: the loader's $ORIGIN,
#: CMake's $ENV{NAME}, an escaped \$NAME, or a password such as pa$word.
BARE = re.compile(
    r"(?<![\\$])(?!\$+(?:ORIGIN|LIB|PLATFORM)\b)"
    rf"(?:(?<![A-Za-z0-9])|(?=\$+(?:[A-Z_][A-Z0-9_]+\b|{NAME}/)))"
    rf"(?P<dollars>\$+)(?P<bare>{NAME})(?![A-Za-z0-9_{{])",
    re.ASCII,
)
_TOKEN = re.compile(rf"\$\$\{{|\$\{{(?:({NAME})(\}}|:-))?|\}}|{BARE.pattern}", re.ASCII)


def escape(text: str) -> str:
    """The spelling that `expand` turns back into `text`."""
    return BARE.sub(r"$\g<0>", text).replace("${", "$${")


def expand(text: str, variables: Mapping[str, str]) -> tuple[str, list[str]]:
    """Returns the text, and the names that were unset or empty and so stay as `${NAME}`."""
    value, unset, _ = _expand(text, 0, variables, in_default=False)
    return value, unset


def _expand(
    text: str, position: int, variables: Mapping[str, str], *, in_default: bool
) -> tuple[str, list[str], int]:
    value = ""
    unset: list[str] = []
    while token := _TOKEN.search(text, position):
        value += text[position : token.start()]
        position = token.end()
        name, closer = token[1] or token["bare"], token[2]
        if token[0] == "}" and in_default:
            return value, unset, position
        if token[0] == "}" or token[0].startswith("$$"):
            value += token[0].removeprefix("$")
        elif not name:
            raise ValueError("write a variable as ${NAME} or ${NAME:-default}, or $${ for ${")
        else:
            default, missing = f"${{{name}}}", [name]
            if closer == ":-":
                default, missing, position = _expand(text, position, variables, in_default=True)
            value += variables.get(name) or default
            unset += [] if variables.get(name) else missing
    if in_default:
        raise ValueError("${NAME:-default} lacks its closing }")
    return value + text[position:], unset, len(text)
