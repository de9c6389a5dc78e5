"""`fetch --to`: downloads all that a build needs, on a machine without the site's software."""

from __future__ import annotations

import importlib.metadata
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from buildkit import shipped
from buildkit.checks.doctor.known_source import KnownSource, torch_release
from buildkit.errors import CommandError, InputError, SourceError
from buildkit.extras.fetch import ExtraPinner
from buildkit.extras.recipes import TargetTorch
from buildkit.files import scratch_beside
from buildkit.gpu import VENDORS
from buildkit.lock.lockfile import PREBUILT, PackageSet, SourcePin
from buildkit.machine.credentials import pip_logins
from buildkit.machine.environment import Environment
from buildkit.machine.tools import find_python
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.step_log import StepLog, recorded_run
from buildkit.pipeline.strategies.stock_torch import Offer, torch_offers
from buildkit.process import Runner
from buildkit.site.layout import layout_of
from buildkit.site.manifest import Manifest
from buildkit.site.model import Site
from buildkit.source.access import Access
from buildkit.source.additions import pin_additions
from buildkit.source.backend_choice import files_to_fetch, refuse_backend
from buildkit.source.build_downloads import BuildDownloads, find_build_downloads
from buildkit.source.git import fallback_warning
from buildkit.source.kinds import pin_source, read_source_file
from buildkit.source.local import refuse_unbuilt_edits
from buildkit.source.offline_folder import (
    FolderContents,
    Target,
    claim_folder,
    describe_extras,
    describe_source,
    write_folder,
)
from buildkit.source.openmpi import fetch_openmpi
from buildkit.source.patches import as_patched, choose_backend_patches, choose_patches
from buildkit.source.project import Project
from buildkit.source.requirements import FetchedProject
from buildkit.store.locks import SiteLock
from buildkit.store.packages import Wheelhouse, describe_wheel
from buildkit.toolchain.build_variables import intended_variables
from buildkit.toolchain.host_probe import unset_error

_ARCHS = ("x86_64", "aarch64", "ppc64le")
_ARCH_NAMES = {"amd64": "x86_64", "x86-64": "x86_64", "arm64": "aarch64"}
#: The manifest keys that decide what to fetch. Variables in other keys may be unset here.
_NEEDED_KEYS = re.compile(
    r"source|patches|mpi.archive|gpu.archs|build.(requires|torch|index)|extras\.[^.]+\.(?!env)"
)
#: PyTorch's NCCL pin depends on CUDA_VERSION, which a module may set, so cover each case.
_CUDA_VERSIONS = ("11.8", "12.6", "13.0")


@dataclass(frozen=True)
class Destination:
    """What the flags say of the machine that will build. The rest follows from the manifest."""

    archs: Sequence[str] = ()
    pythons: Sequence[str] = ()
    toolkit: str = ""
    glibc: str = ""
    #: Also bring the packages that buildkit itself needs.
    with_tool: bool = False


@dataclass(frozen=True)
class Packed:
    contents: FolderContents
    size: int


@dataclass(frozen=True)
class _AskedProject(Project):
    """A project whose run-time requirements came from running its build backend here."""

    requirements: list[str]

    def run_requirements(self) -> list[str]:
        return self.requirements


def fetch_to(
    folder: Path,
    manifest: Manifest,
    environ: Mapping[str, str],
    destination: Destination,
    reporter: Reporter,
) -> Packed:
    """Loads no module, and looks for no compiler or MPI."""
    site, unset = manifest.resolve(environ)
    if missing := [variable for variable in unset if _NEEDED_KEYS.match(variable.key)]:
        raise unset_error(missing, site)
    environment = Environment(environ)
    targets = _targets(site, destination, environment)
    toolkit = _toolkit(site, destination)
    glibc = int(_checked("--glibc", destination.glibc or "2.28", r"2\.\d\d", "2.28")[2:])
    if site.gpu.vendor == "auto":
        reporter.note(
            "gpu.vendor is auto, so this is for a CPU. For a GPU, set gpu.vendor and gpu.archs."
        )
        site = site.model_copy(update={"gpu": site.gpu.model_copy(update={"vendor": "none"})})
    claim_folder(folder)
    # The manifest's folders are on the cluster, and these runs must stay out of its history.
    own = site.model_copy(update={"workspace": None, "releases": None})
    layout = layout_of(f"{manifest.name}-carried", own, environ)
    with (
        SiteLock(layout.site_lock, environment.runner()),
        recorded_run(layout, "build") as run,
        StepLog(run, reporter, folders=(layout.cache, folder)).step(
            "fetch", SourceError.exit_code
        ) as step,
        scratch_beside(layout.cache / "packages" / "carried") as wheels,
    ):
        access = Access(
            layout.cache, Runner(environment.runner().env, step.log), site.source.timeout
        )
        pin, project = _pin_source(site, toolkit, environment, access, reporter)
        extras: dict[str, SourcePin] = {}
        for target in targets:
            downloader = _Downloader(target, glibc, wheels, access.runner)
            extras |= _bring_packages(site, project, toolkit, downloader, access, reporter)
            if destination.with_tool:
                downloader.resolve(own_requirements())
        contents = FolderContents(
            site=manifest.name,
            asked=describe_source(site.source) if site.needs_source else "no source",
            strategy=site.build.strategy,
            source=pin,
            extras=extras,
            asked_extras=describe_extras(site),
            targets=targets,
            mpi_source=fetch_openmpi(site.mpi, access) if site.mpi.build == "openmpi" else None,
        )
        size = write_folder(folder, contents, sorted(wheels.glob("*.whl")), access)
        step.detail = f"PyTorch {project.release}, {pin}" if site.needs_source else str(pin)
    return Packed(contents, size)


