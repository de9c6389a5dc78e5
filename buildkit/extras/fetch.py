"""At `fetch`: each extra's source, patches and packages, so that its compile needs no network."""

import ast
import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from buildkit.compile.progress import Progress
from buildkit.errors import InputError, SourceError
from buildkit.extras.failures import about_extra
from buildkit.extras.recipes import TargetTorch, choose_origin, compile_variables, read_recipe
from buildkit.extras.requirements import (
    UNKNOWN_VERSION,
    Resolve,
    declared_dependencies,
    name_of,
    resolve_missing,
)
from buildkit.files import read_user_text, scratch_beside
from buildkit.lock.lockfile import ExtraPin, PackageSet, Patch, SourcePin
from buildkit.site.extras import Extra
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.source.git import fallback_warning
from buildkit.source.kinds import export_source, pin_source, read_source_file
from buildkit.source.patches import apply_patches, as_patched, choose_patches
from buildkit.source.project import Project
from buildkit.source.replay import repeat_source
from buildkit.source.sdist import SDIST, pin_sdist, repeat_sdist

_MAX_CHECK_BYTES = 256 * 1024
_NOTHING = PackageSet(request="", packages=[])


@dataclass(frozen=True)
class _Draft:
    """An extra whose source is pinned, but whose packages are not pinned yet."""

    pin: ExtraPin
    requires: Sequence[str] = ()
    dependencies: Sequence[str] = ()

    @property
    def needs(self) -> set[str]:
        return {name_of(line) for line in (*self.requires, *self.dependencies)} - {self.pin.name}


