"""Collecting the source files that support staff cannot get from a remote."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, Iterable, List, Optional, Tuple

from ..redactor import Redactor
from ..secret_patterns import REMOVED
from ..text import MAX_FILE_BYTES, first_lines, to_text
from .checkout import CREDENTIALS_FILE, MAX_SOURCE_FILES, GitCheckout, files_below, is_shared_remote
from .collection import Collection

_MAX_SOURCE_BYTES = 16 << 20
_PROSE_FILE = re.compile(
    r"\.(sh|bash|sbatch|slurm|pbs|ya?ml|json|toml|ini|cfg|conf|md|log|out|err)$"
)


def _files_of(tree: Path, names: Iterable[str]) -> List[str]:
    """Replaces each folder by the files in it, and drops duplicates."""
    found: Dict[str, None] = {}
    for name in names:
        is_folder = (tree / name).is_dir() and not (tree / name).is_symlink()
        below = [name + "/" + file for file in files_below(tree / name)] if is_folder else [name]
        found.update(dict.fromkeys(below))
    return list(found)


def add_source(
    collection: Collection,
    path: Path,
    tree: Optional[Path] = None,
    origin: Optional[Tuple[str, str]] = None,
) -> None:
    """Adds the edits in the checkout `path`, or all of it if staff cannot clone it.

    `tree` is a copy of the files as they were built. `origin` is a remote's URL and a commit.
    """
    tree = tree or path
    source: Dict[str, Any] = {"path": str(path)}
    found: Dict[str, List[str]] = {"all": [], "changed": [], "diff": [], "empty": []}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if (path / ".git").exists():
                _describe_checkout(
                    GitCheckout(collection, path, tree, scratch), origin, source, found
                )
                status = [["status", "--short", "--branch"], ["submodule", "status", "--recursive"]]
                commands = [["git", "--no-optional-locks", "-C", str(path), *s] for s in status]
                commands.append(["ls", "-l", "--full-time", str(path / "build")])
                about = "the state of the checkout, its submodules and its build folder"
                collection.report("source/status.txt", about, *commands)
    except ValueError as error:
        collection.note(f"{error}.")
        source = {"path": str(path)}
    if found["diff"]:
        patch = first_lines("".join(found["diff"]), MAX_FILE_BYTES)
        collection.add("source/changes.diff", patch, "edits to the source", kind="quoted")
    changed = _files_of(tree, found["changed"])
    source["changed"] = [name for name in changed if os.path.lexists(str(tree / name))]
    source["deleted"] = sorted(set(changed) - set(source["changed"]))
    source["empty_submodules"] = found["empty"]
    names = source["changed"]
    if not (source.get("url") and is_shared_remote(source["url"])):
        every = _files_of(tree, found["all"]) if source.get("head") else files_below(tree)
        every = [name for name in every if os.path.lexists(str(tree / name))]
        sizes = ((tree / name).lstat().st_size for name in every)
        source["whole"] = len(every) <= MAX_SOURCE_FILES and (
            sum(size for size in sizes if size <= MAX_FILE_BYTES) <= _MAX_SOURCE_BYTES
        )
        if source["whole"]:
            names = every
        else:
            collection.note(f"Staff cannot clone {path}, and it is too large to include whole.")
    _add_source_files(collection, tree, names, source)
    collection.index["source"] = source


def _describe_checkout(
    checkout: GitCheckout,
    origin: Optional[Tuple[str, str]],
    source: Dict[str, Any],
    found: Dict[str, List[str]],
) -> None:
    head = checkout.git("rev-parse", "HEAD").strip()
    branch = checkout.git("rev-parse", "--abbrev-ref", "HEAD").strip()
    url, commit = origin or checkout.best_remote()
    checkout.compare(commit or head, "", found)
    url = url and Redactor().text(url).replace(f"://{REMOVED}@", "://")
    source.update(url=url, commit=commit, head=head, branch=None if branch == "HEAD" else branch)


def _add_source_files(
    collection: Collection, tree: Path, names: List[str], source: Dict[str, Any]
) -> None:
    source.update(links={}, left_out=[])
    room = _MAX_SOURCE_BYTES
    for number, name in enumerate(names):
        path = tree / name
        if path.is_symlink():
            source["links"][name] = os.readlink(str(path))  # noqa: PTH115 (new in Python 3.9)
            continue
        data = b"\0"
        with contextlib.suppress(OSError):
            fits = number < MAX_SOURCE_FILES and path.stat().st_size <= min(room, MAX_FILE_BYTES)
            if fits and path.is_file() and not CREDENTIALS_FILE.search(name):
                data = path.read_bytes()
        if b"\0" in data:  # A secret in a binary file would go unseen.
            source["left_out"].append(name)
            continue
        room -= len(data)
        kind = "quoted" if _PROSE_FILE.search(name) else "code"
        is_program = bool(path.stat().st_mode & 0o100)
        collection.add("source/files/" + name, to_text(data), kind=kind, is_program=is_program)
