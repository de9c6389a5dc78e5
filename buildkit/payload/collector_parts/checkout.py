"""Asking git how a checkout differs from its remote."""

import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Dict, List, Optional, Tuple
from urllib.parse import unquote

from .collection import Collection

MAX_SOURCE_FILES = 10000
CREDENTIALS_FILE = re.compile(
    r"(^|/)(\.env(rc|\..*)?|\.(netrc|pypirc|npmrc|pgpass|git-credentials)|\.(ssh|aws|kube|docker)/.*"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(pem|key|env)"
    r"|([^/]*[._-]|)(token|secrets?|passwords?|credentials)(\.(txt|json|ya?ml))?)$"
)


def is_shared_remote(url: str) -> bool:
    """Whether other users can clone it. A local repository must exist and be open to them."""
    path = Path(unquote(url[len("file://") :]) if url.startswith("file://") else url)
    if not path.is_absolute():
        return True
    try:
        return all(folder.stat().st_mode & 0o001 for folder in [path, *path.resolve().parents])
    except OSError:
        return False


class GitCheckout:
    """Queries a checkout without changing it. `tree` holds its files, or a copy of them."""

    def __init__(self, collection: Collection, path: Path, tree: Path, scratch: str) -> None:
        self._collection, self.path, self.tree, self._scratch = collection, path, tree, scratch
        self._variables: Dict[str, str] = {}
        folder = path / self.git("rev-parse", "--git-dir").strip()
        index = Path(tempfile.mkdtemp(dir=scratch), "index")  # `git diff` rewrites it.
        if (folder / "index").exists():
            shutil.copy2(str(folder / "index"), str(index))
        self._variables.update(
            GIT_DIR=str(folder), GIT_WORK_TREE=str(tree), GIT_INDEX_FILE=str(index)
        )

    def git(self, *arguments: str) -> str:
        folder = self.tree if self._variables else self.path
        result = self._collection.capture(["git", *arguments], folder, **self._variables)
        if result.status != 0:
            raise ValueError(f"git cannot read {self.path}: {result.stderr.strip()[:300]}")
        return result.stdout

    def best_remote(self) -> Tuple[Optional[str], Optional[str]]:
        """The URL of the remote that has most of this history, and its newest commit of it."""
        choices = []
        for name in self.git("remote").split():
            url = self.git("ls-remote", "--get-url", name).strip()
            url = url if ":" in url else os.path.normpath(str(self.path / url))
            # A clone of one tag has no remote branch.
            has_branches = self.git("for-each-ref", "--count=1", "refs/remotes/" + name)
            known = "--remotes=" + name if has_branches else "--tags"
            commits = self.git("rev-list", "--boundary", "HEAD", "--not", known).split()
            bases = [c[1:] for c in commits if c[0] == "-"] if commits else ["HEAD"]
            if bases:
                choices.append(
                    (not is_shared_remote(url), len(commits), name != "origin", url, bases[0])
                )
        if not choices:
            return None, None
        url, base = min(choices)[-2:]
        return url, self.git("rev-parse", base).strip()

    def compare(self, base: str, prefix: str, found: Dict[str, List[str]]) -> None:
        """Adds to `found` the differences from commit `base`, including those in submodules."""
        diff = ["diff", "--no-ext-diff", "--no-color", "--no-renames", "--ignore-submodules=all"]
        tracked = self._names(*diff, "--name-only", "-z", base, "--")
        new = self._names("ls-files", "-z", "--others", "--exclude-standard")
        staged = self._names("ls-files", "-z", "--stage")
        files = [entry.partition("\t")[2] for entry in staged]
        entries = [entry.split(None, 3) for entry in self._names("ls-tree", "-rz", base)]
        pinned = {entry[3]: entry[2] for entry in entries if entry[1] == "commit"}
        new += [n for e, n in zip(staged, files) if e.startswith("160000") and n not in pinned]
        found["all"] += [prefix + name for name in files + new if name not in pinned]
        found["changed"] += [prefix + name for name in tracked + new]
        if tracked:
            hidden = [":(exclude,literal)" + n for n in tracked if CREDENTIALS_FILE.search(n)]
            sides = ["--src-prefix=a/" + prefix, "--dst-prefix=b/" + prefix]
            found["diff"].append(self.git(*diff, *sides, base, "--", ".", *hidden))
        for name, commit in pinned.items():
            if not files_below(self.tree / name, limit=1):
                found["empty"].append(prefix + name)
                continue
            try:
                if not (self.path / name / ".git").exists():
                    raise ValueError("it is not a git checkout")
                inner = GitCheckout(
                    self._collection, self.path / name, self.tree / name, self._scratch
                )
                inner.compare(commit, prefix + name + "/", found)
            except ValueError as error:
                found["all"].append(prefix + name)
                self._collection.note(f"Edits in {prefix + name} are unknown: {error}.")

    def _names(self, *arguments: str) -> List[str]:
        return [name.rstrip("/") for name in self.git(*arguments).split("\0") if name]


def files_below(root: Path, limit: int = MAX_SOURCE_FILES + 1) -> List[str]:
    names: List[str] = []
    for folder, folders, files in os.walk(str(root)):
        skipped = (".git", "__pycache__", "build" if folder == str(root) else "")
        folders[:] = sorted(name for name in folders if name not in skipped)
        links = [name for name in folders if Path(folder, name).is_symlink()]
        paths = [Path(folder, name) for name in sorted(files) + links if name != ".git"]
        names += [str(path.relative_to(root)) for path in paths]
        if len(names) >= limit:
            break
    return names
