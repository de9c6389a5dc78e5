"""The build, MPI and modules that a launch uses. A dry run guesses those that are missing."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.launch.options import LaunchOptions
from buildkit.machine.environment import Environment, join_paths
from buildkit.machine.modules import load_modules
from buildkit.mpi.base import MpiFamily
from buildkit.mpi.detection import FoundMpi, find_mpi, presumed_family
from buildkit.releases.activation import own_variables
from buildkit.releases.selection import Selection, refuse_other_environment, select_build
from buildkit.site.layout import Layout, layout_of, user_cache
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.store.builds import Build, Builds
from buildkit.store.site_lookup import locate_site
from buildkit.toolchain.build_variables import overlay
from buildkit.toolchain.host_probe import unset_error


@dataclass(frozen=True)
class Runtime:
    #: The manifest as it is now, for its launch settings.
    site: Site
    layout: Layout
    environment: Environment
    #: None in a dry run, or for an image that brings its own torch.
    selection: Selection | None
    #: None only in a dry run.
    mpi: FoundMpi | None
    dry_run: bool

    @property
    def build(self) -> Build | None:
        return self.selection.build if self.selection else None

    @property
    def prefix(self) -> Path:
        absent = "${BUILD}" if self.dry_run else "image"
        return self.build.prefix if self.build else self.layout.builds / absent

    @property
    def python(self) -> str:
        return str(Build(self.prefix).python) if self.build or self.dry_run else sys.executable

    @property
    def vendor(self) -> str:
        return (self.build.record.lock.site if self.build else self.site).gpu.vendor

    @property
    def family(self) -> MpiFamily:
        return self.mpi.family if self.mpi else presumed_family(self.site)

    @property
    def variables(self) -> dict[str, str]:
        """The build's paths and the site's tuning."""
        if self.selection:
            toolchain = self.selection.build.record.lock.toolchain
            return own_variables(toolchain, self.site.launch, self.selection.prefix)
        home = self.mpi.home if self.mpi else self.site.mpi.home
        libraries = self.mpi.lib_dirs if self.mpi else [home and f"{home}/lib"]
        own = self.prefix / "bin" if self.dry_run else None
        paths = {
            "PATH": join_paths(own, home and f"{home}/bin"),
            "LD_LIBRARY_PATH": join_paths(*libraries),
        }
        return overlay({name: path for name, path in paths.items() if path}, self.site.launch.env)

    @property
    def launch_folders(self) -> list[Path]:
        """Shared folders for a launch's files. The second is used if the first is read-only."""
        own = user_cache(self.environment.environ)
        return [self.layout.builds.with_name("launches"), own / "launches"]


def open_runtime(manifest: Manifest, environ: Mapping[str, str], options: LaunchOptions) -> Runtime:
    if options.dry_run:
        return _presumed_runtime(manifest, environ, options)
    site, layout = locate_site(manifest, environ)
    selection = select_build(layout, {} if options.ignores_active else environ, options.build)
    if not selection and not options.container:
        # This raises an error that explains why there is no build.
        selection = Selection(Builds(layout).chosen(None))
    build = selection.build if selection else None
    environment = load_modules((build.record.lock.site if build else site).modules, environ)
    if selection and not options.container:
        refuse_other_environment(selection, environment)
    site, unset = manifest.resolve(environment.variables)
    needed = ("launch", "gpu.per_node") if build else ("launch", "gpu.per_node", "mpi")
    if missing := [variable for variable in unset if variable.key.startswith(needed)]:
        raise unset_error(missing, site)
    mpi = build.record.lock.toolchain.mpi if build else find_mpi(site.mpi, None, environment)
    return Runtime(site, layout, environment, selection, mpi, dry_run=False)


def _presumed_runtime(
    manifest: Manifest, environ: Mapping[str, str], options: LaunchOptions
) -> Runtime:
    """Guesses the runtime for a dry run, which loads no modules and needs no build or MPI."""
    site, _ = manifest.resolve(environ)
    layout, environment = layout_of(manifest.name, site, environ), Environment(environ)
    selection = select_build(layout, {} if options.ignores_active else environ, options.build)
    mpi = selection.build.record.lock.toolchain.mpi if selection else None
    if not mpi and not site.modules and not site.mpi.flavor:
        with contextlib.suppress(PreflightError):
            mpi = find_mpi(site.mpi, None, environment)
    return Runtime(site, layout, environment, selection, mpi, dry_run=True)
