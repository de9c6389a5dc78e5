"""The MPI of `mpi.build` on this host: its key, its place, and whether it is there yet."""

import platform
import re
from dataclasses import replace
from pathlib import Path

from buildkit.errors import PreflightError
from buildkit.files import digest_of
from buildkit.gpu import gpu_vendor
from buildkit.mpi.detection import find_mpi
from buildkit.mpi.recipe import UPSTREAM_SHA256, BuiltMpi, MpiRecipe, SiteOptions
from buildkit.site import model
from buildkit.site.layout import Layout
from buildkit.toolchain.contents import compiler_content, toolkit_content
from buildkit.toolchain.host_probe import HostProbe

RECORD = "buildkit-mpi.json"
#: The modules' variables that configure or a compiler reads.
_READ_BY_CONFIGURE = re.compile(
    r"LOADEDMODULES|\w*(FLAGS|LIBS)|(C|LIBRARY_|PKG_CONFIG_|C_INCLUDE_)PATH"
)


def home_of(recipe: MpiRecipe, layout: Layout) -> Path:
    """It is beside the builds, because they cannot run without it."""
    return layout.builds.with_name("mpi") / f"openmpi-{recipe.key[:12]}"


def recipe_for(host: HostProbe, layout: Layout) -> MpiRecipe | None:
    """Returns None if a compiler or the toolkit is missing, which `host.problems` reports."""
    environment, toolkit, wanted = host.environment, host.toolkit, host.site.mpi
    if not host.c or not host.cxx or (gpu_vendor(host.site) and not toolkit):
        return None
    if missing := [name for name in ("make", "perl") if not environment.which(name)]:
        raise PreflightError(
            f"Compiling Open MPI needs {' and '.join(missing)}.",
            fix="Install it, or add its module to `modules`.",
        )
    for folder in (layout.builds.parent, layout.trees.parent):
        if unsafe := re.search(r"[^\w/.+@-]", str(folder)):
            raise PreflightError(
                f"Open MPI cannot be compiled in {folder}, because its path has {unsafe[0]!r}.",
                fix="Set `workspace` and `releases`, or BUILDKIT_HOME, to a path without that "
                "character.",
            )
    chosen = SiteOptions(wanted.configure or (), toolkit, environment)
    inputs = [
        wanted.sha256 or UPSTREAM_SHA256,
        [chosen.options, chosen.digests],
        [platform.machine(), platform.libc_ver()],
        [host.c.path, host.c.digest, compiler_content(host.c, "c", environment), host.cxx.path],
        toolkit and [toolkit.version, toolkit_content(toolkit)],
        {
            name: v
            for name, v in environment.from_modules.items()
            if _READ_BY_CONFIGURE.fullmatch(name)
        },
    ]
    return MpiRecipe(
        key=digest_of(inputs),
        options=chosen.options,
        components=chosen.components,
        notes=chosen.notes,
    )


def with_built_mpi(host: HostProbe, home: Path) -> HostProbe:
    found = find_mpi(model.Mpi(home=str(home)), None, host.environment)
    problems = {part: error for part, error in host.problems.items() if part != "mpi"}
    built = BuiltMpi.load(home / RECORD)
    return replace(host, mpi=found.model_copy(update={"built": built}), problems=problems)
