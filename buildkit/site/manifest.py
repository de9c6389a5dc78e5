"""Loading a manifest: `extends`, then `--set`, then variables, then the model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from buildkit import shipped
from buildkit.errors import InputError
from buildkit.migrations import upgrade_manifest
from buildkit.site.document import (
    Document,
    ManifestError,
    Origin,
    Problem,
    Text,
    Value,
    merge,
    parse,
    read_document,
)
from buildkit.site.extras import align_extras
from buildkit.site.model import Site
from buildkit.site.search import find_site, site_folders
from buildkit.site.source import SOURCE_KINDS
from buildkit.site.validation import validate, with_known_keys
from buildkit.site.variables import expand

MAX_EXTENDS = 16
#: Text for people, in which a $NAME stays as it is.
UNEXPANDED_KEYS = ("description", "mpi.obtain", "module.help")


@dataclass(frozen=True)
class Unset:
    """A variable that the manifest uses and the environment lacks."""

    name: str
    key: str
    origin: Origin

    def __str__(self) -> str:
        return f"{self.origin}: {self.key} needs ${{{self.name}}}, which is not set"


@dataclass(frozen=True)
class Manifest:
    """A site's merged document, with its variables not yet expanded."""

    name: str
    path: Path
    document: Document
    overrides: tuple[str, ...] = ()

    def resolve(
        self, variables: Mapping[str, str], earlier: Sequence[Problem] = ()
    ) -> tuple[Site, list[Unset]]:
        """The site, in which an unset variable stays `${NAME}`, and those variables."""
        problems = list(earlier)
        unset: list[Unset] = []

        def walk(value: Value, key: str) -> Value:
            if isinstance(value, dict):
                return {k: walk(v, f"{key}.{k}" if key else k) for k, v in value.items()}
            if isinstance(value, list):
                return [walk(item, key) for item in value if item is not None]
            if value is None or key in UNEXPANDED_KEYS:
                return value
            try:
                text, names = expand(_with_home(value, key), variables)
            except ValueError as error:
                problems.append(Problem(value.origin, key, str(error)))
                return value
            if "\0" in text:
                problems.append(Problem(value.origin, key, "holds a NUL character; remove it"))
            unset.extend(Unset(name, key, value.origin) for name in names)
            return Text(text, value.origin)

        expanded = {key: walk(value, key) for key, value in self.document.items()}
        return validate(expanded, Origin(str(self.path), self.path.parent, 1), problems), unset


@dataclass(frozen=True, kw_only=True)
class ResolvedManifest(Manifest):
    """A site whose variables were expanded earlier, on another host."""

    site: Site

    def resolve(
        self, variables: Mapping[str, str], earlier: Sequence[Problem] = ()
    ) -> tuple[Site, list[Unset]]:
        return self.site, []


def _with_home(text: str, key: str) -> str:
    """In a variable's value, `~/` means what it does in a shell's `export`."""
    return re.sub(r"(^|(?<=:))~(?=/)", "${HOME}", text) if ".env." in key else text


def load_manifest(site: str, environ: Mapping[str, str], overrides: Sequence[str] = ()) -> Manifest:
    """Reads and checks a manifest, by name or path. Each override is `key=value`."""
    folders = site_folders(environ)
    path = find_site(site, folders, start=Path.cwd())
    problems: list[Problem] = []
    document = _read_chain(chain := [path], folders, problems)
    for override in overrides:
        change = with_known_keys(_parse_override(override, problems), problems)
        document = _overlay(document, change)
    is_local = shipped.SITES / "local.yaml" in map(Path.resolve, chain)
    for text in upgrade_manifest(document, extends_local=is_local):
        earlier = parse(text, Origin(str(path), path.parent), problems)
        document = _overlay(cast("Document", earlier), document)
    manifest = Manifest(path.stem, path, document, tuple(overrides))
    manifest.resolve(environ, problems)
    return manifest


def with_account(manifest: Manifest, account: str, environ: Mapping[str, str]) -> Manifest:
    """The manifest with every job charged to `account`, if one is given and it has jobs."""
    if not account or not (scheduler := manifest.resolve(environ)[0].scheduler):
        return manifest
    jobs = ("compile", "prove", "run")
    own = [f"scheduler.{job}" for job in jobs if getattr(scheduler, job).account]
    settings = [f"{section}.account={account}" for section in ("scheduler", *own)]
    return load_manifest(str(manifest.path), environ, [*manifest.overrides, *settings])


def _read_chain(chain: list[Path], folders: list[Path], problems: list[Problem]) -> Document:
    """Reads the last manifest of `chain`, and appends those that it extends."""
    own = with_known_keys(read_document(chain[-1], problems), problems)
    parent = {str(key): value for key, value in own.items()}.get("extends")
    if not isinstance(parent, Text):
        return _overlay({}, own)

    def extends_error(message: str) -> ManifestError:
        return ManifestError([*problems, Problem(parent.origin, "extends", message)])

    here = chain[-1].parent
    try:
        path = find_site(parent, [here, *folders], start=here, skip=chain)
    except InputError as error:
        raise extends_error(f"{error.message} {error.fix}") from None
    if path in chain:
        circle = " -> ".join(link.name for link in [*chain, path])
        raise extends_error(f"forms a loop ({circle}); remove one `extends`")
    if len(chain) > MAX_EXTENDS:
        raise extends_error(f"is more than {MAX_EXTENDS} manifests deep; join some of them")
    chain.append(path)
    return _overlay(_read_chain(chain, folders, problems), own)


def _overlay(base: Document, over: Document) -> Document:
    """`merge`, with the rules for `extras` and for each `source`."""
    base, over = align_extras(base, over)
    return merge(_inheritable(base, over), over)


def _inheritable(base: Document, over: Document) -> Document:
    """`base`, without the source settings that describe a source which `over` replaces."""
    kept = dict(base)
    for key, new in over.items():
        old = base.get(key)
        if not isinstance(old, dict) or not isinstance(new, dict):
            continue
        if key not in ("source", "fallback"):
            kept[key] = _inheritable(old, new)
        elif any(new[kind] and not old.get(kind) for kind in new if kind in SOURCE_KINDS):
            del kept[key]
        else:
            # Fallbacks are other names for one ref, so they must not stand in for a new one.
            own = {k: v for k, v in old.items() if k != "ref_fallbacks" or "ref" not in new}
            kept[key] = _inheritable(own, new)
    return kept


def _parse_override(override: str, problems: list[Problem]) -> Document:
    origin = Origin(f"--set {override}", Path.cwd())
    key, equals, text = override.partition("=")
    if not equals or not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key) or key.lower() == "extends":
        problems.append(Problem(origin, "", "write KEY=VALUE, such as gpu.archs=8.0"))
        return {}
    # Only a list or a mapping is YAML. All else is the value itself, whatever it holds.
    is_yaml = text.startswith(("[", "{")) and not re.search(r"\.env\.", key, re.I)
    value: Value = parse(text, origin, problems) if is_yaml else Text(text, origin) or None
    *parents, last = key.split(".")
    document: Document = {Text(last, origin): value}
    for parent in reversed(parents):
        document = {Text(parent, origin): document}
    return document
