"""One bare mirror for each repository, shared by all trees. Every pinned commit keeps a ref."""

from __future__ import annotations

import contextlib
import difflib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.errors import CommandError, InputError, SourceError
from buildkit.files import digest_of, remove, scratch_beside, write_atomically
from buildkit.machine.credentials import git_login
from buildkit.process import Completed, Runner
from buildkit.retries import with_retries
from buildkit.source.access import Access
from buildkit.source.addresses import is_local, without_credentials
from buildkit.store.locks import exclusive

_LOOKUP_SECONDS = 120
_LOCAL_SECONDS = 1800
#: git's errors that another attempt would not change.
_FINAL = re.compile(
    "not our ref|couldn't find remote ref|does not appear to be a git|Repository not found"
    "|unadvertised object|no commits selected|error processing shallow|Authentication failed"
    "|could not read Username|No space left|does not support"
)
_CORRUPT = re.compile("is corrupt|is empty|inflate: |unable to unpack|packed object .* corrupt")
_COMMIT = re.compile("[0-9a-fA-F]{40}")
#: Noted in place of a commit for a ref that the remote lacked, so that offline builds know it.
_MISSING = "missing"
_NEAREST_SHOWN = 5
#: git starts a thread for each core by default, which is more than a login node allows a user.
_FEW_THREADS = "pack.threads=2"
#: These settings override the user's own, for the mirror only.
_SETTINGS = """\
[core]
autocrlf = false
hooksPath = /dev/null
fsmonitor = false
[gc]
auto = 0
[maintenance]
auto = false
[http]
lowSpeedLimit = 1000
lowSpeedTime = 120
"""


class MissingCommitError(SourceError):
    """Neither the mirror nor the remote has a commit."""

    def __init__(self, commit: str, repository: str) -> None:
        super().__init__(
            f"{repository} does not have commit {commit}.",
            fix="It was never pushed, or a force-push removed it. Choose another ref.",
        )
        self.commit, self.repository = commit, repository


class _TemporaryError(CommandError):
    """Another attempt to reach the remote may succeed."""


def is_refusal(error: CommandError) -> bool:
    """Whether the remote refused the request, as opposed to being unreachable."""
    return _FINAL.search(error.output) is not None


def init_repository(runner: Runner, *options: str) -> None:
    """With SHA-1 ids and refs in plain files, whatever git or its user would choose."""
    # As variables, because an old git would refuse the flags.
    formats = {"GIT_DEFAULT_HASH": "sha1", "GIT_DEFAULT_REF_FORMAT": "files"}
    runner.with_env(formats).run(["git", "init", "--quiet", "--template=", *options])


