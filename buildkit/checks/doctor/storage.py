"""Checks of free space, quota, file locks, permissions, and storage that gets purged."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.probes import nearest_existing, run_compiler, temporary_folder
from buildkit.checks.doctor.verdict import Status, Verdict, combine, not_tested
from buildkit.files import is_inside
from buildkit.releases.access import access_error, outside_needs
from buildkit.schedulers.capacity import GIB

_MIB = 1024**2
#: With less than this, even a cached build cannot write its logs and start its ranks.
_FLOOR_BYTES, _FLOOR_FILES = _MIB, 20
_QUOTA_SECONDS = 5
#: In a process of its own, because a lock on NFS waits for ever if lockd does not answer.
_TRY_LOCKS = """
import fcntl, sys, tempfile
for folder in sys.argv[1:]:
    with tempfile.TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            print(f"{folder} has no file locks ({error.strerror}).")
"""


@dataclass(frozen=True)
class _Need:
    """The space that a first build needs: `usual` is an estimate, and `least` is certain."""

    keys: tuple[str, ...]
    folder: Path
    usual: int
    files: int
    least: int = 0

    def __str__(self) -> str:
        return f"{self.folder} ({', '.join(self.keys)})"

    @property
    def fix(self) -> str:
        keys = " and ".join(key if key.isupper() else f"`{key}`" for key in self.keys)
        return f"Free some space there, or set {keys} to a folder with more space."


def _size(count: int) -> str:
    return f"{count / GIB:.1f} GB" if count >= GIB else f"{count / _MIB:.0f} MB"


def is_whole_pytorch(ctx: CheckContext) -> bool:
    """Whether the source is PyTorch itself, and not a small project that builds the same way."""
    source = ctx.site.source
    if source.path:
        return Path(source.path, "aten").is_dir()
    return bool(source.debian or re.search(r"github\.com.*/pytorch", source.location))


def _needs(ctx: CheckContext) -> list[_Need]:
    layout, has_gpu = ctx.layout, ctx.vendor is not None
    if not (layout.workspace.is_absolute() and layout.releases.is_absolute()):
        raise not_tested("A variable in `workspace` or `releases` is not set.")
    installed = (8 if has_gpu else 2) * GIB
    if ctx.is_full:
        work, files = (25 if has_gpu else 10) * GIB, 150_000
        least = (GIB, 256 * _MIB) if is_whole_pytorch(ctx) else (0, 0)
    elif ctx.site.build.torch == "installed":
        work, files, installed, least = 100 * _MIB, 100, 10 * _MIB, (0, 0)
    else:
        is_stock = not (ctx.site.build.torch or "").endswith(".whl")
        work, files, least = installed // 2, 1000, (0, 256 * _MIB * is_stock)
    if any(layout.trees.glob("*")) or any(layout.builds.glob("*")):
        # An earlier build has already written most of the files.
        work, files, least = work // 5, files // 5, (0, 0)
    by_device: dict[int, _Need] = {}
    for need in (
        _Need(("workspace",), layout.workspace, work, files, least[0]),
        _Need(("releases",), layout.releases, installed, 20_000, least[1]),
        _Need(("TMPDIR",), temporary_folder(ctx), GIB if has_gpu else 200 * _MIB, 100),
    ):
        device = nearest_existing(need.folder).stat().st_dev
        if first := by_device.get(device):
            sums = (first.usual + need.usual, first.files + need.files, first.least + need.least)
            need = _Need(first.keys + need.keys, first.folder, *sums)
        by_device[device] = need
    return list(by_device.values())


def _shortages(need: _Need, where: str, free: int | None, files: int | None) -> Iterator[Verdict]:
    """`free` and `files` are the bytes and inodes left, or None if there is no limit."""
    if free is not None and free < need.usual:
        status: Status = "fail" if free < max(need.least, _FLOOR_BYTES) else "warn"
        takes = f"a build of PyTorch takes about {_size(need.usual)}"
        yield Verdict(status, f"{where} has {_size(free)} free, and {takes}.", need.fix)
    if files is not None and files < need.files:
        detail = f"{where} has {files:,} inodes free, and a build makes about {need.files:,} files."
        floor = 5000 if need.least else _FLOOR_FILES
        yield Verdict("fail" if files < floor else "warn", detail, need.fix)


def disk(ctx: CheckContext) -> Verdict:
    verdicts: list[Verdict] = []
    rooms = []
    for need in _needs(ctx):
        space = os.statvfs(nearest_existing(need.folder))
        free = space.f_bavail * space.f_frsize if space.f_blocks else None
        verdicts += _shortages(need, str(need), free, space.f_favail if space.f_files else None)
        rooms.append(f"{'No limit' if free is None else f'{_size(free)} free'} in {need}")
    return combine([*verdicts, *_unwritable(ctx)], "; ".join(rooms))


def _unwritable(ctx: CheckContext) -> Iterator[Verdict]:
    """Writes a real file, which also detects a quota that no program reports."""
    layout = ctx.layout
    folders = {
        "`workspace`": nearest_existing(layout.workspace / layout.site),
        "`releases`": nearest_existing(layout.releases / layout.site),
        "TMPDIR": temporary_folder(ctx),
    }
    for key, folder in folders.items():
        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.write(bytes(4096))
        except OSError as error:
            yield Verdict(
                "warn" if key == "TMPDIR" else "fail",  # Most programs fall back to /tmp.
                f"Cannot write to {folder}: {error.strerror}.",
                f"Set {key} to a folder of your own that has room.",
            )


def quota(ctx: CheckContext) -> Verdict:
    environment = ctx.host_probe.environment
    lfs, plain = environment.which("lfs"), environment.which("quota")
    if not lfs and not plain:
        raise not_tested("Neither `quota` nor `lfs` is installed.")
    verdicts: list[Verdict] = []
    answered = []
    for need in _needs(ctx):
        folder = nearest_existing(need.folder).resolve()
        mount = next(path for path in (folder, *folder.parents) if os.path.ismount(path))
        questions = [[lfs, "quota", "-q", "-u", str(os.getuid()), str(folder)]] if lfs else []
        questions += [[plain, "-w", "-p", "-f", str(mount)]] if plain else []
        for question in questions:
            output = (
                environment.runner().capture(question, timeout=_QUOTA_SECONDS, check=False).stdout
            )
            if left := _quota_left(output):
                verdicts += _shortages(need, f"Your quota for {need}", *left)
                answered.append(str(need))
                break
    if not answered:
        raise not_tested("No quota is reported for the workspace, the releases or TMPDIR.")
    return combine(verdicts, f"Your quota suffices in {', '.join(answered)}.")


def _quota_left(output: str) -> tuple[int | None, int | None] | None:
    """Both programs print use, soft limit, hard limit and grace: in kilobytes, then in files."""
    group = r"(\d+)\*?\s+(\d+)\s+(\d+)\s+\S+"
    if not (row := re.search(rf"(?<!\S){group}\s+{group}", output)):
        return None

    def left(used: str, soft: str, hard: str) -> int | None:
        limit = int(hard) or int(soft)
        return max(0, limit - int(used)) if limit else None

    kilobytes = left(*row.groups()[:3])
    return None if kilobytes is None else kilobytes * 1024, left(*row.groups()[3:])


def file_locks(ctx: CheckContext) -> Verdict:
    """buildkit's own locks work without flock, so its absence is only a warning."""
    folders = dict.fromkeys([nearest_existing(ctx.layout.workspace), temporary_folder(ctx)])
    done = run_compiler(ctx, [sys.executable, "-ISB", "-c", _TRY_LOCKS, *map(str, folders)])
    if faults := done.stdout.splitlines():
        return Verdict(
            "warn",
            f"{' '.join(faults)} uv, torch.compile, Hugging Face's caches and HDF5 need them.",
            "Keep TMPDIR and those caches on another file system, or ask the site's staff to "
            "mount this one with the `flock` option.",
        )
    if not done.ok:
        raise not_tested("It needs a workspace and a TMPDIR that can be written to.")
    return Verdict("pass", "flock works in the workspace and in TMPDIR.")