def _checked(flag: str, text: str, pattern: str, example: str) -> str:
    if not re.fullmatch(pattern, text):
        raise InputError(f"{flag} {text} will not do.", fix=f"Write one such as {example}.")
    return text


def _version_named(names: str, site: Site, path: str | None) -> str | None:
    """Finds a version in a module or path, such as `load python3/3.11.8` or `/bin/python3.12`."""
    loads = [command for command in site.modules if not command.startswith(("unload", "unuse"))]
    found = re.findall(rf"\b(?:{names})[/-]?(\d\d?\.\d+)", " ".join([*loads, path or ""]), re.I)
    return found[-1] if found else None


def _targets(site: Site, destination: Destination, environment: Environment) -> list[Target]:
    archs = [_ARCH_NAMES.get(arch.lower(), arch.lower()) for arch in destination.archs]
    for arch in archs:
        _checked("--arch", arch, "|".join(_ARCHS), " or ".join(_ARCHS))
    # By default a full build fetches packages for two CPU types. They are small, and a wrong guess
    # would cost a second transfer.
    archs = archs or [*_ARCHS[:2]] * (site.build.is_full) or [platform.machine()]
    named = _version_named("python3?", site, site.python)
    versions = destination.pythons or [named or find_python(None, environment).version]
    pythons = [_checked("--python", v, r"3\.[1-9]\d(\.\d+)?", "3.12")[:4] for v in versions]
    return [Target(arch=a, python=p) for a in dict.fromkeys(archs) for p in dict.fromkeys(pythons)]


def _toolkit(site: Site, destination: Destination) -> str | None:
    if destination.toolkit:
        version = _checked("--toolkit", destination.toolkit, r"\d+\.\d+(\.\d+)?", "12.6")
        return ".".join(version.split(".")[:2])
    vendor, build = site.gpu.vendor, site.build
    named = _version_named(rf"{vendor}(?:toolkit)?", site, site.gpu.home)
    is_chosen = re.search(r"\+|\.whl$|^installed$", build.torch or "")
    if not named and vendor in VENDORS and not build.is_full and not is_chosen:
        raise InputError(
            f"The stock torch must suit the site's {vendor}, whose version the manifest omits.",
            fix="Add --toolkit with that version.",
        )
    return named


def _pin_source(
    site: Site, toolkit: str | None, environment: Environment, access: Access, reporter: Reporter
) -> tuple[SourcePin, Project]:
    only = files_to_fetch(site)
    pin = pin_source(site.source, access, only=only) if site.needs_source else PREBUILT
    if warning := fallback_warning(site.source, pin):
        reporter.note(warning)
    project = Project(lambda path: read_source_file(pin, access, path))
    release = project.release if site.needs_source else None
    refuse_backend(site, torch_release(site, KnownSource(release)), project)
    if only:
        if site.compiles_source:
            choose_backend_patches(site.patches, project.release, only, access)
        if pin.kind == "path":
            refuse_unbuilt_edits(Path(pin.location), only, access)
        return pin, project
    patches = choose_patches(site.patches, project.release)
    read, variables = as_patched(project.read, patches, access), intended_variables(site)
    wanted = find_build_downloads(read, variables, toolkit)
    for name, fix in wanted.left_to_compile.items():
        reporter.note(f"The compile will still download {name}. {fix}")
    versions = [toolkit] if toolkit else _CUDA_VERSIONS
    variants = (
        find_build_downloads(read, {"CUDA_VERSION": v} | variables, toolkit) for v in versions
    )
    clones = dict.fromkeys(clone for one in (wanted, *variants) for clone in one.clones)
    pin = pin_additions(pin, BuildDownloads(list(clones), wanted.downloads), access)
    if (patched := Project(read)).static_requirements() is not None:
        return pin, patched
    wheelhouse = Wheelhouse(access.cache, find_python(None, environment), access.runner)
    fetched = FetchedProject(read, pin, patches, variables, wheelhouse, access)
    # The site's packages may not run on this machine, so the build backend gets native ones.
    tools = [*fetched.build_requirements(), *site.build.requires]
    return pin, _AskedProject(read, fetched.wheel_requirements(wheelhouse.resolve(tools)))


