"""Making a bundle with the collector, and adding a diagnosis to it."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from buildkit import __version__
from buildkit.checks.diagnose.finding import Finding
from buildkit.errors import InputError
from buildkit.payload.collector_parts.collection import Collection
from buildkit.payload.collector_parts.listing import listing
from buildkit.payload.collector_parts.main import collect_bundle
from buildkit.payload.collector_parts.request import BundleRequest, RequestError, validated_request
from buildkit.pipeline.autodetect import autodetected_host
from buildkit.releases.active import active_build
from buildkit.site.manifest import load_manifest
from buildkit.site.search import find_site, site_folders
from buildkit.support.active_python import active_python
from buildkit.support.bundle import open_bundle
from buildkit.support.contents import BundleContents
from buildkit.support.diagnosis import diagnose_bundle
from buildkit.support.inference import infer_manifest
from buildkit.support.site_collector import SiteCollector
from buildkit.toolchain.host_probe import HostProbe


@dataclass(frozen=True)
class Collected:
    archive: Path
    contents: BundleContents
    findings: list[Finding]
    #: What is inside, for the user to read.
    listing: list[str]


def collect_install(request: BundleRequest, environ: Mapping[str, str]) -> Collected:
    """Makes a bundle of the torch in `request.python`, however it was built."""
    with _as_input_errors():
        request = validated_request(request, environ)
        collection = Collection(environ, request.seconds)
        collect_bundle(collection, request)
        return _finish(collection, Path(request.output))


def collect_site(
    site: str,
    request: BundleRequest,
    environ: Mapping[str, str],
    *,
    overrides: Sequence[str] = (),
    build_id: str = "",
) -> Collected:
    """Makes a bundle of a site's build or last attempt, even if its manifest does not load."""
    with _as_input_errors():
        request = validated_request(request, environ)
        collection = Collection(environ, request.seconds)
        path = find_site(site, site_folders(environ), start=Path.cwd())
        collection.add_file(path, "site.yaml", "the manifest as it is written")
        active = request._replace(python=active_python(environ))
        collector = None
        try:
            host_probe = _probe(collection, site, path.stem, overrides)
            collector = host_probe and SiteCollector(collection, host_probe, build_id)
        except PermissionError as error:
            collection.note_left_out(error.filename, error)
        if collector and collector.is_in_other_environment and active.python:
            collection.note(
                f"This bundle describes the active Python, {active.python}, which does not use a "
                f"build of {path.stem}. To describe one of its builds instead, add --build ID."
            )
            collector = None
        if collector:
            collector.collect(request)
        else:
            collect_bundle(collection, active)
        return _finish(collection, Path(request.output))


def _probe(collection: Collection, site: str, name: str, sets: Sequence[str]) -> HostProbe | None:
    """If the manifest does not load, notes that in the bundle and returns None."""
    environ = collection.environ
    try:
        return autodetected_host(load_manifest(site, environ, sets), environ)
    except InputError as error:
        if active_build(environ):  # The user has a build, and needs no manifest to run it.
            collection.note(f"The site {name} is left out: {error.message}")
        else:
            attempt = {"site": name, "state": "never started", "problems": [error.message]}
            collection.index["attempt"] = attempt
        return None


@contextlib.contextmanager
def _as_input_errors() -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise InputError(error.args[0], fix=error.args[1]) from error


def _finish(collection: Collection, output: Path) -> Collected:
    """Diagnoses a draft of the bundle, adds the result, and writes the archive."""
    collection.index["tool"] = __version__
    with tempfile.TemporaryDirectory() as folder:
        collection.write(Path(folder, "draft.tar.gz"))
        with open_bundle(Path(folder, "draft.tar.gz")) as bundle:
            findings = diagnose_bundle(bundle)
            if not bundle.lock and not bundle.contents.attempt:
                about = "a manifest inferred from this bundle"
                collection.add("manifest.yaml", infer_manifest(bundle).text(), about)
    found = {"findings": [asdict(finding) for finding in findings]}
    collection.add("diagnosis.json", found, "the likely causes", kind="data")
    index = collection.write(output)
    return Collected(output, BundleContents(**index), findings, listing(index, output))
