"""`status`, `use`, `env`, `pin`, `unpin` and `clean`."""

from __future__ import annotations

import dataclasses
import getpass
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invoke.context import Context
from invoke.exceptions import Exit

from buildkit.cli.command import command, open_site
from buildkit.cli.output import console, print_json, print_rows, size_text
from buildkit.cli.tasks.jobs import describe_jobs, follow_jobs, print_jobs
from buildkit.errors import BuildkitError, InputError

if TYPE_CHECKING:
    from buildkit.releases.publication import Publisher
    from buildkit.store.builds import Build, Builds


@command(follow="Show the submitted jobs to their end, and exit as `build` would.")
def status(
    _: Context, site: str = "", set_: Sequence[str] = (), follow: bool = False, json_: bool = False
) -> None:
    """List a site's builds, newest first, its last run, and its scheduler's jobs.

    Example: buildkit status --site vista
    """
    from buildkit.releases.publication import Publisher
    from buildkit.store.builds import Builds
    from buildkit.store.runs import finished_runs
    from buildkit.store.site_lookup import locate_site

    if follow:
        follow_jobs(site, set_, json_)
        return
    layout = locate_site(open_site(site, set_), os.environ)[1]
    builds, shelf, jobs = Builds(layout), Publisher(layout), describe_jobs(layout)
    current = (build := builds.current()) and build.id
    listed = [_describe(build, builds, shelf) for build in builds.all()]
    last = next(finished_runs(layout), None)
    closed = shelf.closed_to_group()
    if json_:
        print_json(
            {
                "current": current,
                "builds": listed,
                "last_run": last and last.model_dump(),
                "jobs": jobs,
                "modulepath": {"lmod": shelf.lua_modules, "environment-modules": shelf.tcl_modules},
                "closed_to_group": closed,
            }
        )
        return
    keys = ("id", "state", "created", "source", "mpi", "proof")
    rows = [["*" * (b["id"] == current), *(b[key] or "" for key in keys)] for b in listed]
    if rows:
        print_rows([["", *keys], *rows], header=True)
    for described in listed:
        for holder in described["pinned_by"]:
            console().print(f"{described['id']} is pinned by {holder}")
    console().print(f"{'Builds are' if rows else 'There are no builds'} in {layout.builds}")
    if build and shelf.module_of(build):
        _print_module_commands(shelf, closed)
    print_jobs(jobs)
    if last and last.exit_code:
        reason = (last.error or "").partition("\n")[0]
        console().print(f"The last run ended with {last.exit_code}: {reason}\nLogs: {last.logs}")


def _print_module_commands(shelf: Publisher, closed: Sequence[Path]) -> None:
    from buildkit.releases.modulefiles import MODULE_NAME

    folders = {shelf.tcl_modules: "Environment Modules", shelf.lua_modules: "Lmod"}
    for folder, system in folders.items():
        label = f"In {system}" if len(folders) > 1 else "As a module"
        use = shlex.join(["module", "use", str(folder)])
        console().print(f"{label}: {use} && module load {MODULE_NAME}")
    if closed:
        chmod = shlex.join(["chmod", "g+x", *map(str, closed)])
        console().print(f"Only you can reach it. If your group should too: {chmod}")


def _describe(build: Build, builds: Builds, shelf: Publisher) -> dict[str, Any]:
    from buildkit.releases.pins import pins_of
    from buildkit.store.builds import Record

    record = Record.load_if_intact(build.record_path)
    mpi = record and record.lock.toolchain.mpi
    module = shelf.module_of(build)
    proof = (run := builds.last_proof(build)) and run.proof
    return {
        "id": build.id,
        "state": builds.state(build),
        "prefix": str(build.prefix),
        "created": record and record.created.isoformat(timespec="minutes"),
        "source": record and str(record.lock.source),
        "commit": record and record.lock.source.commit,
        "mpi": mpi and f"{mpi.flavor} {mpi.version}",
        "mutable": record and record.mutable,
        "module": module,
        "activate": module and str(build.activation_link),
        "pinned_by": pins_of(build),
        "proof": proof and f"{proof.device}, {proof.placement}",
    }


def _require(build_id: str) -> None:
    if not build_id:
        raise InputError("No build was given.", fix="Add --build ID; `status` lists the ids.")