def _bring_packages(
    site: Site,
    project: Project,
    toolkit: str | None,
    downloader: _Downloader,
    access: Access,
    reporter: Reporter,
) -> dict[str, SourcePin]:
    """Returns the extras' sources."""
    is_full = site.build.is_full
    if not site.needs_source and site.build.torch == "installed" and site.extras:
        raise InputError(
            "The extras must suit the installed torch, whose version is not known here.",
            fix="Add --set build.torch=VERSION to this command.",
        )
    versions = {"torch": project.release} if site.needs_source else {}
    sets = []
    if is_full:
        sets.append(project.pin_packages(site.build.requires, downloader.resolve)[1])
    elif site.build.torch != "installed":
        sets.append(downloader.first_of(torch_offers(site, project, toolkit)))
    if site.mpi.wheel and site.mpi.build != "openmpi":
        downloader.resolve([site.mpi.wheel])
    versions |= {package.name: package.version for pins in sets for package in pins.packages}
    torch = TargetTorch(
        versions, site.gpu.vendor, intended_variables(site), project if is_full else None
    )
    pinning = ExtraPinner(torch, sys.executable, access, downloader.resolve, reporter=reporter)
    extras = pinning.pin(site.extras)
    return {extra.name: extra.source for extra in extras if extra.source}


def own_requirements() -> list[str]:
    """Returns buildkit's requirements, and the tools that `./invoke` needs to install it."""
    declared = map(Requirement, importlib.metadata.requires("torch-mpi-buildkit") or [])
    needed = [str(one) for one in declared if "extra" not in str(one.marker)]
    return [*needed, "hatchling", "editables"]


@dataclass(frozen=True)
class _Downloader:
    target: Target
    #: The minor version of the oldest glibc to run on.
    glibc: int
    folder: Path
    runner: Runner

    def resolve(self, requirements: Sequence[str], options: Sequence[str] = ()) -> PackageSet:
        packages = []
        # Download beside the placeholder wheels, which extras name by relative paths. pip copies
        # those too.
        with scratch_beside(self.folder) as scratch:
            if requirements:
                self._download([*options, *requirements], scratch)
            for wheel in sorted(scratch.glob("*.whl")):
                packages.append(describe_wheel(wheel))
                if not any(line.endswith(f"/{wheel.name}") for line in requirements):
                    wheel.replace(self.folder / wheel.name)
        return PackageSet(request="", packages=packages)

    def first_of(self, offers: Sequence[Offer]) -> PackageSet:
        for offer in offers:
            try:
                return self.resolve(offer.requirements, offer.options)
            except CommandError:
                if offer is offers[-1]:
                    raise
        raise SourceError(
            "PyTorch publishes no wheel for this release and toolkit.",
            fix="Set build.torch to another version or to a wheel's path, or use --strategy full.",
        )

    def _download(self, arguments: Sequence[str], folder: Path) -> None:
        # pip takes each tag literally, and not as "this or older".
        tags = [f"manylinux_2_{minor}" for minor in range(self.glibc, 4, -1)]
        tags += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        # A package may exclude the early patch releases of a Python version.
        arch, latest = self.target.arch, f"{self.target.python}.99"
        command: list[str | Path] = [
            *(sys.executable, "-I", shipped.PAYLOAD / "foreign_pip.py", arch, latest, "download"),
            *("--disable-pip-version-check", "--no-input", "--only-binary=:all:"),
            *("--implementation=cp", f"--python-version={latest}"),
            *(f"--platform={tag}_{arch}" for tag in tags),
        ]
        with pip_logins(arguments, self.runner.with_cwd(folder)) as (public, runner):
            done = runner.run([*command, *public], timeout=3600, check=False)
        if not done.ok:
            lacking = re.search("No matching distribution found for (.+)", done.output)
            raise CommandError(
                f"pip found no wheel of {lacking[1] if lacking else 'one of the packages'} for "
                f"{self.target}, glibc 2.{self.glibc}.",
                fix="Check that pip reaches an index, and --arch, --python and --glibc. A wheel of "
                "your own is taken from a folder named in PIP_FIND_LINKS.",
                output=done.output,
            )
