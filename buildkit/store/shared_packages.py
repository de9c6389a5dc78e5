"""How a site's builds share files, to save disk space and inodes.

A build's ready-made packages are unpacked once, into a folder in `packages`, and the build links to
their folders. They are kept together because their libraries find each other by relative paths.
What a build compiled itself is hard-linked to the build before it, where the files are identical.
Shared files are read-only, and are replaced but never rewritten.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from buildkit.files import digest_of, list_files, remove, scratch_beside
from buildkit.lock.lockfile import Package
from buildkit.store.checksums import CHECKSUMS, Checksums
from buildkit.store.hard_links import make_read_only
from buildkit.store.inventory import Inventory
from buildkit.store.locks import exclusive
from buildkit.store.packages import Wheelhouse
from buildkit.store.permissions import make_shared_folder, share, share_tree
from buildkit.store.wheel_install import site_packages, unpack_wheel, write_bytecode

SET_NAME = r"[0-9a-f]{16}(?:-\d+)?"
_INVENTORY = "inventory.json"
_LINK = re.compile(rf"(?:\.\./){{5}}packages/({SET_NAME})/.*")


def sets_folder(prefix: Path) -> Path:
    return prefix.parent.with_name("packages")


def shared_links(prefix: Path) -> dict[str, Path]:
    """The build's links to shared packages, each with the folder of its set."""
    links = (path for path in prefix.glob("lib/python*/site-packages/*") if path.is_symlink())
    return {
        str(link.relative_to(prefix)): sets_folder(prefix) / target[1]
        for link in links
        if (target := _LINK.fullmatch(str(link.readlink())))
    }


def files_of(prefix: Path) -> list[str]:
    """Every file of a build, by the name that it has there. That includes the shared ones."""
    links = shared_links(prefix)
    shared = (f"{link}/{name}" for link in links for name in list_files(prefix / link))
    return sorted([*(name for name in list_files(prefix) if name not in links), *shared])


def link_packages(
    prefix: Path, packages: Sequence[Package], wheelhouse: Wheelhouse, jobs: int
) -> None:
    """Gives a new environment in `builds` these packages."""
    wheelhouse.require(packages)
    own = site_packages(prefix)
    shared = _unpacked(prefix, packages, wheelhouse, jobs) / own.relative_to(prefix)
    for entry in shared.iterdir():
        if not entry.is_dir():
            shutil.copyfile(entry, own / entry.name)
        elif entry.name != "__pycache__":
            (own / entry.name).symlink_to(os.path.relpath(entry, own))
    for package in packages:  # A script names the Python of its own build.
        unpack_wheel(wheelhouse.path(package), prefix, part="rest")


def _unpacked(prefix: Path, packages: Sequence[Package], wheelhouse: Wheelhouse, jobs: int) -> Path:
    """An intact set of these packages. A damaged one is left for its own builds to repair."""
    key = digest_of([wheelhouse.python.abi, [package.sha256 for package in packages]])[:16]
    make_shared_folder(folder := sets_folder(prefix))
    with exclusive(folder / key):
        same = sorted(path for path in folder.glob(f"{key}*") if re.fullmatch(SET_NAME, path.name))
        if found := next(filter(_is_intact, same), None):
            wheelhouse.runner.note(f"Using the packages in {found}")
            return found
        names = itertools.chain([key], (f"{key}-{number}" for number in itertools.count(2)))
        # A purged set's name stays taken: its builds put their files back there.
        taken = {*same, *(s for b in prefix.parent.iterdir() for s in shared_links(b).values())}
        new = next(folder / name for name in names if folder / name not in taken)
        layout = site_packages(prefix).relative_to(prefix)
        others = [mark.parent for mark in folder.glob(f"[!.]*/{_INVENTORY}")]
        alike = [other for other in others if (other / layout).is_dir()]
        earlier = max(alike, key=lambda path: path.stat().st_mtime, default=None)
        with scratch_beside(new) as scratch:
            (scratch / layout).mkdir(parents=True)
            _fill(scratch, packages, wheelhouse, jobs, earlier)
            scratch.rename(new)
    return new


def _fill(
    folder: Path, packages: Sequence[Package], wheelhouse: Wheelhouse, jobs: int, old: Path | None
) -> None:
    def unpack(wanted: Sequence[Package]) -> None:
        for package in wanted:
            wheelhouse.runner.note(f"Installing {package.file}")
            unpack_wheel(wheelhouse.path(package), folder, part="shared", earlier=old)

    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(wheelhouse.python.base)
    torch = [package for package in packages if package.name == "torch"]
    unpack([package for package in packages if package not in torch])
    if torch:  # Unpacking it takes one core for seconds, so the others write bytecode.
        write_bytecode(folder, wheelhouse.runner, jobs, old, meanwhile=lambda: unpack(torch))
    write_bytecode(folder, wheelhouse.runner, jobs, old)
    remove(folder / "bin")
    share_tree(folder)
    names = list_files(folder)
    for name in names:
        make_read_only(f"{folder}/{name}")
    inventory = Inventory.take(folder, names=names)
    Checksums.take(folder, inventory.files, names).save(folder / CHECKSUMS)
    inventory.save(folder / _INVENTORY)
    share(folder / CHECKSUMS, folder / _INVENTORY)


def _is_intact(folder: Path) -> bool:
    """Reads every file, since a new build must get what the wheels would give it."""
    inventory = Inventory.load_if_intact(folder / _INVENTORY)
    checksums = Checksums.load_if_intact(folder / CHECKSUMS)
    if not inventory or not checksums or foreign_file(folder):
        return False
    return not (
        checksums.damaged_files(folder, inventory.files) or checksums.damaged_bytecode(folder)
    )


def foreign_file(folder: Path) -> str | None:
    """A file in a set of packages that neither buildkit nor Python put there."""
    if not (inventory := Inventory.load_if_intact(folder / _INVENTORY)):
        return None
    extra = set(list_files(folder)) - {*inventory.files, _INVENTORY, CHECKSUMS}
    return min((name for name in extra if "__pycache__/" not in name), default=None)
