"""Applies the manifest's `permissions` to a site, and checks that its users can read a build."""

from __future__ import annotations

import grp
import os
import shlex
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from buildkit.errors import ProofError
from buildkit.machine.environment import Environment
from buildkit.releases.tool_copy import python_for_tool
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.store.builds import Build, Builds
from buildkit.store.inventory import Inventory
from buildkit.store.permissions import AUDIENCE_FILE, Audience, set_mode, share_tree
from buildkit.toolchain.build_variables import run_time_paths
from buildkit.toolchain.host_probe import Toolchain

#: What users read in a site's folder, apart from the builds. Logs, jobs and trees are not for them.
_TREES = ["activate", "bin", "damaged", "manifest", "modules", "modules-tcl", "mpi", "packages"]
_TREES += ["pins", "retired", "tools"]
_SINGLE = ["builds", "nights", "nights/2*.json", "owner.json"]
_SINGLE += ["runs", "runs/*", "runs/*/result.json"]
_MOST_SHOWN = 5


def apply_permissions(layout: Layout, site: Site) -> None:
    """If `permissions` has changed, applies the new modes and group to all published files."""
    home, wanted = layout.builds.parent, Audience.of(site.permissions)
    if wanted == Audience.load_if_intact(home / AUDIENCE_FILE):
        return
    audience = wanted or Audience(read="group")
    for path in (home, *(path for pattern in _SINGLE for path in home.glob(pattern))):
        set_mode(path, audience)
    for name in _TREES:
        share_tree(home / name, audience)
    for build in Builds(layout).recorded():
        build.open_pins_folder(audience)
        if build.record.lock.site.build.install != "develop":
            for path in _with_folders(build.prefix, build.own_files()):
                set_mode(path, audience)
    if wanted:
        wanted.save(home / AUDIENCE_FILE)
        set_mode(home / AUDIENCE_FILE, wanted)
    else:
        (home / AUDIENCE_FILE).unlink()


def _with_folders(root: Path, names: Iterable[str]) -> list[Path]:
    files = [Path(name) for name in names]
    folders = {
        parent for folder in {f.parent for f in files} for parent in (folder, *folder.parents)
    }
    return [root / path for path in (*sorted(folders), *files)]


def outside_needs(toolchain: Toolchain, environment: Environment) -> list[Path]:
    """What a build's users need of the machine: its Python, MPI, libraries and modulefiles."""
    paths = [*run_time_paths(toolchain).values(), environment.from_modules.get("_LMFILES_", "")]
    listed = filter(None, ":".join(paths).split(":"))
    pythons = (toolchain.python.base, str(python_for_tool(toolchain.python)))
    return [Path(path) for path in (*pythons, toolchain.mpi.library, *listed)]


def access_error(
    layout: Layout, site: Site, outside: Iterable[Path], inside: Iterable[Path] = ()
) -> ProofError | None:
    """Names the paths that the users in `permissions` cannot read, judging by modes and not ACLs.

    The parent folders of `outside` are checked too. `inside` must list its own parents.
    """
    audience, home = Audience.of(site.permissions), layout.builds.parent
    if not audience or audience.read == "user":
        return None
    gid = audience.gid
    if audience.read == "world":
        gid = None
    elif gid is None:
        gid = home.stat().st_gid if home.exists() else os.getegid()
    ends = {end for path in outside for end in (path, path.resolve())}
    ways = sorted({folder for end in (*ends, home, home.resolve()) for folder in end.parents})
    barred = dict(_closed(ways, gid, may_list=False))
    barred |= _closed([*sorted(ends), *inside], gid, may_list=True)
    if not barred:
        return None
    who = "Other users" if gid is None else f"The members of group {_group_name(gid)}"
    shown = list(barred)[:_MOST_SHOWN]
    more = f" and {len(barred) - len(shown):,} more" if len(barred) > len(shown) else ""
    commands = "; ".join(shlex.join(["chmod", barred[path], str(path)]) for path in shown)
    return ProofError(
        f"{who} cannot read {', '.join(map(str, shown))}{more}, so they could not use the module "
        f"(permissions.read is {audience.read}).",
        fix="Use folders that they can read. If an ACL already gives them access, add "
        f"`permissions` to doctor.skip. To make these paths readable, run: {commands}",
    )


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def _closed(
    paths: Iterable[Path], gid: int | None, *, may_list: bool
) -> Iterator[tuple[Path, str]]:
    """Each path that a user of that group cannot use, with the argument for `chmod`."""
    for path in paths:
        try:
            status = path.stat()
        except OSError:  # Other checks report missing files.
            continue
        needed = (0o4 if may_list else 0) | (0o1 if status.st_mode & stat.S_IXUSR else 0)
        who, shift = ("g", 3) if status.st_gid == gid else ("o", 0)
        if status.st_mode >> shift & needed != needed:
            yield path, f"{who}+{'rX' if may_list else 'x'}"


def refuse_closed_build(build: Build, layout: Layout, site: Site, environment: Environment) -> None:
    """Raises if the users that `permissions` names could not use the build."""
    if not site.permissions or "permissions" in site.doctor.skip:
        return
    lock, home = build.record.lock, layout.builds.parent
    inventory = Inventory.load_if_intact(build.inventory_path)
    names = [build.record_path.name, *(inventory.files if inventory else ())]
    inside = [home, *(home / name for name in ("builds", *_TREES))]
    inside += [*home.glob("packages/[!.]*"), *home.glob("modules*/*")]
    outside = outside_needs(lock.toolchain, environment)
    outside += map(Path, lock.foreign_torch.paths if lock.foreign_torch else ())
    if error := access_error(layout, site, outside, inside + _with_folders(build.prefix, names)):
        raise error
