"""Choosing the patches that suit a release, and applying them."""

import codecs
import contextlib
import functools
import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from buildkit import shipped
from buildkit.errors import InputError, SourceError, did_you_mean
from buildkit.files import decode, is_inside, scratch_beside, write_atomically
from buildkit.lock.lockfile import Patch
from buildkit.process import Completed, Runner
from buildkit.source.access import Access
from buildkit.source.hunks import PlacementError, place, read_changes, split_commits

_DIFF_START = re.compile(r"^(diff |--- .*\n\+\+\+ )", re.MULTILINE)
_VERSIONS = re.compile(r"^[# ]*Torch-Versions:(.*)$", re.MULTILINE | re.IGNORECASE)
#: An older git says `at line 8`, and a newer one `at FILE:8`.
_BROKEN_LINE = re.compile(r"(?:corrupt patch|without header) at (?:line |.*?/patch:)(\d+)")
_COPY_AGAIN = "Use the patch exactly as `git diff` wrote it. Editors and mail can alter whitespace."


@dataclass(frozen=True)
class PatchSeries:
    name: str
    patches: list[tuple[Patch, SpecifierSet]]

    def for_release(self, release: str) -> list[Patch]:
        chosen = [patch for patch, versions in self.patches if release in versions]
        if not chosen:
            ranges = "; ".join(dict.fromkeys(str(versions) for _, versions in self.patches))
            raise SourceError(
                f"No patch of `{self.name}` is for PyTorch {release}. They are for {ranges}.",
                fix="Remove it from `patches`, or build one of those releases.",
            )
        return chosen


def series_files(entry: str) -> list[Path]:
    """`entry` is a shipped series' name, or the absolute path of a patch or a folder of them."""
    path = shipped.PATCHES / entry
    files = [path] if path.is_file() else sorted([*path.glob("*.patch"), *path.glob("*.diff")])
    return [
        file for file in files if file == path or not file.name.startswith(".")
    ]  # macOS ._ files


def read_series(entry: str) -> PatchSeries:
    if not (files := series_files(entry)):
        names = sorted(folder.name for folder in shipped.PATCHES.iterdir() if folder.is_dir())
        raise InputError(
            f"patches: `{entry}` is not a shipped series, a patch, or a folder of .patch files.",
            fix=did_you_mean(entry, names) or f"The shipped series are {', '.join(names)}.",
        )
    return PatchSeries(Path(entry).name, [_read_patch(file) for file in files])


def choose_patches(entries: Sequence[str], release: str) -> list[Patch]:
    return [patch for entry in entries for patch in read_series(entry).for_release(release)]


def _read_patch(file: Path) -> tuple[Patch, SpecifierSet]:
    text = _decode_patch(file.read_bytes())
    text = text if "\n" in text else text.replace("\r", "\n")
    if re.search(r"^@@ .*\r$", text, re.MULTILINE):  # Saved with CRLF, not a diff of such a file.
        text = text.replace("\r\n", "\n")
    if not (start := _DIFF_START.search(text)):
        raise InputError(f"{file} holds no diff.", fix="Make it with `git diff` or `diff -u`.")
    header = _VERSIONS.search(text, 0, start.start())
    try:
        versions = SpecifierSet(header[1].strip() if header else "")
    except InvalidSpecifier as error:
        raise InputError(
            f"{file}: Torch-Versions: {error}", fix="Write a range such as >=2.6,<2.8."
        ) from error
    text = text if text.endswith("\n") else text + "\n"
    return Patch(name=f"{file.parent.name}/{file.name}", text=text), versions


def _decode_patch(data: bytes) -> str:
    """Line by line, so that one Latin-1 name in the header leaves the UTF-8 of the rest alone."""
    if b"\0" in data[:8]:
        return decode(data)
    return "\n".join(
        decode(b" " + line)[1:] for line in data.removeprefix(codecs.BOM_UTF8).split(b"\n")
    )


def apply_patches(
    patches: Sequence[Patch], tree: Path, runner: Runner, only: Sequence[str] = ()
) -> list[Patch]:
    """Patches a scratch tree, only in the files `only` if given.

    Returns the patches that it already had.
    """
    with scratch_beside(tree) as scratch:
        git = _GitApply(runner, scratch / "patch", only)
        commits = [(patch, texts) for patch in patches for texts in git.commits(patch, tree)]
        applied = []
        for index, (patch, texts) in enumerate(commits):
            try:
                git.apply(texts, tree)
                applied.append(patch)
            except PlacementError as error:
                later = [texts for _, texts in commits[index + 1 :]]
                if not git.is_applied(texts, later, tree):
                    raise git.explain_failure(patch, texts, str(error), tree) from None
    present = [p for p in patches if p not in applied and any(p is one for one, _ in commits)]
    for patch in dict.fromkeys(patch for patch, _ in commits):
        runner.note(f"{patch.name}: {'already applied' if patch in present else 'applied'}")
    return present[::-1]


