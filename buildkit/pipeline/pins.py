"""The two stages of locking: what the login node pins, and what the compiling node adds."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import Version

from buildkit.checks.doctor.known_source import KnownSource, torch_release
from buildkit.checks.doctor.minimums import refuse_old_tools, tool_versions
from buildkit.errors import SourceError
from buildkit.extras.fetch import ExtraPinner
from buildkit.extras.recipes import TargetTorch
from buildkit.lock.lockfile import KEY_VERSION, PREBUILT, LockFile, PackageSet, SourcePin
from buildkit.pipeline.backend_wheel import payload_digest
from buildkit.pipeline.contexts import LockContext
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.strategies import strategy_of
from buildkit.pipeline.strategies.base import PackageContext
from buildkit.process import Runner
from buildkit.site.model import BackendName
from buildkit.source.access import Access
from buildkit.source.additions import pin_additions
from buildkit.source.addresses import without_credentials
from buildkit.source.backend_choice import choose_backend, files_to_fetch, refuse_backend
from buildkit.source.build_downloads import find_build_downloads, own_patches
from buildkit.source.git import fallback_warning
from buildkit.source.kinds import pin_source, read_source_file
from buildkit.source.local import refuse_unbuilt_edits
from buildkit.source.offline_folder import open_offline_folder
from buildkit.source.patches import as_patched, choose_backend_patches, choose_patches
from buildkit.source.private_patches import refuse_private_patches
from buildkit.source.project import Project
from buildkit.source.replay import RepeatingWheelhouse, package_sets, repeat_source
from buildkit.source.requirements import FetchedProject
from buildkit.store.builds import Builds
from buildkit.store.packages import Wheelhouse
from buildkit.store.shared_wheels import shared_pins
from buildkit.toolchain.build_variables import build_variables
from buildkit.toolchain.host_probe import HostProbe


def pin_inputs(ctx: LockContext, log: Path) -> LockFile:
    """Pins the source, the patches, the Python packages and the extras, for this host's tools."""
    host_probe, layout, reporter, repeat = ctx.host, ctx.layout, ctx.reporter, ctx.prior.repeat
    strategy, offline = strategy_of(host_probe.site), ctx.options.offline
    # `--force` takes the newest packages instead of the earlier pins.
    take_newest = ctx.options.force and not repeat
    # A trial's newer packages must not become the pins of later builds.
    trial = ctx.options.keep_current is not None
    site, toolchain = host_probe.site, host_probe.toolchain()
    runner = Runner(host_probe.environment.runner().env, log)
    access = Access(layout.cache, runner, site.source.timeout, offline, ctx.prior.fallback_caches)
    if not repeat:
        entries = [entry for extra in site.extras.values() for entry in extra.patches]
        folders = [layout.workspace, layout.builds]
        folders += [Path(site.cache.wheels)] if site.cache.wheels else []
        refuse_private_patches([*site.patches, *entries], folders)
    folder = None if repeat else open_offline_folder(ctx.options.carried, layout, offline=offline)
    builds = Builds(layout)
    trials_last = sorted(builds.recorded(), key=builds.is_trial)
    recorded = {build.id: build.record.lock for build in trials_last}
    last_good = recorded.get(current.id) if (current := builds.current()) else None
    only = files_to_fetch(site)
    if folder:
        folder.check_matches(site, toolchain)
        pin = folder.import_sources(site, access)
    elif not site.needs_source:
        pin = PREBUILT
    elif repeat and repeat.source != PREBUILT:
        pin = repeat_source(repeat.source, site.source, access, only)
    else:
        back_to = last_good.source.commit if last_good else None
        pin = pin_source(site.source, access, only=only, last_good=back_to)
    if not repeat and (warning := fallback_warning(site.source, pin)):
        reporter.note(warning)
    project = Project(lambda path: read_source_file(pin, access, path))
    release = project.release if site.needs_source else None
    if not (release and site.compiles_source):
        patches = []
    elif repeat:
        patches = own_patches(repeat.patches)
    elif only:
        patches = choose_backend_patches(site.patches, release, only, access)
    else:
        patches = choose_patches(site.patches, release)
    variables = _variables(host_probe, ctx.prior.as_built)
    backend: BackendName | None = site.backend
    if only:
        refuse_backend(site, torch_release(site, KnownSource(release)))  # Before the download.
        _check_backend_files(pin, only, access, reporter, is_own=not (folder or repeat))
    else:
        project = Project(as_patched(project.read, patches, access))
        is_unguarded = ctx.prior.unguarded and backend == "source"
        backend = None if is_unguarded else choose_backend(site, patches, project, reporter.note)
        if checks_minimums(ctx):  # Check this before the downloads, which take minutes.
            refuse_old_tools(host_probe, project, tool_versions(host_probe, variables))
        toolkit = toolchain.toolkit.version if toolchain.toolkit else None
        wanted = find_build_downloads(project.read, variables, toolkit)
        pin = pin_additions(pin, wanted, access, repeat.source.clones if repeat else ())
        patches = [*patches, *wanted.redirect]

    wheelhouse = Wheelhouse(layout.cache, toolchain.python, runner)
    if folder:
        # pip uses the offline folder as its index.
        wheelhouse, offline = folder.wheelhouse(wheelhouse), False
    elif repeat:
        wheelhouse = RepeatingWheelhouse(layout.cache, toolchain.python, runner, repeat, access)
    earlier = [pins for old in recorded.values() for pins in package_sets(old)]
    earlier += shared_pins(site.cache.wheels)

    def resolve(requirements: Sequence[str], options: Sequence[str]) -> PackageSet:
        return wheelhouse.resolve(
            requirements,
            options=options,
            earlier=earlier,
            offline=offline,
            take_newest=take_newest,
            trial=trial,
        )

    project = FetchedProject(project.read, pin, patches, variables, wheelhouse, access)
    packages = strategy.pin_packages(
        PackageContext(
            site, toolchain, project, wheelhouse, reporter, offline, resolve, take_newest
        )
    )
    if checks_minimums(ctx) and (cmake := packages.build.version_of("cmake")):
        refuse_old_tools(host_probe, project, {"CMake": cmake})
    if stock := packages.stock_version:
        refuse_backend(site, stock)
    lock = LockFile(
        site_name=layout.site,
        manifest=resolved_manifest(host_probe),
        source=pin,
        release=release or Version(stock or "").base_version,
        patches=patches,
        toolchain=toolchain,
        variables=variables,
        build_packages=packages.build,
        run_packages=packages.run,
        foreign_torch=packages.foreign_torch,
        backend=backend,
        payload=backend and payload_digest(),
        # A repeated build must get the same key as the original.
        key_version=repeat.key_version if repeat else KEY_VERSION,
    )
    if not site.extras:
        return lock
    pinning = ExtraPinner(
        TargetTorch.of(lock, project),
        toolchain.python.base,
        access,
        resolve,
        earlier=[extra for old in recorded.values() for extra in old.extras],
        take_newest=take_newest,
        offline_sources=folder.contents.extras if folder else {},
        repeated=repeat.extras if repeat else (),
        reporter=reporter,
    )
    return lock.model_copy(update={"extras": pinning.pin(site.extras)})


