"""The Python and the compilers: finding them, and identifying their versions."""

import json
import re
import sys
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.files import digest_of, file_digest
from buildkit.formats import Frozen
from buildkit.machine.environment import Environment

_OLDEST_PYTHON = (3, 10)
_DESCRIBE_PYTHON = """
import json, platform, sys, sysconfig
print(json.dumps({
    "executable": sys.executable,
    "version": platform.python_version(),
    "abi": sysconfig.get_config_var("SOABI"),
    "include": sysconfig.get_config_var("INCLUDEPY"),
}))
"""


class Python(Frozen):
    #: As the manifest names it, which may be inside a virtual environment.
    executable: str
    #: The interpreter itself, from which new virtual environments are made.
    base: str
    version: str
    abi: str
    include: str


class Compiler(Frozen):
    path: str
    version: str
    digest: str


def find_python(name: str | None, environment: Environment) -> Python:
    if name:
        return _describe_python(environment.require(name, "python"), environment)
    try:
        return _describe_python(environment.require("python3", "python"), environment)
    except PreflightError:
        return _describe_python(str(Path(sys.executable).resolve()), environment)


def _describe_python(path: str, environment: Environment) -> Python:
    fix = "Set `python` to a working Python of 3.10 or later, or add its module to `modules`."
    done = environment.runner().capture([path, "-I", "-c", _DESCRIBE_PYTHON], check=False)
    try:
        facts = json.loads(done.stdout)
    except ValueError:
        raise PreflightError(f"{path} does not run as Python 3: {done.output}", fix=fix) from None
    if tuple(map(int, facts["version"].split(".")[:2])) < _OLDEST_PYTHON:
        raise PreflightError(f"{path} is Python {facts['version']}, which is too old.", fix=fix)
    return Python(**facts, base=str(Path(facts["executable"]).resolve()))


def find_compiler(name: str, key: str, environment: Environment) -> Compiler:
    path = environment.require(name, key)
    if Path(path).resolve().name == "ccache":
        # A link in ccache's masquerade folder; the compiler is further along the path.
        folders = environment.search_path.split(":")
        candidates = (Path(folder, Path(path).name) for folder in folders)
        real = (p for p in candidates if p.is_file() and p.resolve().name != "ccache")
        path = environment.stable_path(str(next(real, path)))
    return describe_compiler(path, key, environment)


def describe_compiler(path: str, key: str, environment: Environment) -> Compiler:
    done = environment.runner().capture([path, "--version"], check=False)
    lines = [line for line in done.stdout.splitlines() if re.search(r"\d\.\d", line)]
    if not done.ok or not lines:
        raise PreflightError(
            f"`{path} --version` {done.ending}: {done.output[-300:]}",
            fix=f"Set {key} to a working compiler.",
        )
    return Compiler(
        path=path, version=lines[0].strip(), digest=digest_of([file_digest(Path(path)), lines])
    )
