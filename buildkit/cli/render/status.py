"""What `status` prints about a site's builds, modules, jobs and last run."""

import shlex
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from buildkit.cli.render.output import console, print_json, print_rows
from buildkit.releases.pins import pins_of
from buildkit.releases.publication import Publisher
from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds, Record
from buildkit.store.permissions import Audience
from buildkit.store.runs import finished_runs


def print_status(layout: Layout, jobs: Sequence[dict[str, str]], *, as_json: bool) -> None:
    builds, publisher = Builds(layout), Publisher(layout)
    current = (build := builds.current()) and build.id
    listed = [_describe_build(build, builds, publisher) for build in builds.all()]
    last = next(finished_runs(layout), None)
    closed = publisher.closed_to_group()
    if as_json:
        print_json(
            {
                "current": current,
                "builds": listed,
                "last_run": last and last.model_dump(),
                "jobs": jobs,
                "modulepath": {
                    "lmod": publisher.lua_modules,
                    "environment-modules": publisher.tcl_modules,
                },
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
    if build and publisher.module_of(build):
        _print_module_commands(publisher, closed)
    _print_jobs(jobs)
    if last and last.exit_code:
        reason = (last.error or "").partition("\n")[0]
        console().print(
            f"The last run ended with exit code {last.exit_code}: {reason}\nLogs: {last.logs}"
        )


def _describe_build(build: Build, builds: Builds, publisher: Publisher) -> dict[str, Any]:
    record = Record.load_if_intact(build.record_path)
    mpi = record and record.lock.toolchain.mpi
    module = publisher.module_of(build)
    proof = (run := builds.last_proof(build)) and run.proof
    return {
        "id": build.id,
        "state": builds.state(build),
        "prefix": str(build.prefix),
        "created": record and record.created.isoformat(timespec="minutes"),
        "source": record and str(record.lock.source),
        "commit": record and record.lock.source.commit,
        "backend": record and (record.lock.backend or "unguarded"),
        "mpi": mpi and f"{mpi.flavor} {mpi.version}",
        "mutable": record and record.mutable,
        "module": module,
        "activate": module and str(build.activation_link),
        "pinned_by": pins_of(build),
        "proof": proof and f"{proof.device}, {proof.placement}",
    }


def _print_module_commands(publisher: Publisher, closed: Sequence[Path]) -> None:
    folders = {publisher.tcl_modules: "Environment Modules", publisher.lua_modules: "Lmod"}
    for folder, system in folders.items():
        label = f"In {system}" if len(folders) > 1 else "As a module"
        use = shlex.join(["module", "use", str(folder)])
        console().print(f"{label}: {use} && module load {publisher.names[0]}")
    folder = publisher.lua_modules
    if closed:
        chmod = shlex.join(["chmod", "g+x", *map(str, closed)])
        console().print(f"Only you can load it. To let your group load it too, run: {chmod}")
    elif not Audience.at(folder) and not folder.stat().st_mode & stat.S_IXOTH:
        console().print("Only your group can load it. For all users, set permissions.read: world.")


def _print_jobs(jobs: Sequence[dict[str, str]]) -> None:
    if any(job["state"] not in ("completed", "not needed") for job in jobs):
        keys = ("name", "id", "state", "detail")
        print_rows([["job", *keys[1:]], *([job[key] for key in keys] for job in jobs)], header=True)
        console().print(f"Their scripts and output are in {Path(jobs[0]['script']).parent}")