class Mirror:
    def __init__(self, url: str, access: Access, path: Path | None = None) -> None:
        # From here on the address has no login, so it can go into commands and git's config.
        self.url, runner = git_login(url, access.runner)
        self._access = replace(access, runner=runner)
        self._name = without_credentials(url)
        if re.match(r"([\w+]+://)?([^/@]*@)?-", url):
            raise InputError(f"`{self._name}` is not an address.", fix="Write a URL or a path.")
        identity = self._name.rstrip("/").removesuffix(".git")
        label = re.sub(r"\W+", "-", identity.rpartition("/")[2])
        self.path = path or access.cache / "mirrors" / f"{label}-{digest_of(identity)[:10]}.git"
        self._runner = runner.with_env({"GIT_DIR": str(self.path), "GIT_TERMINAL_PROMPT": "0"})

    def git(self, *arguments: str | Path) -> Completed:
        return self._runner.capture(["git", "-c", _FEW_THREADS, *arguments], timeout=_LOCAL_SECONDS)

    def probe(self, *arguments: str) -> Completed:
        """Runs a git query that may fail, without raising or logging an error."""
        runner = self._runner.unlogged()
        return runner.capture(["git", *arguments], timeout=_LOCAL_SECONDS, check=False)

    def remote(self, *arguments: str, timeout: int | None = None) -> Completed:
        """Runs a git command that uses the network, with a time limit and retries."""
        limit = min(timeout or self._access.timeout, self._access.timeout)
        if arguments[0] == "fetch" and is_local(self.url):  # The sending side runs here too.
            sender = f"--upload-pack=git -c {_FEW_THREADS} upload-pack"
            arguments = ("fetch", sender, *arguments[1:])
        command = ["git", "-c", _FEW_THREADS, *arguments]

        def attempt() -> Completed:
            if not (done := self._runner.capture(command, timeout=limit, check=False)).ok:
                was_killed = done.status < 0 and not done.timed_out
                is_final = was_killed or _FINAL.search(done.stderr)
                raise (CommandError if is_final else _TemporaryError)(
                    f"Fetching {self._name} failed: {_cause(done, limit)}",
                    fix="Check the address, the network and any proxy. A slow link needs a higher "
                    "source.timeout. --offline builds what was fetched before.",
                    output=done.stderr,
                )
            return done

        return with_retries(
            attempt, lambda error: isinstance(error, _TemporaryError), self._remove_stale_locks
        )

    def has(self, commit: str) -> bool:
        """Whether the commit is pinned here with all its files."""
        pin = _pin(commit)
        return self.path.is_dir() and self._is_complete(pin)

    def _is_complete(self, revision: str) -> bool:
        return self.probe("rev-list", "--quiet", "--objects", "--no-walk", revision, "--").ok

    def resolve(self, ref: str) -> str:
        """The commit that a branch, tag or (perhaps shortened) commit stands for."""
        return self.resolve_first([ref])[1]

    def resolve_first(self, refs: Sequence[str]) -> tuple[str, str]:
        """The first of `refs` that the remote has, and its commit."""
        for ref in refs:
            if commit := self._look_up(ref):
                return ref, commit
        names = " or ".join(f"`{ref}`" for ref in refs)
        self._access.require_network(f"{names} of {self._name}")
        raise SourceError(
            f"{self._name} has no branch, tag or commit {names}.{self._nearest_refs(refs)}",
            fix=f"Choose another with --ref or source.ref. `git ls-remote {self._name}` lists them "
            "all.",
        )

    def _nearest_refs(self, refs: Sequence[str]) -> str:
        """Lines that list the remote's branches and tags whose names are most like `refs`."""

        def distance(name: str) -> float:
            pairs = (difflib.SequenceMatcher(None, ref.lower(), name.lower()) for ref in refs)
            return -max(pair.ratio() for pair in pairs)

        options = ("--heads", "--tags", "--refs")
        listing = self.remote("ls-remote", *options, "--", self.url, timeout=_LOOKUP_SECONDS).stdout
        lines = ""
        for folder, kind in (("heads", "branches"), ("tags", "tags")):
            if names := sorted(re.findall(rf"\trefs/{folder}/(.+)", listing), key=distance):
                lines += f"\n  Its nearest {kind}: {', '.join(names[:_NEAREST_SHOWN])}"
        return lines

    def _look_up(self, ref: str) -> str | None:
        if _COMMIT.fullmatch(ref):
            return ref.lower()
        if not re.fullmatch(r"\w\S*", ref):
            raise InputError(f"`{ref}` is not a ref.", fix="Write a branch, a tag or a commit.")
        if self._access.offline and (cached := self._cached_ref(ref)):
            return None if cached == _MISSING else cached
        self._access.require_network(f"`{ref}` of {self._name}")
        with exclusive(self.path):
            self.create()
            commit = self._ask_remote(ref) or self._expand_short_commit(ref)
            self.remember(ref, commit)
        return commit

    def remember(self, ref: str, commit: str | None) -> None:
        """None records that the remote does not have the ref."""
        write_atomically(self._ref_file(ref), commit or _MISSING)

    def recall(self, ref: str) -> str | None:
        """What the ref stood for when the remote was last asked."""
        return None if (cached := self._cached_ref(ref)) == _MISSING else cached

    def _cached_ref(self, ref: str) -> str | None:
        text = self._ref_file(ref).read_text() if self._ref_file(ref).is_file() else ""
        return text if text == _MISSING or _COMMIT.fullmatch(text) else None

    def _ref_file(self, ref: str) -> Path:
        return self.path / "resolved" / digest_of(ref)[:16]

    def _ask_remote(self, ref: str) -> str | None:
        names = [ref] if ref == "HEAD" or ref.startswith("refs/") else []
        names = names or [f"refs/heads/{ref}", f"refs/tags/{ref}"]
        patterns = [*names, *(f"{name}^{{}}" for name in names)]
        listing = self.remote("ls-remote", "--", self.url, *patterns, timeout=_LOOKUP_SECONDS)
        listed = {line.split()[1]: line.split()[0] for line in listing.stdout.splitlines()}
        commits = {listed.get(f"{name}^{{}}", listed[name]) for name in names if name in listed}
        if len(commits) > 1:
            raise SourceError(
                f"`{ref}` is both a branch and a tag of {self._name}.",
                fix=f"Write refs/heads/{ref} or refs/tags/{ref}.",
            )
        return commits.pop() if commits else None

    def _expand_short_commit(self, ref: str) -> str | None:
        if re.fullmatch(r"[0-9a-fA-F]{4,39}", ref):
            question = ("rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}")
            if not self.probe(*question).ok:
                self._fetch_everything()  # A server takes only whole commit ids.
            if (answer := self.probe(*question)).ok:
                return answer.stdout.strip()
        return None

    def fetch(self, commit: str, back_to: str | None = None) -> None:
        """Fetches one commit, with its history back to `back_to` if the mirror has that commit."""
        with exclusive(self.path):
            if self._find_or_copy(commit):
                return
            self._access.require_network(f"Commit {commit[:12]} of {self._name}")
            self._fetch_commit(commit, back_to)
            if not self._keep(commit):
                raise MissingCommitError(commit, self._name)

    def has_or_copies(self, commit: str) -> bool:
        """Like `has`, after copying the commit from a fallback cache if one has it."""
        with exclusive(self.path):
            return self._find_or_copy(commit)

    def _find_or_copy(self, commit: str) -> bool:
        if self.has(commit):
            return True
        is_new = not self.path.exists()
        self.create()
        if not is_new and self.probe("fsck", "--connectivity-only", "--no-dangling").status > 0:
            self._drop_purged_refs()
        if not is_new and self._keep(commit):
            return True
        with scratch_beside(self.path) as scratch:
            for cache in self._access.fallback_caches:
                objects = cache / "mirrors" / self.path.name / "objects"
                if self._pack(commit, objects, scratch / "copied.pack"):
                    return self._import_pack(commit, scratch / "copied.pack")
        return False

    def _keep(self, commit: str) -> bool:
        """Pins a commit whose files are all here. False if some are not."""
        if not self._is_complete(f"{commit}^{{commit}}"):
            return False
        if not self.probe("rev-list", "--quiet", "--objects", commit, "--").ok:
            shallow = self.path / "shallow"
            write_atomically(
                shallow, f"{shallow.read_text() if shallow.exists() else ''}{commit}\n"
            )
        self.git("update-ref", _pin(commit), commit)
        return True

    def _drop_purged_refs(self) -> None:
        """git would trust the refs of a partly purged mirror, and fetch too little."""
        pins = self.probe("for-each-ref", "--format=%(refname)", "refs/pinned").stdout
        for part in ("refs", "packed-refs", "shallow"):
            remove(self.path / part)
        self.create()
        for commit in _COMMIT.findall(pins):
            self._keep(commit)

    def write_pack(self, commit: str, pack: Path) -> None:
        """One file with a commit and its tree, which `read_pack` takes into another mirror."""
        if not self._pack(commit, self.path / "objects", pack):
            raise self._purged_error(commit)

    def _pack(self, commit: str, objects: Path, pack: Path) -> bool:
        # Through a repository of our own, so that git obeys no setting of the objects' owner.
        if not os.access(objects, os.R_OK | os.X_OK):
            return False
        with self._scratch() as view:
            write_atomically(view.path / "objects/info/alternates", f"{objects}\n")
            write_atomically(view.path / "shallow", f"{commit}\n")
            if not view._keep(commit):
                return False
            view.git("-c", "repack.writeBitmaps=false", "repack", "-a", "-q")
            shutil.move(next(view.path.glob("objects/pack/*.pack")), pack)
        return True

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Mirror]:
        with scratch_beside(self.path) as folder:
            scratch = Mirror(self.url, self._access, folder)
            scratch.create()
            yield scratch

    @contextlib.contextmanager
    def partial_clone(
        self, commit: str, *, depth: int, timeout: int | None = None
    ) -> Iterator[Mirror]:
        """The clone is temporary, as it fetches files on demand, which a compute node cannot."""
        with self._scratch() as clone:
            clone.git("remote", "add", "--", "origin", self.url)
            # Without these, git 2.18 and 2.26 refuse --filter.
            clone.git("config", "core.repositoryFormatVersion", "1")
            clone.git("config", "extensions.partialClone", "origin")
            options = ("--no-tags", f"--depth={depth}", "--filter=blob:none")
            clone.remote("fetch", *options, "origin", commit, timeout=timeout)
            yield clone

    def read_pack(self, commit: str, pack: Path) -> None:
        with exclusive(self.path):
            if not self._find_or_copy(commit) and not self._import_pack(commit, pack):
                raise SourceError(
                    f"{pack} does not hold commit {commit}.", fix="Run `fetch --to` again."
                )

    def _import_pack(self, commit: str, pack: Path) -> bool:
        copy = self.path / "objects" / "pack" / f"pack-{commit}.pack"
        remove(copy.with_suffix(".idx"))  # git sees a pack only once this is there.
        remove(copy)
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(pack, copy)
        self.git("index-pack", copy)
        return self._keep(commit)

    def _fetch_commit(self, commit: str, back_to: str | None) -> None:
        depths = ["--depth=1"]
        if back_to and self.has(back_to):
            when = int(self.git("log", "-1", "--format=%ct", back_to).stdout)
            depths.insert(0, f"--shallow-since={when - 1} +0000")
        for depth in depths:
            try:
                self.remote("fetch", "--no-tags", depth, "--", self.url, commit)
                return
            except CommandError as error:
                if not is_refusal(error):
                    raise
        self._fetch_everything()  # Some servers give out only their branches and tags.

    def _fetch_everything(self) -> None:
        deepen = ["--unshallow"] if (self.path / "shallow").exists() else []
        refs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        self.remote("fetch", "--prune", *deepen, "--", self.url, *refs)

    def create(self) -> None:
        self._remove_stale_locks()
        config = self.path / "config"
        has_parts = all((self.path / part).exists() for part in ("HEAD", "objects", "refs"))
        if not has_parts or not config.is_file() or _SETTINGS not in config.read_text():
            self.path.mkdir(parents=True, exist_ok=True)
            remove(config)
            init_repository(self._runner, "--bare")
            write_atomically(config, config.read_text() + _SETTINGS)

    def _remove_stale_locks(self) -> None:
        """A killed fetch leaves these. No live fetch can own them while we hold the mirror."""
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
            for stale in self.path.glob(pattern):
                stale.unlink()

    def read(self, commit: str, path: str) -> str | None:
        done = self.probe("cat-file", "blob", f"{commit}:{path}")
        self._discard_if_corrupt(done)
        return done.stdout if done.ok else None

    def export(self, commit: str, folder: Path) -> None:
        if not self.has(commit):
            raise self._purged_error(commit)
        folder.mkdir(parents=True, exist_ok=True)
        with scratch_beside(self.path / "index") as scratch:
            runner = self._runner.with_env({"GIT_INDEX_FILE": str(scratch / "index")})
            checkout = [f"--work-tree={folder}", "read-tree", "--reset", "-u", commit]
            done = runner.with_cwd(folder).run(["git", *checkout], check=False)
        self._discard_if_corrupt(done)
        done.checked()

    def _purged_error(self, commit: str) -> SourceError:
        return SourceError(
            f"Files of commit {commit[:12]} are missing from the mirror {self.path}, perhaps after "
            "a purge.",
            fix="Run the command again on a host with network access, to fetch them again.",
        )

    def _discard_if_corrupt(self, done: Completed) -> None:
        """Removes a corrupt mirror, because git never fetches an object that it already has."""
        if not done.ok and _CORRUPT.search(done.output):
            with exclusive(self.path):
                remove(self.path)
            raise SourceError(
                f"The mirror of {self._name} was corrupt, and has been removed.",
                fix="Run the command again on a host with network access.",
            )


def _cause(done: Completed, limit: int) -> str:
    if done.timed_out:
        return f"git ran out of time, after waiting {limit} s for the remote."
    said = re.findall(r"^(?:fatal|error|ssh): (.+?)[.:\s]*$", done.stderr, re.MULTILINE)
    reason = f": {without_credentials(said[0])}" if said else ""
    return f"git {done.ending}{reason}."


def _pin(commit: str) -> str:
    if not _COMMIT.fullmatch(commit):  # It may come from someone else's record.
        raise InputError(f"`{commit}` is not a commit.", fix="Use an undamaged record.")
    return f"refs/pinned/{commit}"
