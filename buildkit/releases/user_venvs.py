"""A user's own virtual environment on top of a build, which pins that build."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import digest_of, printable, remove, write_atomically
from buildkit.formats import Stored
from buildkit.process import Runner
from buildkit.releases.site_copy import owner_command
from buildkit.releases.venv_constraints import (
    CONSTRAINTS,
    compiled_versions,
    own_packages,
    requirements_of,
    write_constraints,
    write_placeholders,
)
from buildkit.releases.venv_relocation import relocate
from buildkit.store.builds import Build
from buildkit.store.guard import guard_of, install_guard
from buildkit.store.permissions import share
from buildkit.store.wheel_install import site_packages

_MARK = "buildkit-overlay.json"
#: It finds the Python beside itself, so that a copy of the environment installs into the copy.
_PIP = '#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/python" -m pip "$@"\n'


class Overlay(Stored):
    """Kept in the environment, and as the pin in the site's `pins` folder."""

    FORMAT = "buildkit-overlay"

    venv: str
    prefix: str


def add_search_folders(venv: Path, name: str, folders: list[str]) -> None:
    """Lets `venv` import from `folders` after its own packages, with their .pth files obeyed."""
    lines = (f"import site; site.addsitedir({folder!a})\n" for folder in folders)
    write_atomically(site_packages(venv) / f"{name}.pth", "".join(lines))


def base_build_of(venv: Path) -> Build | None:
    overlay = Overlay.load_if_intact(venv / _MARK)
    return Build(Path(overlay.prefix)) if overlay else None


def make_overlay(venv: Path, build: Build, runner: Runner) -> None:
    refuse_occupied(venv)
    _pin(venv, build)  # First, so that a refusal leaves nothing behind.
    _attach(venv, build, runner)
    # pip comes from the build. The constraints make it refuse a package that needs another torch.
    write_atomically(
        venv / "pip.conf", f"[install]\nconstraint = {(venv / CONSTRAINTS).as_uri()}\n"
    )
    for script in (venv / "bin/pip", venv / "bin/pip3"):
        script.touch(0o777)
        script.write_text(_PIP)
    Overlay(venv=str(venv), prefix=str(build.prefix)).save(venv / _MARK)


def refuse_occupied(venv: Path) -> None:
    if venv.exists() and (not venv.is_dir() or any(venv.iterdir())):
        raise InputError(
            f"{venv} already exists and holds other files.",
            fix="Give --venv a new or empty folder.",
        )


def _attach(venv: Path, build: Build, runner: Runner) -> None:
    python = Path(build.record.lock.toolchain.python.base)
    if (venv / "bin/python").resolve() != python.resolve():
        for link in filter(Path.is_symlink, list(venv.glob("bin/python*"))):
            link.unlink()  # The venv module would keep them.
        runner.run([python, "-I", "-m", "venv", "--without-pip", venv])
    add_search_folders(venv, "build", [str(site_packages(build.prefix))])
    _protect_torch(venv, build)


def _protect_torch(venv: Path, build: Build) -> None:
    write_constraints(venv, build)
    write_placeholders(venv, build)
    install_guard(site_packages(venv))


def discard_overlay(venv: Path, build: Build) -> None:
    """Undoes `make_overlay`, and leaves the folder empty."""
    for entry in venv.glob("*"):
        remove(entry)
    _unpin(venv, build)


def reopen_overlay(venv: Path, build: Build) -> None:
    """Pins an environment that has no pin yet, and corrects one that was moved or copied."""
    if not build.is_recorded:
        raise missing_build_error(venv, build)
    _pin(_follow_folder(venv, build), build)
    if os.access(venv, os.W_OK):  # It may be from an earlier buildkit, or pip may have changed it.
        (write_placeholders if guard_of(venv) else _protect_torch)(venv, build)


def missing_build_error(venv: Path, build: Build) -> InputError:
    move = shlex.join(["buildkit", "env", "--move", "--venv", str(venv)])
    return InputError(
        f"The environment {venv} was made on the build {build.prefix}, which is gone.",
        fix=f'To move the environment to the current build, run: eval "$({move})"',
    )


