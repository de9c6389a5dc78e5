"""Settings that cannot work together, as far as the manifest alone shows it."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from buildkit.errors import PreflightError
from buildkit.site.archs import cuda_number
from buildkit.site.model import Site
from buildkit.site.variables import UNEXPANDED

_TOOLKIT_MODULES = {"cuda": r"cuda(?:toolkit)?(?:-standalone)?", "rocm": "rocm"}
#: The first toolkit that compiles for an architecture. Older architectures are in every toolkit
#: that PyTorch 2 takes, and nothing is known about newer ones.
_FIRST_TOOLKIT = {
    "86": "11.1",
    "87": "11.4",
    "89": "11.8",
    "90": "11.8",
    "90a": "12.0",
    **dict.fromkeys(["100", "100a", "101", "101a", "120", "120a"], "12.8"),
    **dict.fromkeys(["100f", "103", "103a", "103f", "120f", "121", "121a", "121f"], "12.9"),
    **dict.fromkeys(["88", "110", "110a", "110f"], "13.0"),
    "gfx942": "5.7",
    "gfx950": "6.4",
}
#: The first CUDA that no longer compiles for one.
_DROPPED_IN = {
    **dict.fromkeys(["30", "32"], "11.0"),
    **dict.fromkeys(["35", "37"], "12.0"),
    **dict.fromkeys(["50", "52", "53", "60", "61", "62", "70", "72", "101", "101a"], "13.0"),
}
#: Tags of PyTorch 2.14, whose cmake/public/cuda.cmake demands this CUDA.
_TAGS_OF_2_14, _CUDA_OF_2_14 = re.compile(r"hpc_ai_v2\.0|v2\.14\.\d+"), Version("12.6")


def refuse_conflicts(site: Site) -> None:
    """Raises one error that holds every conflict."""
    if found := [*_toolkit_conflicts(site), *_launcher_conflicts(site)]:
        causes, fixes = zip(*found, strict=True)
        raise PreflightError("\n".join(causes), fix=" ".join(dict.fromkeys(fixes)))


def named_toolkit(site: Site) -> tuple[str, Version] | None:
    """The toolkit's module and version, if a name such as `cuda/12.5` tells them."""
    name = _TOOLKIT_MODULES.get(site.gpu.vendor)
    if not name or site.gpu.home:
        return None
    found = None
    for command in site.modules:
        verb, *modules = shlex.split(command)
        for module in modules if verb in ("load", "swap", "unload") else ():
            if match := re.fullmatch(rf"(?i:{name})(/.*)?", module):
                # The version comes last, as in cuda/gcc/11.3.0/zen2/12.3.0. In a swap the new
                # module comes last, so it is the one that stays.
                version = re.fullmatch(r"(?:/.*/.*)?/(\d\d?\.\d+)(?:\.\d+)?", match[1] or "")
                found = (module, Version(version[1])) if version and verb != "unload" else None
    return found


def _toolkit_conflicts(site: Site) -> Iterator[tuple[str, str]]:
    # A backend has no kernels, and its stock wheel brings its own runtime.
    if not site.build.is_full or not (toolkit := named_toolkit(site)):
        return
    module, version = toolkit
    fix = "Change the toolkit in `modules`, or change gpu.archs."
    for arch in (arch for arch in site.gpu.archs if not UNEXPANDED.search(arch)):
        name = cuda_number(arch).partition(":")[0]
        if (first := _FIRST_TOOLKIT.get(name)) and version < Version(first):
            yield f"{module} cannot compile for {arch}, which needs version {first} or later.", fix
        if (dropped := _DROPPED_IN.get(name)) and version >= Version(dropped):
            yield f"{module} cannot compile for {arch}, which CUDA {dropped} dropped.", fix
    ref = site.source.ref or ""
    if site.gpu.vendor == "cuda" and _TAGS_OF_2_14.fullmatch(ref) and version < _CUDA_OF_2_14:
        yield (
            f"{ref} is PyTorch 2.14, which needs CUDA {_CUDA_OF_2_14}, and `modules` has {module}.",
            "Put a newer CUDA in `modules`. The shipped sites whose names end in -hpc-ai have one.",
        )


def _launcher_conflicts(site: Site) -> Iterator[tuple[str, str]]:
    launcher = Path(site.launch.launcher).name
    if site.scheduler and site.scheduler.kind == "pbs" and launcher in ("srun", "ibrun"):
        yield (
            f"{launcher} works only in a Slurm job, and scheduler.kind is pbs.",
            "Set launch.launcher to mpiexec, or correct scheduler.kind.",
        )
