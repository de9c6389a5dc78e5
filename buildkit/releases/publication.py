"""Publishes proved builds to their users, as activation scripts and modulefiles."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildkit.files import link_atomically, write_atomically
from buildkit.machine.modules import cray_library_path
from buildkit.payload.redactor import Redactor
from buildkit.redaction import restored
from buildkit.releases.activation import activation_script, own_variables
from buildkit.releases.modulefiles import MODULE_NAME, Modulefile, lua_default, tcl_default
from buildkit.site.layout import Layout
from buildkit.site.model import Launch
from buildkit.store.builds import Build, Builds, Record
from buildkit.store.permissions import closed_folders, make_shared_folder, share
from buildkit.toolchain.build_variables import overlay


@dataclass(frozen=True)
class Publisher:
    """Writes scripts and modulefiles beside the builds, since launch settings can change."""

    layout: Layout

    @property
    def _home(self) -> Path:
        return self.layout.builds.parent

    @property
    def lua_modules(self) -> Path:
        """For `module use` in Lmod."""
        return self._home / "modules"

    @property
    def tcl_modules(self) -> Path:
        """The same folder, unless Lmod would fail on a Tcl file there: it does not quote paths."""
        is_plain = re.fullmatch(r"[\w./+,=@%-]+", str(self._home), re.ASCII)
        return self.lua_modules if is_plain else self._home / "modules-tcl"

    def script(self, build: Build) -> Path:
        return self._home / "activate" / f"{build.id}.sh"

    def _modulefiles(self, build: Build) -> tuple[Path, Path]:
        lua, tcl = self.lua_modules / MODULE_NAME, self.tcl_modules / MODULE_NAME
        return lua / f"{build.id}.lua", tcl / build.id

    def module_of(self, build: Build) -> str | None:
        is_offered = all(path.exists() for path in self._modulefiles(build))
        return f"{MODULE_NAME}/{build.id}" if is_offered else None

    def offer(self, build: Build, launch: Launch, *, replace: bool) -> None:
        """Publishes a build that has passed its proof. `replace` also rewrites files that exist."""
        current = (builds := Builds(self.layout)).current()
        # If `current` had no modulefile, this build would become the default module.
        is_left_out = current and current != build and not self.module_of(current)
        if current and is_left_out and builds.state(current) == "proved":
            self._write(current, current.record.lock.site.launch, replace=False)
        self._write(build, launch, replace=replace)

    def _write(self, build: Build, launch: Launch, *, replace: bool) -> None:
        build.make_pins_folder()
        lock, current = build.record.lock, self.layout.current
        mpi = lock.toolchain.mpi
        without_secrets = restored(Redactor(os.environ, launch.env).variables(launch.env), {})
        launch = launch.model_copy(update={"env": without_secrets})
        own = own_variables(lock.toolchain, launch, build.prefix)
        modulefile = Modulefile(
            f"PyTorch {build.record.torch_version} with {mpi.flavor} {mpi.version}, {lock.source}",
            lock.site.modules,
            overlay(cray_library_path(lock.variables), own),
        )
        lua, tcl = self._modulefiles(build)
        # The default is written first, because without it the newest version would be the default.
        texts = {tcl.with_name(".modulerc"): tcl_default(current)}
        if lua.parent != tcl.parent:
            texts[lua.with_name(".modulerc.lua")] = lua_default(current)
        texts[self.script(build)] = activation_script(build, launch)
        texts |= {lua: modulefile.lua(), tcl: modulefile.tcl()}
        for path, text in texts.items():
            if not path.exists() or (replace and _read(path) != text):
                make_shared_folder(path.parent)
                staged = self._home / ".offering"  # So that no user meets a file still closed.
                write_atomically(staged, text)
                if path.exists():
                    shutil.copymode(path, staged)
                else:
                    share(staged)
                staged.replace(path)
        if not build.activation_link.is_symlink():
            target = Path("../..", self.script(build).relative_to(self._home))
            link_atomically(build.activation_link, target)

    def withdraw(self, build: Build) -> None:
        for path in (*reversed(self._modulefiles(build)), self.script(build)):
            path.unlink(missing_ok=True)

    def closed_to_group(self) -> list[Path]:
        """The folders that keep the group from reaching what `current` needs."""
        current = Builds(self.layout).current()
        if not current or not (record := Record.load_if_intact(current.record_path)):
            return []
        toolchain = record.lock.toolchain
        return closed_folders([self._home, toolchain.python.base, toolchain.mpi.library])

    def offered(self) -> list[Build]:
        scripts = (self._home / "activate").glob("[!.]*.sh")
        return [Build(self.layout.builds / script.stem) for script in scripts]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape")


@contextlib.contextmanager
def unpublish_unproved_afterwards(layout: Layout) -> Iterator[None]:
    """Wraps a run that may fail a build or move `current`, then unpublishes unproved builds.

    `current` keeps its module after a failed proof: one bad node must not stop every user's job.
    """
    try:
        yield
    finally:
        builds, publisher = Builds(layout), Publisher(layout)
        for build in publisher.offered():
            if build != builds.current() and builds.state(build) != "proved":
                publisher.withdraw(build)