@dataclass(frozen=True)
class _GitApply:
    """A `texts` argument is one patch, in each encoding that its files may have."""

    runner: Runner
    file: Path
    only: Sequence[str]

    def _run(self, text: bytes, tree: Path, *options: str) -> Completed:
        self.file.write_bytes(text)
        limits = [f"--include={path}" for path in self.only]
        # Otherwise git would use the attributes and the top folder of a repository above the tree.
        git = self.runner.with_env({"GIT_DIR": os.devnull}).with_cwd(tree).unlogged()
        command = ["git", "apply", "--whitespace=nowarn", *limits, *options]
        return git.capture([*command, self.file], check=False)

    def commits(self, patch: Patch, tree: Path) -> list[tuple[bytes, ...]]:
        """The patch in parts that each change a file once, without those outside `only`."""
        if not self.files(patch, tree):
            return []
        parts = list(zip(*map(split_commits, _encodings(patch.text)), strict=True))
        if self.only and len(parts) > 1:
            return [part for part in parts if self._run(part[0], tree, "--numstat").stdout]
        return parts

    def files(self, patch: Patch, folder: Path) -> list[str]:
        """Every path in `only` that the patch changes, adds or removes."""
        if not (listed := self._run(patch.text.encode(), folder, "--numstat", "-z")).ok:
            raise _malformed_error(patch, listed.stderr)
        return [entry.split("\t", 2)[-1] for entry in listed.stdout.split("\0") if entry]

    def apply(self, texts: Sequence[bytes], tree: Path, *options: str) -> None:
        """Applies all of the patch's hunks, or none."""
        errors = []
        for text in texts:
            try:
                placed = place(text, tree, self.only, is_applied="--reverse" in options)
            except PlacementError as error:
                errors.append(str(error))
                continue
            if (done := self._run(placed, tree, *options)).ok:
                return
            errors.append(done.stderr.replace("error: ", "").strip())
        raise PlacementError(errors[0])

    def is_applied(
        self, texts: Sequence[bytes], later: Sequence[Sequence[bytes]], tree: Path
    ) -> bool:
        """Later patches may have changed the same lines, so they are first reversed in a copy."""
        with contextlib.suppress(PlacementError):
            self.apply(texts, tree, "--reverse", "--check")
            return True
        changes = (change for one in (texts, *later) for change in read_changes(one[0]))
        with scratch_beside(self.file) as copy:
            for name in {name for change in changes for name in change.names}:
                if is_inside(copy / name, copy) and (tree / name).is_file():
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(tree / name, copy / name)
            for one in reversed(later):
                with contextlib.suppress(PlacementError):
                    self.apply(one, copy, "--reverse")
            with contextlib.suppress(PlacementError):
                self.apply(texts, copy, "--reverse", "--check")
                return True
        return False

    def explain_failure(
        self, patch: Patch, texts: Sequence[bytes], cause: str, tree: Path
    ) -> SourceError:
        message = f"{patch.name} does not apply: {cause}"
        is_exact, is_loose = (
            any(self._run(text, tree, "--check", *options).ok for text in texts)
            for options in ([], ["--ignore-whitespace"])
        )
        if is_loose and not is_exact:
            return SourceError(f"{message} Only spaces, tabs or line ends differ.", fix=_COPY_AGAIN)
        return SourceError(
            message,
            fix="Rebase the patch on this source, or narrow its Torch-Versions line. If the source "
            "has the change already, remove the patch.",
        )


def choose_backend_patches(
    entries: Sequence[str], release: str, built: Sequence[str], access: Access
) -> list[Patch]:
    """The patches for a strategy that compiles only the files `built`. It refuses any others.

    The exception is a shipped patch that changes none of them, since it serves only a full build.
    """
    chosen = []
    with scratch_beside(access.cache / "patched") as scratch:
        git = _GitApply(access.runner, scratch / "patch", ())
        for entry in entries:
            for patch in read_series(entry).for_release(release):
                files = git.files(patch, scratch)
                if not (others := [file for file in files if file not in built]):
                    chosen.append(patch)
                elif Path(entry).is_absolute() or others != files:
                    raise SourceError(
                        f"{patch.name} changes {', '.join(others[:3])}, which the backend strategy "
                        "does not build: that comes from the stock torch wheel.",
                        fix="Use --strategy full, or remove the patch from `patches`.",
                    )
    return chosen


def as_patched(
    read: Callable[[str], str | None], patches: Sequence[Patch], access: Access
) -> Callable[[str], str | None]:
    """Reads single files as they will be after the patches, without writing out the tree."""

    @functools.cache
    def read_patched(path: str) -> str | None:
        text = read(path)
        if not (touching := [patch for patch in patches if f"/{path}" in patch.text]):
            return text
        with scratch_beside(access.cache / "patched") as tree:
            if text is not None:
                write_atomically(tree / path, text)
            apply_patches(touching, tree, access.runner.unlogged(), [path])
            return os.fsdecode((tree / path).read_bytes()) if (tree / path).is_file() else None

    return read_patched


def _encodings(text: str) -> list[bytes]:
    """The file that it changes may be in Latin-1 too, and git compares bytes."""
    found = [text.encode()]
    with contextlib.suppress(UnicodeEncodeError):
        found.append(text.encode("cp1252"))
    return list(dict.fromkeys(found))


def _malformed_error(patch: Patch, stderr: str) -> SourceError:
    if not (broken := _BROKEN_LINE.search(stderr)):
        cause = stderr.replace("error: ", "").strip()
        return SourceError(f"{patch.name} does not apply: {cause}", fix=_COPY_AGAIN)
    lines = patch.text.split("\n")
    line = lines[min(int(broken[1]), len(lines)) - 1]
    cause = (
        f"`{line[:60]}` does not start with a space, + or -"
        if line[:1] not in " +-@"
        else "the hunk has more or fewer lines than its @@ line says"
    )
    return SourceError(f"{patch.name}:{broken[1]}: {cause}.", fix=_COPY_AGAIN)