@dataclass(frozen=True)
class ExtraPinner:
    torch: TargetTorch
    #: The interpreter whose pip finds a release's source.
    python: str
    access: Access
    resolve: Resolve
    #: The extras of earlier builds, newest first. Their versions are reused, even after a purge.
    earlier: Sequence[ExtraPin] = ()
    #: Whether to take the newest versions instead of those in `earlier`.
    take_newest: bool = False
    #: Sources from an offline folder, which have been copied into the workspace.
    offline_sources: Mapping[str, SourcePin] = field(default_factory=dict)
    #: The extras of a build that is being repeated. Their sources, patches and checks are reused.
    repeated: Sequence[ExtraPin] = ()
    reporter: Progress = field(kw_only=True)

    def pin(self, extras: Mapping[str, Extra]) -> list[ExtraPin]:
        """Returns the pins in dependency order."""
        drafts = {}
        for name, extra in extras.items():
            with about_extra(name):
                drafts[name] = self._draft(name, extra)
        provided = {
            name: _version_or_unknown(version) for name, version in self.torch.packages.items()
        }
        # Mark the extras as provided, so pip does not fetch one as another's dependency.
        for draft in drafts.values():
            if source := draft.pin.source:
                provided[draft.pin.name] = _version_or_unknown(source.ref or "")
        pins = []
        for name in _in_order(drafts):
            with about_extra(name):
                pins.append(pin := self._with_packages(drafts[name], provided, set(drafts)))
            provided |= {package.name: package.version for package in pin.run_packages.packages}
        return pins

    def _draft(self, name: str, extra: Extra) -> _Draft:
        torch, release, recipe = self.torch, self.torch.release, read_recipe(name)
        supported = recipe.supports if extra.supports is None else extra.supports
        if release not in SpecifierSet(supported):
            raise SourceError(
                f"It works with PyTorch {supported}, and this is {release}.",
                fix="Remove it from `extras`. If your source or patches make it work with this "
                "PyTorch, set its `supports`.",
            )
        old = next((pin for pin in self.repeated if pin.name == name), None)
        patches, check = (old.patches, old.check) if old else _read_files(extra, release)
        bare = ExtraPin(name=name, build_packages=_NOTHING, run_packages=_NOTHING, check=check)
        stock = next((known for known in recipe.stock_names if known in torch.packages), None)
        if stock and not (extra.source or extra.version or patches):
            return _Draft(bare.model_copy(update={"distribution": stock}), (), extra.dependencies)
        origin = choose_origin(name, extra, recipe, torch)
        dependencies = [*recipe.dependencies, *extra.dependencies]
        if extra.prebuilt:
            return _Draft(bare, (), [f"{name}=={origin}" if origin else name, *dependencies])
        source = self._source(name, origin, old.source if old else None)
        if isinstance(origin, Source) and (warning := fallback_warning(origin, source)):
            self.reporter.note(warning)
        if left := [what for key, what in recipe.downloads.items() if key not in extra.env]:
            self.reporter.note(
                f"Compiling {name} downloads {', '.join(left)}. Where the compile has no network, "
                f"set extras.{name}.prebuilt to true."
            )
        folder = self._find_folder(source, [extra.folder] if extra.folder else recipe.folders)
        if patches:  # Fail now, not after hours of compiling PyTorch.
            with scratch_beside(self.access.cache / "patching") as scratch:
                export_source(source, self.access, scratch / name)
                apply_patches(patches, scratch / name, self.access.runner)
        pinned = {
            "source": source,
            "folder": folder,
            "patches": patches,
            "variables": compile_variables(extra, recipe, torch),
            "needs_torch": recipe.needs_torch if extra.needs_torch is None else extra.needs_torch,
        }
        project = self._project(source, folder, patches)
        declared = project.declared_build_requirements() or ["setuptools"]
        # Older setuptools request `wheel` only during the compile, which has no network.
        declared += ["wheel"] if "setuptools" in map(name_of, declared) else []
        return _Draft(
            bare.model_copy(update=pinned),
            [*declared, *recipe.requires, *extra.requires],
            [*declared_dependencies(project), *dependencies],
        )

    def _source(self, name: str, origin: Source | str | None, old: SourcePin | None) -> SourcePin:
        if old and isinstance(origin, Source):
            return repeat_source(old, origin, self.access)
        if old:
            return repeat_sdist(old, self.python, self.access)
        if name in self.offline_sources:
            return self.offline_sources[name]
        if isinstance(origin, Source):
            return pin_source(origin, self.access)
        sources = (pin.source for pin in self.earlier if pin.name == name and not self.take_newest)
        kept = next((source.ref for source in sources if source and source.kind == SDIST), None)
        return pin_sdist(
            name, origin or kept, self.python, self.access, take_newest=self.take_newest
        )

    def _project(self, source: SourcePin, folder: str, patches: Sequence[Patch] = ()) -> Project:
        read = as_patched(partial(read_source_file, source, self.access), patches, self.access)
        return Project(lambda path: read(str(Path(folder, path))))

    def _find_folder(self, source: SourcePin, folders: Sequence[str]) -> str:
        for file in ("setup.py", "pyproject.toml"):
            for folder in folders:
                if self._project(source, folder).read(file) is not None:
                    return folder
        raise SourceError(
            f"{source.location} has no setup.py or pyproject.toml in `{folders[0]}`.",
            fix="Set its `folder` to the folder that has one of them.",
        )

    def _with_packages(self, draft: _Draft, provided: dict[str, str], extras: set[str]) -> ExtraPin:
        pin, cache = draft.pin, self.access.cache
        is_prebuilt = pin.source is None and pin.distribution is None
        others = {name: version for name, version in provided.items() if name != pin.name}
        named = {name_of(line) for line in draft.requires}
        after = sorted((named & extras) - {pin.name})
        needs_torch = pin.needs_torch or "torch" in named or bool(after)
        # An extra may have its own build tools, but must compile against its run-time packages.
        shared = {"torch", "numpy", *after} if needs_torch else set()
        for_compile = {name: version for name, version in others.items() if name in shared}
        for_running = others if is_prebuilt else provided
        update = {
            "after": after,
            "needs_torch": needs_torch,
            "build_packages": resolve_missing(draft.requires, for_compile, self.resolve, cache),
            "run_packages": resolve_missing(draft.dependencies, for_running, self.resolve, cache),
        }
        return pin.model_copy(update=update)


def _read_files(extra: Extra, release: str) -> tuple[list[Patch], str | None]:
    """Returns the extra's patches and the text of its check script."""
    check = read_user_text(Path(extra.check), limit=_MAX_CHECK_BYTES) if extra.check else None
    try:
        ast.parse(check or "")
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{extra.check} is not Python: {error}.", fix="Correct it.") from None
    return choose_patches(extra.patches, release), check


def _version_or_unknown(version: str) -> str:
    try:
        return str(Version(version))
    except InvalidVersion:
        return UNKNOWN_VERSION


def _in_order(drafts: dict[str, _Draft]) -> list[str]:
    needs = {name: sorted(draft.needs & drafts.keys()) for name, draft in drafts.items()}
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise InputError(
            f"These extras need each other: {' -> '.join(error.args[1])}.",
            fix="Leave one of them out of `extras`.",
        ) from None
