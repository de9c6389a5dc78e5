"""Ranks in an Apptainer or Singularity image, with the launcher outside."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.errors import InputError, PreflightError
from buildkit.gpu import VENDORS
from buildkit.machine.environment import Environment, join_paths
from buildkit.payload.node.container import name_in_use
from buildkit.store.builds import Build
from buildkit.store.shared_packages import shared_links

_SYSTEM_FOLDER = re.compile(r"/|/usr|(/usr)?/(lib(64)?|s?bin)(/.*)?")


@dataclass(frozen=True)
class Container:
    program: str
    image: str
    vendor: str
    binds: tuple[str, ...] = ()
    #: The build that is bound in, for an image without a torch of its own.
    build: Build | None = None
    #: The user's own environment on top of that build.
    venv: Path | None = None
    #: PYTHONPATH inside, once the image has been inspected.
    python_path: str | None = None
    #: The file that `import torch` loads inside, once the image has been inspected.
    torch: str | None = None

    def __post_init__(self) -> None:
        if odd := next((folder for folder in self.binds if re.search("[,:]", folder)), None):
            raise InputError(
                f"{odd} cannot be bound into a container, because its name has a comma or colon.",
                fix="Rename it, or work from another folder.",
            )

    @property
    def prefix(self) -> str:
        """The prefix of the runtime's variables. Apptainer is often installed as `singularity`."""
        return "SINGULARITY" if Path(self.program).resolve().name == "singularity" else "APPTAINER"

    def binding(self, folders: Iterable[str | Path]) -> Container:
        return replace(self, binds=tuple(_outermost([*self.binds, *_without_system(folders)])))

    def with_build(self, build: Build, venv: Path | None = None) -> Container:
        folders = [*folders_of(build), *([str(venv)] if venv else [])]
        return replace(self, build=build, venv=venv).binding(folders)

    def command(self) -> list[str]:
        binds = [word for folder in self.binds for word in ("--bind", folder)]
        gpu = VENDORS[self.vendor].container_flags if self.vendor in VENDORS else ()
        return [self.program, "exec", *gpu, *binds, self.image]

    def variables(self, environ: Mapping[str, str], hook: Path | None = None) -> dict[str, str]:
        """Returns the variables that make the container runtime set our search paths inside.

        By default it replaces those paths, and evaluates values in a shell. Entries that `environ`
        already passes to it, such as a module's, follow ours. `hook` is put first on PYTHONPATH.
        """
        paths: dict[str, str | Path | None] = {}
        if self.build:
            paths["PREPEND_PATH"] = (self.venv or self.build.prefix) / "bin"
            paths["LD_LIBRARY_PATH"] = self.build.record.lock.variables.get("LD_LIBRARY_PATH")
        if hook and self.python_path is not None:
            paths["PYTHONPATH"] = join_paths(hook, self.python_path)
        variables = {f"{self.prefix}_NO_EVAL": "1"}
        for path, ours in paths.items():
            name = name_in_use(self.prefix, f"ENV_{path}", environ)
            variables |= {name: join_paths(ours, environ.get(name))} if ours else {}
        return variables


def _without_system(folders: Iterable[str | Path]) -> list[str]:
    """Drops system folders, because the image has its own."""
    return [str(folder) for folder in folders if not _SYSTEM_FOLDER.fullmatch(str(folder))]


def _outermost(folders: Iterable[str]) -> list[str]:
    own = sorted(set(map(Path, folders)))
    return [str(folder) for folder in own if not any(parent in own for parent in folder.parents)]


def folders_of(build: Build) -> list[str]:
    """All that a build needs at run time, apart from the system's libraries."""
    lock = build.record.lock
    folders = [
        str(build.prefix),
        *map(str, shared_links(build.prefix).values()),
        str(Path(lock.toolchain.python.base).parent.parent),
        lock.toolchain.mpi.home,
        *lock.variables.get("LD_LIBRARY_PATH", "").split(":"),
        *(lock.foreign_torch.paths if lock.foreign_torch else ()),
    ]
    present = (folder for folder in folders if folder[:1] == "/" and Path(folder).is_dir())
    return _outermost(_without_system(present))


def find_container(
    image: str, vendor: str, binds: Iterable[str], environment: Environment, *, dry_run: bool
) -> Container:
    """`binds` are the site's bind mounts, which may include system files such as libfabric."""
    path = Path(image).expanduser().absolute()
    if "://" in image or not (dry_run or path.exists()):
        raise InputError(
            f"--container {image}: there is no such file or folder.",
            fix="Give an image file on a file system that all hosts share. To get one from a "
            "registry, run `apptainer pull` first, so that the ranks do not each download it.",
        )
    user_path = environment.environ.get("PATH", "").split(":")
    found = (environment.which(name, first=user_path) for name in ("apptainer", "singularity"))
    program = next(filter(None, found), "apptainer" if dry_run else None)
    if not program:
        raise PreflightError(
            "Neither apptainer nor singularity was found.",
            fix="Load a module that provides one, such as tacc-apptainer, or install Apptainer.",
        )
    return Container(program, str(path), vendor, tuple(binds))


def forced_names(variables: Mapping[str, str]) -> list[str]:
    """The variables that must override the image's own."""
    exempt = re.compile(r"PATH|LD_LIBRARY_PATH|PYTHONPATH|VIRTUAL_ENV|(APPTAINER|SINGULARITY).*")
    return [name for name in variables if not exempt.fullmatch(name)]
