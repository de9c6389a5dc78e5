"""The plan: what a build is asked to do. It needs no network, modules or cluster."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from buildkit.gpu import VENDORS, gpu_vendor
from buildkit.gpu.official_builds import wheel_variants
from buildkit.pipeline.steps import STEPS
from buildkit.plan.conflicts import named_toolkit, refuse_conflicts
from buildkit.schedulers.base import JobShape
from buildkit.schedulers.capacity import count_jobs
from buildkit.schedulers.job_shapes import planned_jobs
from buildkit.site.layout import Layout, layout_of
from buildkit.site.manifest import Manifest, Unset
from buildkit.site.model import BackendName, Site
from buildkit.source.backend_choice import readable_patches, wanted_backend
from buildkit.toolchain.build_variables import intended_variables

#: The variables that only PyTorch's own build reads.
_FOR_PYTORCH = re.compile(r"(USE|BUILD|NCCL|CUDNN|NVSHMEM)_\w+|_GLIBCXX_USE_CXX11_ABI|BLAS")


@dataclass(frozen=True)
class Plan:
    name: str
    site: Site
    layout: Layout
    #: Variables that the manifest uses and the user has not set. Modules may set them.
    unset: list[Unset]
    env: dict[str, str]
    #: Each step's name, with what it does for this site.
    steps: dict[str, str]
    #: What a first build and `launch --submit` ask the scheduler for, if the site has one.
    jobs: list[JobShape]
    #: The stock torch beneath a backend.
    torch: str | None
    #: Whose code serves "mpi", if the source turns out to be new enough.
    backend: BackendName


def make_plan(manifest: Manifest, environ: Mapping[str, str]) -> Plan:
    """Raises PreflightError if the manifest alone shows that the build cannot succeed."""
    site, unset = manifest.resolve(environ)
    refuse_conflicts(site)
    compilers = count_jobs(site, environ)
    layout = layout_of(manifest.name, site, environ)
    return Plan(
        name=manifest.name,
        site=site,
        layout=layout,
        unset=unset,
        env=_variables_that_apply(site) | {"MAX_JOBS": str(compilers)},
        steps={
            step.name: step.describe(site, compilers) for step in STEPS if step.applies_to(site)
        },
        jobs=planned_jobs(site, site.scheduler, layout.jobs) if site.scheduler else [],
        torch=_describe_torch(site) if not site.build.is_full else None,
        backend=wanted_backend(site, readable_patches(site)),
    )


def _variables_that_apply(site: Site) -> dict[str, str]:
    variables = intended_variables(site)
    if site.build.is_full:
        return variables
    unused = {name for name in variables if _FOR_PYTORCH.fullmatch(name)}
    if all(extra.prebuilt for extra in site.extras.values()):
        unused |= {name for name in variables if re.fullmatch(r"CMAKE_\w+|CC", name)}
        for vendor in VENDORS.values():
            unused |= {vendor.archs_variable, *vendor.kernel_variables}
    return {name: value for name, value in variables.items() if name not in unused}


def _describe_torch(site: Site) -> str:
    wanted, vendor = site.build.torch, site.gpu.vendor
    if wanted == "installed":
        return f"the torch that is installed in {site.python or 'python3'}"
    if wanted and wanted.endswith(".whl"):
        return wanted
    tag = re.fullmatch(r"v(\d+\.\d+\.\d+)", site.source.ref or "")
    release = wanted or (tag[1] if tag else None)
    toolkit = named_toolkit(site)
    index = f", from {site.build.index}" if site.build.index else ""
    if release and "+" in release:
        return f"torch=={release}{index}"
    if release and "${" not in release and (toolkit or vendor == "none"):
        version = str(toolkit[1]) if toolkit else None
        if variants := wheel_variants(release, gpu_vendor(site), version):
            return f"torch=={release}+{variants[0]}{index}"
    name = f"torch=={release}" if release else "the torch release in the source's version.txt"
    device = {"none": "the CPU", "auto": "this machine's GPU or CPU"}.get(vendor, vendor)
    return f"{name}, built for {device}{index}"
