"""Hard-links a new environment's files to identical files of an earlier one."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from pathlib import Path
from typing import BinaryIO

from buildkit.files import have_same_bytes
from buildkit.store.permissions import share, share_tree

#: Bytecode holds its source's time, and a .pth file's access time shows that its build was used.
_NEVER_LINKED = (".pth", ".pyc")


def link_identical(new: Path, old: Path) -> None:
    """Replaces each file of `new`'s packages by a hard link to `old`'s, if they are the same."""
    share_tree(new / "lib")  # Hard links have one mode and group, so those must be final.
    for folder, subfolders, names in os.walk(new / "lib"):
        # A link changes a module's time, which would invalidate bytecode that is already there.
        if "__pycache__" in subfolders:
            continue
        twin, part = old / Path(folder).relative_to(new), Path(folder, ".link.part")
        for name in (name for name in names if not name.endswith(_NEVER_LINKED)):
            ours, theirs = f"{folder}/{name}", f"{twin}/{name}"
            with contextlib.suppress(OSError):  # Some file systems have no hard links.
                one, other = os.lstat(ours), os.lstat(theirs)
                is_alike = (one.st_size, _access(one)) == (other.st_size, _access(other))
                if is_alike and not os.path.samestat(one, other) and have_same_bytes(ours, theirs):
                    os.link(theirs, part, follow_symlinks=False)
                    part.replace(ours)
                    make_read_only(ours)


class MemberLinker:
    """Links a wheel's unchanged files while it is unpacked, so that they are never written."""

    def __init__(self, new: Path, old: Path) -> None:
        """`new` and `old` are site-packages folders."""
        self._new, self._old, self._folders = new, old, {""}
        self._access = {mode: _access_of_new_file(new, mode) for mode in (0, 0o111)}

    def link(self, name: str, content: BinaryIO, size: int, is_executable: bool) -> bytes | None:
        """Returns the content's SHA-256 if it was linked. Otherwise it rewinds `content`."""
        theirs, folder = f"{self._old}/{name}", name.rpartition("/")[0]
        if name.endswith(_NEVER_LINKED) or {"", ".."} & set(name.split("/")):
            return None
        with contextlib.suppress(OSError):
            status, wanted = os.lstat(theirs), self._access[0o111 * is_executable]
            is_alike = (status.st_size, _access(status)) == (size, wanted)
            if is_alike and (digest := _digest_if_equal(content, theirs)):
                if folder not in self._folders:
                    (self._new / folder).mkdir(parents=True, exist_ok=True)
                    self._folders.add(folder)
                os.link(theirs, f"{self._new}/{name}")
                make_read_only(theirs)
                return digest
        content.seek(0)
        return None


def _digest_if_equal(content: BinaryIO, path: str) -> bytes | None:
    digest = hashlib.sha256()
    with open(path, "rb", 0) as file:  # noqa: PTH123 (pathlib is slower)
        while (chunk := content.read(1 << 16)) == file.read(1 << 16):
            if not chunk:
                return digest.digest()
            digest.update(chunk)
    return None


def _access_of_new_file(folder: Path, extra_mode: int) -> tuple[int, ...]:
    """Depends on the umask, the folder's group and the manifest's `permissions`."""
    probe = folder / ".probe.part"
    probe.touch()
    probe.chmod(probe.stat().st_mode | extra_mode)
    share(probe)
    status = probe.lstat()
    probe.unlink()
    return _access(status)


def _access(status: os.stat_result) -> tuple[int, ...]:
    return status.st_mode & ~0o222, status.st_uid, status.st_gid


def make_read_only(path: str) -> None:
    """Keeps an edit of a shared file from silently changing several builds."""
    if not stat.S_ISLNK(mode := os.lstat(path).st_mode) and mode & 0o222:
        Path(path).chmod(stat.S_IMODE(mode) & ~0o222)