def _follow_folder(venv: Path, build: Build) -> Path:
    """Corrects an environment that was moved or copied. Returns the path that its files name."""
    made_at = Path(Overlay.load(venv / _MARK).venv)
    if made_at.resolve() == venv.resolve():
        return made_at
    if build.is_recorded:
        _pin(venv, build)
    relocate(made_at, venv)
    Overlay(venv=str(venv), prefix=str(build.prefix)).save(venv / _MARK)
    return venv


def move_overlay(venv: Path, old: Build, new: Build, runner: Runner) -> list[str]:
    """Puts the environment on another build. Returns its packages with code compiled for torch."""
    ours, theirs = (site_packages(folder).parent.name for folder in (venv, new.prefix))
    if ours != theirs:
        raise InputError(
            f"{venv} cannot move to build {new.id}: its packages are for {ours}, and that build "
            f"has {theirs}.",
            fix="Install the same packages in a new environment: buildkit env --export my-env.json "
            f'--venv {shlex.quote(str(venv))} && eval "$(buildkit env --restore my-env.json '
            f'--build {new.id} --venv ~/new-env)"',
        )
    own, versions = own_packages(venv), compiled_versions(new)
    needs = [(name, need) for name, one in own.items() for need in requirements_of(one)]
    unmet = [
        f"{name} needs {need.name}{need.specifier}"
        for name, need in needs
        if need.name in versions and not need.specifier.contains(versions[need.name], True)
    ]
    if unmet:
        raise InputError(
            f"{venv} cannot move to build {new.id}, which has torch {versions['torch']}: "
            f"{', '.join(unmet)}.",
            fix="Uninstall those packages, run this again, and then install versions of them that "
            "accept the new build.",
        )
    venv = _follow_folder(venv, old)
    _pin(venv, new)
    _attach(venv, new, runner)
    Overlay(venv=str(venv), prefix=str(new.prefix)).save(venv / _MARK)
    if old.prefix.resolve() != new.prefix.resolve():
        _unpin(venv, old)
    on_torch = {name for name, need in needs if need.name == "torch"}
    return sorted(n for n in on_torch if any(f.suffix == ".so" for f in own[n].files or ()))


def _pin_path(venv: Path, build: Build) -> Path:
    return build.pins / f"{digest_of(str(venv))[:16]}.json"


def _unpin(venv: Path, build: Build) -> None:
    with contextlib.suppress(OSError):  # There may be none, or it may be a colleague's.
        _pin_path(venv, build).unlink()


def _pin(venv: Path, build: Build) -> None:
    pin = _pin_path(venv, build)
    try:
        if not pin.exists():
            Overlay(venv=str(venv), prefix=str(build.prefix)).save(pin)
            share(pin)
    except OSError as error:
        if not any(build.pins.glob("by-*.json")):
            raise unpinnable_error(build, error) from error


def unpinnable_error(build: Build, error: OSError) -> InputError:
    return InputError(
        f"`clean` could delete build {build.id} while you use it, because no pin can be written "
        f"to {build.pins}: {error.strerror}.",
        fix="Ask the build's owner to set permissions.read in the manifest, which lets users pin "
        f"builds, or to run: {owner_command(build, 'pin', '--build', build.id)}",
    )


def venv_pins(build: Build) -> Iterator[tuple[Path, str, bool]]:
    """Each pin of an environment, with that environment's path and whether it is still there."""
    for pin in sorted(build.pins.glob(f"{'[0-9a-f]' * 16}.json")):
        name, is_there = str(pin), False
        try:
            if pin.is_file() and (overlay := Overlay.load_if_intact(pin)):
                name = printable(overlay.venv)
                base = base_build_of(Path(overlay.venv))
                is_there = base is not None and base.prefix.resolve() == build.prefix.resolve()
        except (OSError, InputError, ValueError):  # Another user's, so it may well be there.
            is_there = True
        yield pin, name, is_there
