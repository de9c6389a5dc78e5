"""Tab completion of tasks, flags, and the values that are known without doing any work."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from invoke.parser.context import ParserContext

from buildkit.errors import InputError

# Each script asks the command that was typed, so ./invoke completes too. A bare `invoke` may be
# another project's, and is left alone. With no candidates, the shell completes file names.
_BASH = """\
_buildkit() {
    local IFS=$'\\n'
    COMPREPLY=($("$1" --complete -- "${COMP_WORDS[@]:0:COMP_CWORD+1}" 2>/dev/null))
}
complete -o default -F _buildkit buildkit ./invoke
"""
_SCRIPTS = {
    "bash": _BASH,
    "zsh": """\
_buildkit() {
    local -a words
    read -cA words
    reply=(${(f)"$($words[1] --complete -- $words[1,-2] "$1" 2>/dev/null)"})
}
compctl -K _buildkit + -f buildkit ./invoke
""",
    "fish": """\
function __buildkit
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    $words[1] --complete -- $words "$last" 2>/dev/null
end
complete --command buildkit --arguments '(__buildkit)'
""",
}


def completion_script(shell: str) -> str:
    if shell not in _SCRIPTS:
        raise InputError(f"There is no completion for `{shell}`. Use {', '.join(_SCRIPTS)}.")
    if shell == "fish" and (started := os.environ.get("BUILDKIT_COMMAND")):  # It has no ./invoke.
        path = re.sub(r"[\\']", r"\\\g<0>", str(Path(started).absolute()))
        return f"{_SCRIPTS[shell]}complete --path '{path}' --arguments '(__buildkit)'\n"
    return _SCRIPTS[shell]


def candidates(words: Sequence[str], tasks: Mapping[str, ParserContext]) -> list[str]:
    """`words` is the command line up to the cursor. Its last word, maybe empty, is completed."""
    *before, last = words[1:] or [""]
    task = next((tasks[word] for word in before if word in tasks), None)
    flag, lead = before[-1] if before else "", ""
    if last == "=":  # bash makes a word of it, and replaces only what follows.
        last = ""
    elif flag == "=":
        flag = before[-2] if len(before) > 1 else ""
    elif last.startswith("--") and "=" in last:
        flag, _, last = last.partition("=")
        lead = f"{flag}="
    if not task:
        choices = [*tasks, "--help", "--version"] if last.startswith("-") else list(tasks)
    elif "--" in before:
        choices = []
    elif flag in task.flags and task.flags[flag].takes_value:
        choices = _values(flag)
    elif lead or "=" in words[-2:]:
        choices = []
    else:
        choices = [*task.flags, "--help"]
    return sorted(lead + choice for choice in choices if choice.startswith(last))


def _values(flag: str) -> list[str]:
    """Each flag imports only what it needs, because the user is waiting for the answer."""
    if flag in ("--site", "--extends"):
        from buildkit.site.search import known_sites, site_folders

        return list(known_sites(site_folders(os.environ)))
    if flag == "--set":
        from buildkit.site.validation import walk_keys

        return [key for key, _ in walk_keys() if "NAME" not in key]
    if flag == "--skip":
        from buildkit.checks.doctor import CHECKS

        return [check.name for check in CHECKS]
    if flag == "--until":
        from buildkit.pipeline.steps import STEP_NAMES

        return STEP_NAMES
    if flag == "--strategy":
        from buildkit.pipeline.strategies import STRATEGIES

        return list(STRATEGIES)
    return []
