"""What a reproduction would do. Working it out runs nothing, and leaves nothing behind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.site.layout import layout_of
from buildkit.site.model import Site
from buildkit.store.builds import Build
from buildkit.support.inference import real_settings
from buildkit.support.reproduce.existing import find_build
from buildkit.support.reproduce.manifest import choose_site, is_overridden
from buildkit.support.reproduce.paths import PathMap, is_readable, map_paths
from buildkit.support.reproduce.replay import Replay, plan_replay
from buildkit.support.reproduce.ticket import Ticket
from buildkit.support.reproduce.workspace import Workspace, own_workspace
from buildkit.toolchain.build_variables import is_true

#: A manifest cannot turn these off, so they are passed separately from the inferred manifest.
_SWITCHES = ("USE_MPI", "USE_DISTRIBUTED")


@dataclass(frozen=True)
class ReproductionRequest:
    workspace: Path | None = None
    #: Manifest keys, as KEY=VALUE.
    overrides: Sequence[str] = ()
    #: As THEIRS=OURS.
    maps: Sequence[str] = ()
    #: Workspaces to look in for commits and packages.
    borrow: Sequence[Path] = ()
    here: bool = False
    #: Make the build again even if it is on this machine.
    rebuild: bool = False


@dataclass(frozen=True)
class ReproductionPlan:
    ticket: Ticket
    request: ReproductionRequest
    environ: Mapping[str, str]
    workspace: Workspace
    paths: PathMap
    site: Site
    #: The variables of a build made by hand that the manifest cannot express.
    as_built: dict[str, str]
    fallback_caches: tuple[Path, ...]
    #: None if the usual smoke test runs instead.
    replay: Replay | None
    #: The user's build, if it is on this machine and need not be compiled again.
    existing: Build | None

    def overrides(self, *keys: str) -> bool:
        return is_overridden(self.request.overrides, *keys)


def plan_reproduction(
    ticket: Ticket, request: ReproductionRequest, environ: Mapping[str, str]
) -> ReproductionPlan:
    workspace, bundle = Workspace(ticket, request.workspace, environ), ticket.bundle
    paths = map_paths(bundle.contents.paths if bundle else {}, environ, request.maps)
    site = choose_site(ticket, paths, workspace, environ, request.overrides)
    is_compiled = bundle and ticket.is_by_hand and not ticket.stock_version
    settings = real_settings(bundle) if bundle and is_compiled else {}
    as_built = {name: "0" for name in _SWITCHES if not is_true(settings.get(name, "1"))}
    replay = None
    if bundle and not bundle.failed_step:
        replay = plan_replay(bundle, site, paths, workspace, environ)
        if is_overridden(request.overrides, "modules"):
            replay = replace(replay, modules=list(site.modules), modules_win=True)
    ours = [own_workspace(environ), layout_of("", Site.model_construct(), environ).workspace]
    caches = _fallback_caches(ticket, list(request.borrow), ours)
    existing = None
    if not _needs_own_build(ticket, request, site, workspace):
        existing = find_build(ticket, [*request.borrow, *ours], environ)
    return ReproductionPlan(
        ticket, request, environ, workspace, paths, site, as_built, caches, replay, existing
    )


def _needs_own_build(
    ticket: Ticket, request: ReproductionRequest, site: Site, workspace: Workspace
) -> bool:
    """Whether staff have asked for one, changed its inputs, or have a checkout to edit."""
    harmless = ["launch.", "scheduler.", "doctor."]
    if ticket.lock and site.modules == ticket.lock.site.modules:
        harmless.append("modules")
    is_changed = not all(override.startswith(tuple(harmless)) for override in request.overrides)
    return request.rebuild or is_changed or workspace.source.exists()


def _fallback_caches(ticket: Ticket, borrowed: list[Path], ours: list[Path]) -> tuple[Path, ...]:
    """The caches of the user's workspace, of the one around a record, and of our own."""
    theirs = ticket.bundle.contents.paths.get("workspace") if ticket.bundle else None
    named = (Path(str(folder)) for folder in (theirs, ticket.manifest.get("workspace")) if folder)
    around = ticket.file.resolve().parents[3:4]  # The parent of SITE/builds/ID/record.json.
    folders = [*borrowed, *named, *around, *ours]
    caches = (folder / "cache" for folder in folders if folder.is_absolute())
    return tuple(dict.fromkeys(filter(is_readable, caches)))