def _check_backend_files(
    pin: SourcePin, only: Sequence[str], access: Access, reporter: Reporter, *, is_own: bool
) -> None:
    """`is_own` says that this run pinned the source. Another may have needed fewer files."""
    if pin == PREBUILT:
        return
    if missing := [path for path in only if read_source_file(pin, access, path) is None]:
        raise SourceError(
            f"The source was fetched for another build.backend, and lacks {missing[0]}.",
            fix="Set build.backend as it was then, or fetch the source again with this setting.",
        )
    if pin.kind == "path" and is_own:
        refuse_unbuilt_edits(Path(pin.location), only, access)
        reporter.note(
            f"The backend strategy takes only these files from {pin.location}: "
            f"{', '.join(only)}. All other code comes from the stock torch wheel. To build "
            "changes to it, use --strategy full."
        )


def lock_for_host(pinned: LockFile, host: HostProbe, as_built: Mapping[str, str]) -> LockFile:
    """The same pins, with this host's toolchain and the build variables that follow from it."""
    added: dict[str, Any] = {
        "manifest": resolved_manifest(host),
        "toolchain": host.toolchain(),
        "variables": _variables(host, as_built),
    }
    return pinned.model_copy(update=added)


def resolved_manifest(host: HostProbe) -> dict[str, Any]:
    text = host.site.model_dump_json(by_alias=True, exclude_none=True)
    return dict(json.loads(without_credentials(text)))


def checks_minimums(ctx: LockContext) -> bool:
    site = ctx.host.site
    return site.build.is_full and "minimums" not in (*ctx.options.skip, *site.doctor.skip)


def _variables(host: HostProbe, as_built: Mapping[str, str]) -> dict[str, str]:
    from_modules = dict(host.environment.from_modules)
    return {**build_variables(host.site, host.toolchain(), from_modules), **as_built}
