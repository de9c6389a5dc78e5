"""What staff see before they confirm a reproduction: what it uses, and what is unavailable."""

from __future__ import annotations

import platform
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from buildkit.lock.lockfile import Patch
from buildkit.payload.redactor import Redactor
from buildkit.payload.text import read_text
from buildkit.source.build_downloads import own_patches
from buildkit.source.replay import package_sets
from buildkit.support.reproduce.confinement import Unmatched
from buildkit.support.reproduce.manifest import (
    explicit_settings,
    flattened,
    lacks_mpi,
    missing_secrets,
)
from buildkit.support.reproduce.paths import is_readable
from buildkit.support.reproduce.plan import ReproductionPlan

_PROGRAM_KEYS = re.compile(
    r"modules|python|compilers\.|mpi\.(home|cc|cxx|archive|configure)|gpu\.home|launch\.launcher"
)
_HIERARCHY = re.compile(r"MODULEPATH|\bmodule\s+use\b")
_NEEDED_KEYS = re.compile(
    r"compilers\.|mpi\.(home|cc|cxx)|gpu\.home|launch\.launcher|nccl|cudnn|blas|nvshmem|patches"
    r"|build\.torch"
)


def summary(plan: ReproductionPlan) -> str:
    """One sentence on what the reproduction will do."""
    if plan.existing:
        build = f"use the user's build as it is, in {plan.existing.prefix}"
    elif version := plan.ticket.stock_version:
        build = f"install torch {version} with pip"
    else:
        build = "compile the user's build again"
    program = "the user's program" if plan.replay and plan.replay.program else "an allreduce test"
    return f"Plan: {build}, then run {program} on two ranks."


def what_is_used(plan: ReproductionPlan) -> dict[str, list[str]]:
    """The lines to show, by heading. Every value of the manifest appears under some heading."""
    used: dict[str, list[str]] = {
        "build": [f"{plan.existing.prefix}, as it is"] if plan.existing else [],
        "source": list(_source(plan)),
        "patches": list(_patches(plan)),
        "programs": [],
        "variables": [f"{name}={value} (as built)" for name, value in plan.as_built.items()],
        "packages": list(_packages(plan)),
        "other settings": [],
    }
    for key, value in flattened(explicit_settings(plan.site)):
        section, _, name = key.partition(".env.")
        if name:
            used["variables"].append(f"{name}={value} ({section})")
        elif key.startswith("source."):
            used["source"] += [f"{key}: {value}"] if not plan.ticket.stock_version else []
        elif key != "patches" or not plan.ticket.lock:
            heading = "programs" if _PROGRAM_KEYS.match(key) else "other settings"
            used["patches" if key == "patches" else heading].append(f"{key}: {value}")
    if replay := plan.replay:
        start = [replay.launcher or plan.site.launch.launcher, *replay.arguments, "python"]
        program = replay.program or ["(the smoke test's allreduce)"]
        used["programs"] += [f"launch: module {command}" for command in replay.modules]
        used["programs"] += [f"launch: {shlex.join(start)} {' '.join(program)}"]
        used["programs"] += [f"from the bundle: programs/{file.name}" for file in replay.files]
        for name, value in (replay.variables | replay.exports).items():
            used["variables"].append(f"{name}={value} (replay)")
    # The staff member's own secrets have replaced the user's redacted ones.
    redactor = Redactor(plan.environ)
    return {title: list(map(redactor.text, lines)) for title, lines in used.items() if lines}


def patches_of(plan: ReproductionPlan) -> list[Patch]:
    lock = plan.ticket.lock
    extras = (patch for extra in (lock.extras if lock else ()) for patch in extra.patches)
    return [*own_patches(lock.patches if lock else ()), *extras]


def _source(plan: ReproductionPlan) -> Iterator[str]:
    ticket = plan.ticket
    if ticket.stock_version:
        yield f"torch {ticket.stock_version} from pip's index, with nothing compiled"
    elif source := ticket.source:
        yield from ["all of it from the bundle"] if source.whole else []
    elif ticket.lock and not plan.overrides("source.ref", "source.path"):
        pin = ticket.lock.source
        files = f"files with digest {pin.snapshot}" if pin.snapshot else f"none: {pin}"
        yield f"commit {pin.commit}" if pin.commit else files


def _patches(plan: ReproductionPlan) -> Iterator[str]:
    for patch in patches_of(plan):
        files = re.findall(r"^(?:\+\+\+|---|rename to) (?:[ab]/)?(\S+)", patch.text, re.MULTILINE)
        yield f"{patch.name}: {', '.join(dict.fromkeys(f for f in files if f != '/dev/null'))}"
    if source := plan.ticket.source:
        yield from (f"edited: {name}" for name in source.changed if name not in source.left_out)
        yield from (f"deleted: {name}" for name in source.deleted)
    for extra in plan.ticket.lock.extras if plan.ticket.lock else ():
        if extra.check:
            yield f"extras.{extra.name}: a check script that the user wrote"


def _packages(plan: ReproductionPlan) -> Iterator[str]:
    if lock := plan.ticket.lock:
        pins = (f"{p.name} {p.version}" for one in package_sets(lock) for p in one.packages)
        yield from filter(None, [", ".join(dict.fromkeys(pins))])
    elif (torch := plan.ticket.torch) and torch.packages:
        yield f"the user's version of each that is needed (the bundle lists {len(torch.packages)})"


