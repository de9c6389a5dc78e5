"""What the user asks to collect, and the checks on it."""

import getpass
import os
import re
import shutil
import time
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from .bundle_format import is_bundle

SECONDS = 20


class RequestError(Exception):
    """The request cannot be carried out. The two arguments are the cause and the fix."""


class BundleRequest(NamedTuple):
    python: str = ""
    scripts: Sequence[str] = ()
    logs: Sequence[str] = ()
    source: str = ""
    job: str = ""
    note: str = ""
    output: str = ""
    seconds: float = SECONDS


def absolute_path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (links stay)


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container that does not know the user.
        return str(os.getuid())


def _is_in_closed_folder(path: Path) -> bool:
    """Such a path may well be right, so it gets a note in the bundle instead of an error."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def validated_request(request: BundleRequest, environ: Mapping[str, str]) -> BundleRequest:
    """Refuses a bad request, or returns it with absolute paths and a name for the archive."""
    named = [("script", s) for s in request.scripts] + [("log", log) for log in request.logs]
    for flag, text in [*named, ("source", request.source or "/")]:
        is_right = {"script": os.path.isfile, "log": os.path.exists, "source": os.path.isdir}[flag]
        if not (is_right(str(absolute_path(text))) or _is_in_closed_folder(absolute_path(text))):
            raise RequestError(f"--{flag}: cannot read {text}.", "Check the path.")
    if request.job and not re.fullmatch(r"\d[\w.+\[\]-]*", request.job):
        raise RequestError(f"--job {request.job} is not a job id.", "Give an id such as 4211.")
    if not request.seconds > 0:
        raise RequestError("--seconds must be more than 0.", "Give a number such as 120.")
    python = request.python
    if python:
        is_prefix = (absolute_path(python) / "bin/python").exists()
        python = str(absolute_path(python) / "bin/python") if is_prefix else python
        wanted = str(absolute_path(python)) if "/" in python else python
        python = shutil.which(wanted, path=environ.get("PATH", os.defpath)) or ""
        if not python:
            cause = f"--python: there is no program {request.python}."
            raise RequestError(cause, "Give the path that `which python` prints in your job.")
    name = "bundle-{}-{}.tar.gz".format(user_name(), time.strftime("%Y%m%d-%H%M%S"))
    output = absolute_path(request.output or name)
    output = output / name if output.is_dir() else output
    is_empty = output.is_file() and not output.stat().st_size  # As mktemp leaves it.
    if os.path.lexists(str(output)) and not (is_empty or is_bundle(output)):
        raise RequestError(f"{output} exists, and is not a bundle.", "Give --output another name.")
    if not os.access(str(output.parent), os.W_OK):
        cause = f"Cannot write to {output.parent}."
        raise RequestError(cause, "Choose another folder with --output.")
    return request._replace(python=python and str(absolute_path(python)), output=str(output))