def purge(ctx: CheckContext) -> Verdict:
    releases, variables = ctx.layout.releases, ctx.host_probe.environment.variables
    if not releases.is_absolute():
        raise not_tested("A variable in `workspace` or `releases` is not set.")
    roots = [variables[name] for name in ("SCRATCH", "PSCRATCH") if variables.get(name)]
    roots += ["/tmp", "/dev/shm"] if ctx.site.scheduler else []
    is_scratch = any(re.fullmatch(r"p?scratch[\d.-]*", part) for part in releases.resolve().parts)
    if is_scratch or any(is_inside(releases, root) for root in roots):
        return Verdict(
            "warn",
            f"Builds go to {releases}, which looks like storage that is purged.",
            "Set `releases` to a folder that is kept, such as one in $WORK or project space.",
        )
    return Verdict("pass", f"{releases} does not look like scratch space.")


def permissions(ctx: CheckContext) -> Verdict | None:
    """Whether the users whom `permissions` names can reach what a build needs."""
    if not ctx.site.permissions:
        return None
    host = ctx.host_probe  # Other checks report its problems.
    outside = [] if host.problems else outside_needs(host.toolchain(), host.environment)
    if error := access_error(ctx.layout, ctx.site, outside):
        return Verdict("fail", error.message, error.fix)
    return Verdict("pass", f"File permissions allow `read: {ctx.site.permissions.read}`.")