def what_is_unmatched(plan: ReproductionPlan) -> list[Unmatched]:
    """Runs nothing and loads no module, because staff have not confirmed the plan yet."""
    files = () if plan.existing else _files(plan)
    return [*files, *_modules(plan), *_machine(plan), *_left_out(plan)]


def _files(plan: ReproductionPlan) -> Iterator[Unmatched]:
    ticket, site = plan.ticket, plan.site
    for key, value in flattened(site.model_dump(exclude_none=True)):
        is_ours = value.startswith(str(plan.workspace.folder))
        if _NEEDED_KEYS.match(key) and value[:1] == "/" and not (is_ours or is_readable(value)):
            yield Unmatched(
                f"{key} is {value}, which cannot be read here.",
                f"Add --set {key}=PATH, or --map THEIR_FOLDER=YOUR_FOLDER.",
            )
    tools = ticket.lock.toolchain if ticket.lock else None
    torch = ticket.torch
    version = tools.python.version if tools else torch.python_version if torch else ""
    if version and not site.python and not plan.overrides("modules"):
        yield Unmatched(
            f"The user's Python {version} was not found here, so python3 is used.",
            "Add --set python=PATH.",
        )
    if lacks_mpi(ticket, plan.paths) and ticket.bundle:
        is_hidden = plan.replay and plan.replay.gone
        hidden = " It is hidden from the ranks, to repeat the failure." if is_hidden else ""
        yield Unmatched(
            f"{ticket.bundle.contents.lost[0]} is gone, here as on the user's machine, so the "
            f"build uses another MPI.{hidden}",
            "To choose that MPI, add --set mpi.home=FOLDER.",
        )
    elif tools:
        named = {"compilers.cxx": tools.cxx.path, "mpi.cc": tools.mpi.c.path}
        for key, path in named.items():
            if not is_readable(plan.paths.inputs(path)) and not plan.overrides(key.split(".")[0]):
                yield Unmatched(f"The user's {path} cannot be read here.", f"Add --set {key}=PATH.")


def _modules(plan: ReproductionPlan) -> Iterator[Unmatched]:
    replayed = plan.replay.modules if plan.replay else []
    commands = [command.split() for command in dict.fromkeys([*plan.site.modules, *replayed])]
    folders = [folder for verb, *rest in commands if verb == "use" for folder in rest]
    folders += filter(None, plan.environ.get("MODULEPATH", "").split(":"))
    for name in (name for verb, *rest in commands if verb == "load" for name in rest):
        paths = (Path(folder, name + end) for folder in folders for end in ("", ".lua"))
        if not (found := list(filter(is_readable, paths))):
            yield Unmatched(
                f"Module {name} is not on MODULEPATH.",
                "Run `module use FOLDER` first, or add --set 'modules=[A,B]'.",
            )
        elif any(map(_extends_module_path, found)):
            return  # In a hierarchy, only loading this one would show what it offers.


def _extends_module_path(module: Path) -> bool:
    files = module.rglob("*") if module.is_dir() else [module]
    return any(_HIERARCHY.search(read_text(file)) for file in files)


def _machine(plan: ReproductionPlan) -> Iterator[Unmatched]:
    ticket, ours = plan.ticket, platform.machine()
    machine = ticket.bundle.contents.machine if ticket.bundle else None
    recorded = ticket.lock.toolchain.platform.partition(" ")[0] if ticket.lock else None
    if (theirs := recorded or (machine and machine.architecture) or ours) != ours:
        yield Unmatched(
            f"The user's CPU is {theirs}, but this host's is {ours}.", f"Run this on {theirs}."
        )
    if machine and machine.container:
        yield Unmatched(f"The user ran in the image {machine.container}.", "Run this inside it.")
    if plan.site.scheduler and not plan.overrides("scheduler.account") and not plan.request.here:
        yield Unmatched(
            "The jobs will not be charged to the user's account.",
            "Add --set scheduler.account=YOURS, or --here to submit no jobs.",
        )
    if ticket.stock_version and ticket.torch and ticket.torch.installer == "conda":
        yield Unmatched(
            "The user installed torch with conda, but pip's torch is used here.",
            "If it works here, try conda's torch by hand.",
        )


def _left_out(plan: ReproductionPlan) -> Iterator[Unmatched]:
    for key in missing_secrets(plan.ticket, plan.site):
        yield Unmatched(f"{key} held a secret, which was removed.", f"Add --set {key}=VALUE.")
    if (source := plan.ticket.source) and source.left_out:
        yield Unmatched(
            f"The bundle left out {', '.join(source.left_out[:5])}"
            f"{' and more' * bool(source.left_out[5:])}.",
            f"After this run, copy them into {plan.workspace.source} and run it again.",
        )
    is_known = plan.ticket.stock_version or (source and (source.whole or source.commit))
    if plan.ticket.is_by_hand and not is_known and not plan.overrides("source"):
        yield Unmatched(
            "The bundle does not hold the user's checkout, so the source is a guess.",
            "Add --set source.git=URL --set source.ref=COMMIT.",
        )
    torch, record = plan.ticket.torch, plan.ticket.bundle and plan.ticket.bundle.record
    if record and torch and torch.prefix and Path(torch.prefix).name != record.id:
        yield Unmatched(
            f"The user ran in {torch.prefix}. Here the ranks get only the build's own packages.",
            "If the program needs more packages, install them in a venv on the build. `diff` lists "
            "those that the user had.",
        )
    if plan.replay and plan.replay.left_out:
        yield Unmatched(
            f"This part of the user's command is not run: {shlex.join(plan.replay.left_out)}",
            "Run it yourself afterwards, in `buildkit shell`.",
        )
