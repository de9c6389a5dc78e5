"""Publishes proved builds to their users, as activation scripts and modulefiles."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import link_atomically, write_atomically
from buildkit.machine.environment import Environment
from buildkit.machine.modules import cray_library_path
from buildkit.process import Runner
from buildkit.releases.access import apply_permissions, refuse_closed_build
from buildkit.releases.activation import (
    BUILD_VARIABLE,
    activation_script,
    command_folder,
    own_variables,
    run_time_variables,
)
from buildkit.releases.modulefiles import Modulefile, help_text, lua_modulerc, tcl_modulerc
from buildkit.releases.site_copy import manifest_text, without_secrets
from buildkit.releases.tool_copy import command_script, copy_tool
from buildkit.site.layout import Layout, published_manifest
from buildkit.site.manifest import load_manifest
from buildkit.site.model import Launch, Site
from buildkit.site.publishing import Module
from buildkit.store.builds import Build, Builds, Record
from buildkit.store.permissions import Audience, closed_folders, make_shared_folder, share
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

    def _published_site(self) -> Site | None:
        with contextlib.suppress(InputError, OSError):
            return load_manifest(str(published_manifest(self._home)), {}).resolve({})[0]
        return None

    @cached_property
    def names(self) -> list[str]:
        """module.name, and then earlier names. Users' scripts may still load those."""
        site, found = self._published_site(), sorted(self.tcl_modules.glob("*/.modulerc"))
        earlier = (file.parent.name for file in found if "Written by buildkit" in _read(file))
        return list(dict.fromkeys([(site.module if site else Module()).name, *earlier]))

    def _modulefiles(self, build: Build, name: str) -> tuple[Path, Path]:
        return self.lua_modules / name / f"{build.id}.lua", self.tcl_modules / name / build.id

    def module_of(self, build: Build) -> str | None:
        names = (n for n in self.names if all(map(Path.exists, self._modulefiles(build, n))))
        return next((f"{name}/{build.id}" for name in names), None)

    def publish(self, build: Build, site: Site, environment: Environment, *, replace: bool) -> None:
        """Gives users a build that has passed its proof, with the site's manifest and `buildkit`.

        `replace` also rewrites files that exist. Raises if the users could not read the build.
        """
        apply_permissions(self.layout, site)
        refuse_closed_build(build, self.layout, site, environment)
        toolchain, command = build.record.lock.toolchain, command_folder(build) / "buildkit"
        if replace or not command.exists():
            python = Path(sys.executable)
            if site.permissions and site.permissions.read != "user":
                own = own_variables(toolchain, Launch(), None)
                runner = Runner(run_time_variables(own, environment))
                python = copy_tool(self._home / "tools", toolchain.python, runner)
            self._put(command, command_script(python), replace=True, is_program=True)
        text = manifest_text(site, build, self.layout)
        self._put(published_manifest(self._home), text, replace=replace)
        Publisher(self.layout).offer(build, site.launch, replace=replace)  # With the new name.

    def offer(self, build: Build, launch: Launch, *, replace: bool) -> None:
        """Writes the build's modulefiles and script."""
        current = (builds := Builds(self.layout)).current()
        # If `current` had no modulefile, this build would become the default module.
        if current and current != build and builds.state(current) == "proved":
            self._write(current, current.record.lock.site.launch, replace=False)
        self._write(build, launch, replace=replace)

    def _write(self, build: Build, launch: Launch, *, replace: bool) -> None:
        build.make_pins_folder()
        lock, launch = build.record.lock, without_secrets(launch)
        mpi, site = lock.toolchain.mpi, self._published_site() or lock.site
        own = own_variables(lock.toolchain, launch, build.prefix)
        modulefile = Modulefile(
            f"PyTorch {build.record.torch_version} with {mpi.flavor} {mpi.version}, {lock.source}",
            help_text(site.module.help, has_scheduler=site.scheduler is not None),
            self.names,
            lock.site.modules,
            overlay(cray_library_path(lock.variables), own) | {BUILD_VARIABLE: str(build.prefix)},
            str(command_folder(build)),
        )
        # The default is written first, because without it the newest version would be the default.
        self.write_defaults()
        self._put(self.script(build), activation_script(build, launch), replace=replace)
        for lua, tcl in (self._modulefiles(build, name) for name in self.names):
            self._put(lua, modulefile.lua(), replace=replace)
            self._put(tcl, modulefile.tcl(), replace=replace)
        if not build.activation_link.is_symlink():
            target = Path("../..", self.script(build).relative_to(self._home))
            link_atomically(build.activation_link, target)

    def make_current(self, build: Build) -> None:
        Builds(self.layout).make_current(build)
        self.write_defaults()

    def write_defaults(self) -> None:
        """A version such as 2.8.0 stands for the build of that version that was `current` last."""
        builds, current = Builds(self.layout), self.layout.current
        retired = ((builds.last_current(build), build.id) for build in self.offered())
        former = [name for _, name in sorted(pair for pair in retired if pair[0]) if "-" in name]
        for name in self.names:
            ids = [one for one in former if (self.tcl_modules / name / one).exists()]
            aliases = {one.partition("-")[0]: one for one in ids}
            text = tcl_modulerc(name, current, aliases)
            self._put(self.tcl_modules / name / ".modulerc", text, replace=True)
            if self.lua_modules != self.tcl_modules:
                text = lua_modulerc(name, current, aliases)
                self._put(self.lua_modules / name / ".modulerc.lua", text, replace=True)

    def _put(self, path: Path, text: str, *, replace: bool, is_program: bool = False) -> None:
        if path.exists() and (not replace or _read(path) == text):
            return
        make_shared_folder(path.parent)
        staged = self._home / ".offering"  # So that no user meets a file still closed.
        staged.unlink(missing_ok=True)
        staged.touch(0o777 if is_program else 0o666)
        write_atomically(staged, text)
        if path.exists() and not Audience.at(path):
            shutil.copymode(path, staged)
        else:
            share(staged)
        staged.replace(path)

    def withdraw(self, build: Build) -> None:
        modulefiles = [path for name in self.names for path in self._modulefiles(build, name)]
        was_offered = self.script(build).exists()
        for path in (*reversed(modulefiles), self.script(build)):
            path.unlink(missing_ok=True)
        if was_offered:
            with contextlib.suppress(OSError):  # `clean` must work on a full disk.
                self.write_defaults()

    def closed_to_group(self) -> list[Path]:
        """The folders that keep the group from reaching what `current` needs."""
        current = Builds(self.layout).current()
        record = Record.load_if_intact(current.record_path) if current else None
        if not record or Audience.at(self._home):  # `permissions` has a check of its own.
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
