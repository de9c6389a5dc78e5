"""The script that cron starts. It holds the variables, so that the crontab holds no secret."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from buildkit import shipped
from buildkit.files import umask_command
from buildkit.machine.environment import Environment, is_pass_through
from buildkit.nightly.delivery import WEBHOOK_VARIABLE
from buildkit.schedulers.allocation import current_allocation, outside_allocation
from buildkit.site.document import Value
from buildkit.site.manifest import Manifest
from buildkit.site.variables import NAME

HEADER = "#!/bin/sh\n# format: buildkit-nightly-starter, version: 1\n"

#: The variables that buildkit reads. Its Python may come from a module and need its libraries.
_OWN = re.compile(
    rf"BUILDKIT_(HOME|SITES|PYTHON)|{WEBHOOK_VARIABLE}|XDG_DATA_HOME|MODULESHOME|LD_LIBRARY_PATH"
    r"|LOADEDMODULES"
)
#: These are valid only during the present login.
_LOGIN_ONLY = ("SSH_AUTH_SOCK", "KRB5CCNAME", "XDG_RUNTIME_DIR", "GIT_ASKPASS")


def saved_variables(manifests: Sequence[Manifest], environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of this shell that a night needs."""
    named = {name for manifest in manifests for name in _names_in(manifest.document)}
    saved = {
        name: value
        for name, value in outside_allocation(environ).items()
        if name in named
        or _OWN.fullmatch(name)
        or (is_pass_through(name) and name not in _LOGIN_ONLY)
    }
    if home := saved.get("BUILDKIT_HOME"):
        saved["BUILDKIT_HOME"] = str(Path(home).expanduser().absolute())
    if current_allocation(environ):
        saved.pop("TMPDIR", None)
    return {
        **{name: value for name, value in saved.items() if re.fullmatch(NAME, name)},
        "PATH": Environment(environ).search_path,
    }


def _names_in(value: Value) -> Iterator[str]:
    if isinstance(value, str):
        yield from re.findall(rf"\$\{{?({NAME})", value)
    elif value:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _names_in(inner)


def own_program(environ: Mapping[str, str]) -> list[str]:
    """The words that start this tool from anywhere."""
    started = Path(environ.get("BUILDKIT_COMMAND") or sys.argv[0])
    if "BUILDKIT_COMMAND" in environ or not shipped.CHECKOUT or started.name == "buildkit":
        return [str(started.parent.resolve() / started.name)]
    return [sys.executable, "-I", str(shipped.CHECKOUT / "tasks.py")]


def cron_script(command: Sequence[str], variables: Mapping[str, str], log: Path | None) -> str:
    """`log` takes the output where nothing would mail it."""
    killed = "buildkit nightly was killed on $(uname -n). The next night resumes the build."
    lines = [
        "# Written by `buildkit nightly --install-cron`. Run that again to change it.",
        umask_command(),
        *([f"exec >>{shlex.quote(str(log))} 2>&1"] if log else []),
        *(f"export {name}={shlex.quote(value)}" for name, value in sorted(variables.items())),
        f"cd {shlex.quote(str(Path.cwd()))} 2>/dev/null",
        shlex.join(command),
        "status=$?",
        f'[ $status != 137 ] || echo "{killed}"',
        "exit $status",
    ]
    return HEADER + "\n".join(lines) + "\n"
