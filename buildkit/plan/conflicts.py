"""Settings that cannot work together, as far as the manifest alone shows it."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from buildkit.checks.doctor.known_source import KnownSource, release_of_ref, torch_release
from buildkit.errors import PreflightError, SourceError
from buildkit.gpu import VENDORS, gpu_vendor
from buildkit.schedulers import SCHEDULERS
from buildkit.site.model import Site
from buildkit.site.variables import UNEXPANDED
from buildkit.source.backend_choice import refuse_backend


def refuse_conflicts(site: Site) -> None:
    """Raises one error that holds every conflict."""
    if found := [*_toolkit_conflicts(site), *_launcher_conflicts(site), *_backend_conflicts(site)]:
        causes, fixes = zip(*found, strict=True)
        raise PreflightError("\n".join(causes), fix=" ".join(dict.fromkeys(fixes)))


def named_toolkit(site: Site) -> tuple[str, Version] | None:
    """The toolkit's module and version, if a name such as `cuda/12.5` tells them."""
    vendor = gpu_vendor(site)
    if not vendor or site.gpu.home:
        return None
    found = None
    for command in site.modules:
        verb, *modules = shlex.split(command)
        for module in modules if verb in ("load", "swap", "unload") else ():
            if match := re.fullmatch(rf"(?i:{vendor.toolkit_modules})(/.*)?", module):
                # The version comes last, as in cuda/gcc/11.3.0/zen2/12.3.0. In a swap the new
                # module comes last, so it is the one that stays.
                version = re.fullmatch(r"(?:/.*/.*)?/(\d\d?\.\d+)(?:\.\d+)?", match[1] or "")
                found = (module, Version(version[1])) if version and verb != "unload" else None
    return found


def _toolkit_conflicts(site: Site) -> Iterator[tuple[str, str]]:
    # A backend has no kernels, and its stock wheel brings its own runtime.
    if not site.build.is_full or not (toolkit := named_toolkit(site)):
        return
    vendor, (module, version) = VENDORS[site.gpu.vendor], toolkit
    fix = "Change the toolkit in `modules`, or change gpu.archs."
    for arch in (arch for arch in site.gpu.archs if not UNEXPANDED.search(arch)):
        name = vendor.target(arch)
        if (first := vendor.added_in.get(name)) and version < Version(first):
            yield f"{module} cannot compile for {arch}, which needs version {first} or later.", fix
        if (dropped := vendor.dropped_in.get(name)) and version >= Version(dropped):
            yield (
                f"{module} cannot compile for {arch}, which {vendor.title} {dropped} dropped.",
                fix,
            )
    yield from vendor.source_conflicts(site.source.ref or "", module, version)


def _backend_conflicts(site: Site) -> Iterator[tuple[str, str]]:
    try:
        refuse_backend(site, torch_release(site, KnownSource(release_of_ref(site.source))))
    except SourceError as error:
        yield error.message, error.fix


def _launcher_conflicts(site: Site) -> Iterator[tuple[str, str]]:
    launcher = Path(site.launch.launcher).name
    if (
        site.scheduler
        and not SCHEDULERS[site.scheduler.kind].has_srun
        and launcher in ("srun", "ibrun")
    ):
        yield (
            f"{launcher} works only in a Slurm job, and scheduler.kind is {site.scheduler.kind}.",
            "Set launch.launcher to mpiexec, or correct scheduler.kind.",
        )
