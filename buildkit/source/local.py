"""A local checkout, copied with its uncommitted edits and never changed."""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from buildkit.errors import SourceError
from buildkit.files import list_files
from buildkit.lock.lockfile import SourcePin
from buildkit.source.access import Access
from buildkit.source.snapshots import Snapshots, content_digest

if TYPE_CHECKING:
    from git import Repo

_NEVER_INSTALLED = re.compile(r"(docs|test|benchmarks)/.*|.*\.md")
#: A new file outside these folders, such as a job script, does not count as an edit of PyTorch.
_CODE_FOLDERS = ("torch/", "torchgen/", "functorch/", "aten/", "c10/", "caffe2/")


def pin_local(root: Path, only: Sequence[str], access: Access) -> SourcePin:
    if not root.is_dir():
        raise SourceError(f"{root} is not a folder.", fix="Point source.path at a checkout.")
    commit, dirty, names = None, False, list(only)
    if (root / ".git").exists():
        commit, dirty, names = _ask_git(root, names, access)
    elif not only:
        names = [name for name in list_files(root) if not name.startswith("build/")]
    if (workspace := access.cache.parent.resolve()).is_relative_to(root.resolve()):
        raise SourceError(
            f"The workspace {workspace} lies inside the source {root}.",
            fix="Set `workspace` to a folder outside the checkout.",
        )
    names = [name for name in names if (root / name).is_symlink() or (root / name).is_file()]

    @functools.cache
    def allowed_mode(inner: Path) -> int:
        """A file gives no permission to those who cannot enter its folder."""
        mode = (root / inner).stat().st_mode
        own = 0o700 | (0o070 if mode & 0o010 else 0) | (0o007 if mode & 0o001 else 0)
        return own & allowed_mode(inner.parent) if inner.parts else own

    def copy(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(root / name, folder / name, follow_symlinks=False)
            if not (folder / name).is_symlink():
                mode = (root / name).stat().st_mode & allowed_mode(Path(name).parent)
                (folder / name).chmod(mode)

    snapshots = Snapshots(access.cache)
    digest = content_digest(root, names)
    digest = digest if snapshots.holds(digest) else snapshots.add(copy)
    return SourcePin(kind="path", location=str(root), commit=commit, dirty=dirty, snapshot=digest)


def refuse_unbuilt_edits(root: Path, built: Sequence[str], access: Access) -> None:
    """Refuses edits outside the files `built`, which the backend strategy would drop."""
    if not (root / ".git").exists():
        return
    git = access.runner.with_cwd(root).with_env({"GIT_OPTIONAL_LOCKS": "0"})
    options = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    listing = git.capture(
        ["git", "status", *options, "--ignore-submodules=none"], timeout=1800
    ).stdout
    changes = [(entry[:2], entry[3:]) for entry in listing.split("\0") if entry]
    dropped = [
        name
        for state, name in changes
        if name not in built
        and not _NEVER_INSTALLED.fullmatch(name)
        and (state != "??" or name.startswith(_CODE_FOLDERS))
    ]
    if dropped:
        more = f" and {len(dropped) - 3} more" if len(dropped) > 3 else ""
        raise SourceError(
            f"{root} has edits in {', '.join(dropped[:3])}{more}, which the backend strategy does "
            "not build: those files come from the stock torch wheel.",
            fix="Use --strategy full, or set the edits aside with `git stash --include-untracked`.",
        )


def _ask_git(root: Path, only: list[str], access: Access) -> tuple[str | None, bool, list[str]]:
    # GitPython looks for git as it is imported, and a module may only now have provided it.
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
    import git

    try:
        git.refresh(shutil.which("git", path=access.runner.env["PATH"]) or "git")
        with git.Repo(root) as repo:
            # `repo.head` reads the files of .git itself, and knows no reftable.
            commit = repo.git.rev_parse("--quiet", "--verify", "HEAD", with_exceptions=False)
            # PyTorch's .gitmodules hides edits in submodules, and git settings may hide new files.
            shown = [] if only else ["--ignore-submodules=none", "--untracked-files=normal"]
            # Without this, `git status` rewrites the checkout's index.
            changes = repo.git.status("--porcelain", *shown, env={"GIT_OPTIONAL_LOCKS": "0"})
            return commit or None, bool(changes), only or list(_checkout_files(repo, root))
    except (git.GitError, ValueError) as error:
        raise SourceError(
            f"git cannot read {root}: {error}", fix="Check that `git status` works there."
        ) from error


def _checkout_files(repo: Repo, root: Path) -> Iterator[str]:
    """Tracked files and new ones that are not ignored, through all submodules."""
    listing = repo.git.ls_files("-z", "--cached", "--others", "--exclude-standard")
    for name in dict.fromkeys(filter(None, listing.split("\0"))):
        path = root / name
        if path.is_symlink() or not path.is_dir():
            yield name
        elif (path / ".git").exists():
            with type(repo)(path) as nested:
                yield from (str(Path(name, inner)) for inner in _checkout_files(nested, path))
        elif inside := list_files(path):
            yield from (str(Path(name, inner)) for inner in inside)
        else:
            raise SourceError(
                f"The submodule {path} is empty.",
                fix="Run `git submodule update --init --recursive` in the checkout.",
            )
