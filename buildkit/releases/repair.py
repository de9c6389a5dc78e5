"""Checking a build's contents, and putting damaged files back from the kept wheels."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from buildkit.errors import BuildkitError, ProofError
from buildkit.files import is_inside, scratch_beside
from buildkit.process import Runner
from buildkit.releases.site_copy import owner_command
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Damage
from buildkit.store.checksums import Checksums
from buildkit.store.guard import install_guard
from buildkit.store.inventory import Inventory
from buildkit.store.packages import Wheelhouse
from buildkit.store.permissions import make_shared_folder, share
from buildkit.store.wheel_install import Part, site_packages, unpack_wheel


def repair(build: Build, layout: Layout) -> str | None:
    """Reads the whole build. Returns what was repaired, in words, or None if all was intact.

    The files go back in place, so that environments and modules on top of the build work again.
    A build that cannot be repaired is marked as damaged, and no later `build` reuses it.
    """
    if not (inventory := Inventory.load_if_intact(build.inventory_path)):
        raise _damaged_error(build, build.inventory_path.name)
    sizes = inventory.files
    checksums = Checksums.of(build.prefix, sizes)
    damaged = checksums.damaged_files(build.prefix, sizes)
    if left := _reinstall(build, layout, checksums, {name: sizes[name] for name in damaged}):
        make_shared_folder(build.damage_path.parent)
        Damage(file=left[0]).save(build.damage_path)
        share(build.damage_path)
        raise _damaged_error(build, left[0])
    for name in (bytecode := checksums.damaged_bytecode(build.prefix)):
        (build.prefix / name).unlink()
    build.damage_path.unlink(missing_ok=True)
    if lost := build.damage(quick=True):
        raise _damaged_error(build, lost)
    if not (names := damaged + bytecode):
        return None
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return f"Build {build.id} has been repaired. These files were damaged: {names[0]}{more}."


def _reinstall(
    build: Build, layout: Layout, checksums: Checksums, sizes: dict[str, int]
) -> list[str]:
    """Returns the files that no kept wheel has."""
    left = list(sizes)

    def take_from(fill: Callable[[Path], object]) -> None:
        with scratch_beside(build.prefix) as scratch:
            with contextlib.suppress(BuildkitError):  # Each file is checked before it is used.
                fill(scratch)
            staged = scratch / build.prefix.relative_to("/")
            for name in [n for n in left if checksums.is_intact(staged / n, n, sizes[n])]:
                _put_back(staged / name, build.prefix, name)
                left.remove(name)

    def stage(wheel: Path, part: Part, scratch: Path) -> None:
        unpack_wheel(wheel, build.prefix, staging=scratch, part=part)

    if left:
        take_from(lambda to: install_guard(to / site_packages(build.prefix).relative_to("/")))
    for wheel in _kept_wheels(build, layout):
        if left:
            take_from(functools.partial(stage, wheel, "all"))
        # Of the shared files, only a RECORD differs from what a build of its own would get.
        if any(name.endswith("/RECORD") for name in left):
            take_from(functools.partial(stage, wheel, "shared"))
    return left


def _put_back(fresh: Path, prefix: Path, name: str) -> None:
    """A replaced file keeps its mode, and a missing one becomes as readable as its folder."""
    target = (prefix / name).parent.resolve() / Path(name).name  # A link may lead nowhere yet.
    missing = [folder for folder in target.parents if not folder.exists()]
    nearest = target.parents[len(missing)].stat()
    for folder in reversed(missing):
        folder.mkdir()
        folder.chmod(nearest.st_mode)
    is_program = fresh.stat().st_mode & 0o100
    new_mode = nearest.st_mode & (0o755 if is_program else 0o644)
    new_mode &= 0o777 if is_inside(target, prefix) else 0o555  # Shared files are read-only.
    fresh.chmod(target.stat().st_mode if target.is_file() else new_mode)
    for path in (*missing, fresh):
        with contextlib.suppress(PermissionError):
            os.chown(path, -1, nearest.st_gid)
    fresh.replace(target)


def _kept_wheels(build: Build, layout: Layout) -> Iterator[Path]:
    record, lock = build.record, build.record.lock
    wheelhouse = Wheelhouse(layout.cache, lock.toolchain.python, Runner({}))
    pinned = [record.wheel, record.backend_wheel, *lock.run_packages.packages]
    pinned += [package for extra in lock.extras for package in extra.run_packages.packages]
    yield from filter(Path.is_file, (wheelhouse.path(package) for package in pinned if package))
    for extra in lock.extras:  # The record does not name their compiled wheels.
        yield from layout.cache.glob(f"packages/*/{extra.name.replace('-', '_')}-*.whl")


def _damaged_error(build: Build, name: str) -> ProofError:
    source = build.record.lock.source
    command = owner_command(build, "build")
    same = f" To keep the same commit, add --ref {source.commit} --promote."
    return ProofError(
        f"Build {build.id} is damaged: {name} is missing or changed, and cannot be restored from "
        "the cached wheels.",
        fix=f"Run `{command}` to replace it with a new build." + same * (source.kind == "git"),
    )