@command(build="The build's id, from `status`.")
def use(_: Context, site: str = "", set_: Sequence[str] = (), build: str = "") -> None:
    """Make a proved build the current one, as to roll back.

    Example: buildkit use --site vista --build 2.8.0-5f3a9c1e
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.operations import use_build

    _require(build)
    chosen = use_build(open_site(site, set_), os.environ, build, ConsoleReporter(console()))
    console().print(f"current is {chosen.id}")


@command(
    build="The build's id. Default: the current one.",
    venv="Make an environment of your own in this folder, on top of the build, and activate that.",
)
def env(
    _: Context, site: str = "", set_: Sequence[str] = (), build: str = "", venv: str = ""
) -> None:
    """Print the shell lines that activate a build.

    Example: eval "$(buildkit env --site vista --venv ~/my-env)"
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.operations import activation_for

    folder = Path(venv).expanduser().absolute() if venv else None
    reporter = ConsoleReporter(console(stderr=True))
    lines = activation_for(open_site(site, set_), os.environ, reporter, build_id=build, venv=folder)
    print(lines, end="")


def _open_build(site: str, overrides: Sequence[str], build_id: str) -> Build:
    from buildkit.store.builds import Builds
    from buildkit.store.site_lookup import locate_site

    return Builds(locate_site(open_site(site, overrides), os.environ)[1]).chosen(build_id)


@command(build="The build's id. Default: the current one.", why="A reason, for `status` to show.")
def pin(
    _: Context, site: str = "", set_: Sequence[str] = (), build: str = "", why: str = ""
) -> None:
    """Keep a build from `clean`, until `unpin`.

    Example: buildkit pin --site vista --build 2.8.0-5f3a9c1e --why "the runs for our paper"
    """
    from buildkit.releases.pins import add_pin

    chosen = _open_build(site, set_, build)
    add_pin(chosen, getpass.getuser(), why)
    console().print(f"{chosen.id} is pinned.")


@command(build="The build's id, from `status`.", user="Whose pin. Default: your own.")
def unpin(
    _: Context, site: str = "", set_: Sequence[str] = (), build: str = "", user: str = ""
) -> None:
    """Remove a pin that `pin` set, and the pins of your deleted environments.

    Example: buildkit unpin --site vista --build 2.8.0-5f3a9c1e
    """
    from buildkit.releases.pins import pins_of, remove_pin

    _require(build)
    chosen = _open_build(site, set_, build)
    remove_pin(chosen, user or getpass.getuser())
    others = "; ".join(pins_of(chosen))
    console().print(f"{chosen.id} is {f'still pinned by {others}' if others else 'not pinned'}.")


@command(
    keep="How many proved builds to keep. Default: the manifest's clean.keep.",
    mutable="Also delete develop installs, with their edits, and builds on your own torch.",
    trees="Also delete the site's source trees, with their object files.",
    caches="Also delete the workspace's mirrors, packages, wheels and compiler cache.",
    dry_run="Show what would be deleted, and delete nothing.",
)
def clean(
    _: Context,
    site: str = "",
    set_: Sequence[str] = (),
    keep: str = "",
    mutable: bool = False,
    trees: bool = False,
    caches: bool = False,
    dry_run: bool = False,
    json_: bool = False,
) -> None:
    """Delete old builds and logs, and what killed runs left. What may be in use stays.

    Example: buildkit clean --site vista --keep 5 --dry-run
    """
    from buildkit.cleanup.clean import CleanOptions, clean_site

    if keep and not (keep.isdecimal() and len(keep) < 10):
        raise InputError(f"--keep {keep} will not do.", fix="Give a whole number, such as 3.")
    options = CleanOptions(
        keep=int(keep) if keep else None,
        mutable=mutable,
        trees=trees,
        caches=caches,
        dry_run=dry_run,
    )
    done = clean_site(open_site(site, set_), os.environ, options)
    if json_:
        print_json({**dataclasses.asdict(done), "freed": done.freed, "dry_run": dry_run})
    else:
        verbs = {"keep" if dry_run else "kept": done.kept}
        verbs |= {"delete" if dry_run else "deleted": done.removed, "FAILED": done.failed}
        print_rows(
            [verb, item.kind, f"{size_text(item.size):>9}", f"{item.name}: {item.reason}"]
            for verb, items in verbs.items()
            for item in items
        )
        freed = f"{'Would free' if dry_run else 'Freed'} {size_text(done.freed)}."
        console().print(freed if done.removed or done.failed else "Nothing to delete.")
    if done.failed:
        raise Exit(code=BuildkitError.exit_code)
