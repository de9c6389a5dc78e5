"""Where pip took packages from, to notice a file that is replaced under the same version."""

from __future__ import annotations

import re
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from buildkit.files import digest_of, list_files

_TAKEN = re.compile(r"^\S+ +(?:Processing|Downloading|Using cached) (.+?)(?: \([^()]*\))*$", re.M)
_SECONDS = 10


def read_origins(pip_log: str, folder: Path, requirements: Sequence[str]) -> list[str]:
    """The files and URLs worth watching. `folder` is where pip ran.

    Asking a server takes time, so that is done only for torch and for a requirement's own URL.
    PyPI never replaces a file, and pip gives only the name of one from there.
    """
    origins = []
    for taken in _TAKEN.findall(pip_log):
        name = urllib.parse.unquote(taken.partition("?")[0].rpartition("/")[2])
        is_named = any(name in urllib.parse.unquote(line) for line in requirements)
        if "/" not in taken or name.endswith(".metadata"):
            continue
        if "://" not in taken:
            origins.append(str((folder / taken).resolve()))
        elif name.startswith("torch-") or is_named:
            origins.append(re.sub(r"(?<=://)[^/]*@|[?#].*", "", taken))  # Either may hold a secret.
    return list(dict.fromkeys(origins))


def stamp(origin: str) -> str | None:
    """A value that changes with the file: empty if the server gives none, None if it is gone."""
    if "://" in origin:
        return _remote_stamp(origin)
    path = Path(origin)
    try:
        files = [path / name for name in list_files(path)] if path.is_dir() else [path]
        states = (file.stat() for file in files)
        return digest_of([(state.st_size, state.st_ctime_ns) for state in states])
    except OSError:
        return None


def _remote_stamp(url: str) -> str | None:
    from buildkit import web

    try:
        with web.request("HEAD", url, timeout=_SECONDS) as response:
            marks = [response.headers.get(name) for name in ("ETag", "Last-Modified")]
            return digest_of([marks, response.headers.get("Content-Length")]) if any(marks) else ""
    except web.StatusError as error:
        return None if error.status in (404, 410) or error.status >= 500 else ""
    except web.ERRORS:
        return None
