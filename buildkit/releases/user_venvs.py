"""A user's own virtual environment on top of a build, which pins that build."""

from __future__ import annotations

from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import digest_of, printable, write_atomically
from buildkit.formats import Stored
from buildkit.process import Runner
from buildkit.releases.venv_relocation import relocate
from buildkit.store.builds import Build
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
    if venv.exists() and (not venv.is_dir() or any(venv.iterdir())):
        raise InputError(f"{venv} holds other files.", fix="Give --venv a new or empty folder.")
    _pin(venv, build)  # First, so that a refusal leaves nothing behind.
    runner.run([build.record.lock.toolchain.python.base, "-I", "-m", "venv", "--without-pip", venv])
    add_search_folders(venv, "build", [str(site_packages(build.prefix))])
    # pip comes from the build. The constraint makes it refuse a package that needs another torch.
    write_atomically(venv / "constraints.txt", f"torch==={build.record.torch_version}\n")
    write_atomically(
        venv / "pip.conf", f"[install]\nconstraint = {(venv / 'constraints.txt').as_uri()}\n"
    )
    for script in (venv / "bin/pip", venv / "bin/pip3"):
        script.touch(0o777)
        script.write_text(_PIP)
    Overlay(venv=str(venv), prefix=str(build.prefix)).save(venv / _MARK)


def reopen_overlay(venv: Path, build: Build) -> None:
    """Pins an environment that has no pin yet, and corrects one that was moved or copied."""
    if not build.is_recorded:
        raise InputError(
            f"{venv} stands on {build.prefix}, which is gone.", fix="Give --venv a new folder."
        )
    made_at = Path(Overlay.load(venv / _MARK).venv)
    if made_at.resolve() == venv.resolve():
        _pin(made_at, build)
        return
    _pin(venv, build)
    relocate(made_at, venv)
    Overlay(venv=str(venv), prefix=str(build.prefix)).save(venv / _MARK)


def _pin(venv: Path, build: Build) -> None:
    pin = build.pins / f"{digest_of(str(venv))[:16]}.json"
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
        fix=f"Ask the build's owner to run `pin --build {build.id}`, then run this again.",
    )


def pinned_by(build: Build) -> list[str]:
    """The environments that may depend on the build.

    One that is no longer at its path still counts, since a move looks just like a deletion.
    """
    return [
        venv if is_there else f"{venv} (moved or deleted; if deleted, run `unpin`)"
        for venv, is_there in (_venv(pin, build) for pin in _pins(build))
    ]


def pins_of_missing_venvs(build: Build) -> list[Path]:
    return [pin for pin in _pins(build) if not _venv(pin, build)[1]]


def _pins(build: Build) -> list[Path]:
    return sorted(build.pins.glob(f"{'[0-9a-f]' * 16}.json"))


def _venv(pin: Path, build: Build) -> tuple[str, bool]:
    """The pin's environment, and whether it is still there."""
    name = str(pin)
    try:
        if not (overlay := Overlay.load_if_intact(pin)):
            return name, False
        name = printable(overlay.venv)
        base = base_build_of(Path(overlay.venv))
        return name, base is not None and base.prefix.resolve() == build.prefix.resolve()
    except PermissionError:  # Another user's, so it may well be there.
        return name, True
