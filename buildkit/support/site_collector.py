"""Adding to a bundle what buildkit knows of a site: its manifest, runs, logs and source."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.errors import BuildkitError, InputError
from buildkit.lock.changes import changed_inputs
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment, join_paths
from buildkit.payload.collector_parts.build_files import add_cmake_cache, add_record
from buildkit.payload.collector_parts.checkout import MAX_SOURCE_FILES, is_shared_remote
from buildkit.payload.collector_parts.collection import Collection
from buildkit.payload.collector_parts.jobs import add_job
from buildkit.payload.collector_parts.logs import add_log
from buildkit.payload.collector_parts.main import collect_bundle
from buildkit.payload.collector_parts.request import BundleRequest
from buildkit.payload.collector_parts.source import add_source
from buildkit.pipeline.pins import resolved_manifest
from buildkit.pipeline.strategies.full import is_configured_for
from buildkit.releases.activation import own_variables
from buildkit.releases.active import active_build
from buildkit.releases.selection import Selection, refuse_other_environment
from buildkit.site.layout import layout_of, published_manifest
from buildkit.site.variables import UNEXPANDED
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials
from buildkit.source.kinds import export_source
from buildkit.source.mirror import Mirror
from buildkit.source.snapshots import Snapshots
from buildkit.store.builds import Builds
from buildkit.store.chains import Chain
from buildkit.store.ownership import check_owner
from buildkit.store.runs import finished_runs
from buildkit.support.active_python import active_python
from buildkit.support.attempts import choose_subject, is_maintainer
from buildkit.support.current_lock import lock_as_now
from buildkit.toolchain.build_variables import overlay
from buildkit.toolchain.host_probe import HostProbe

_RUNS_LISTED = 30


class SiteCollector:
    def __init__(self, collection: Collection, host_probe: HostProbe, build_id: str) -> None:
        self._collection, self._host_probe = collection, host_probe
        self._environ = host_probe.environment.environ
        self._layout = layout_of(host_probe.manifest.name, host_probe.site, self._environ)
        home = self._layout.builds.parent
        is_copy = host_probe.manifest.path == published_manifest(home.resolve())
        if not is_copy:
            check_owner(host_probe.manifest, home, self._environ)
        #: Only a maintainer's shell has what a build needs, so others' problems with it are noise.
        self._can_build = not is_copy and is_maintainer(self._layout)
        self._subject = choose_subject(self._layout, self._environ, build_id)
        self._is_named = bool(build_id)

    @property
    def is_in_other_environment(self) -> bool:
        """Whether the user works in an environment that has nothing to do with `current`."""
        subject = self._subject
        if self._is_named or subject.is_active or subject.state == "failed" or not subject.build:
            return False
        try:
            refuse_other_environment(Selection(subject.build), self._host_probe.environment)
        except InputError:
            return True
        return active_build(self._environ) is not None

    def collect(self, request: BundleRequest) -> None:
        collection, host_probe, subject = self._collection, self._host_probe, self._subject
        layout, build, lock = self._layout, subject.build, subject.lock
        collection.environ = self._ranks_environment()
        collection.redactor.learn_variables(host_probe.environment.variables)
        manifest = resolved_manifest(host_probe)
        collection.add(
            "manifest.json", manifest, "the manifest, with its variables filled in", kind="data"
        )
        folders = {"workspace": str(layout.workspace), "releases": str(layout.releases)}
        collection.index["paths"] |= {k: v for k, v in folders.items() if not UNEXPANDED.search(v)}
        problems = host_probe.problems.values() if self._can_build or not build else ()
        collection.index["attempt"] = {
            "site": layout.site,
            "build": build.id if build else None,
            "state": subject.state,
            "problems": [f"{e.message} {e.fix}".strip() for e in problems],
            "changes": self._changes(lock) if lock and self._can_build else [],
            "module": host_probe.site.module.name,
        }
        parts: list[Callable[[Collection], None]] = [self._add_runs, self._add_history]
        if lock and self._can_build and not request.source:
            parts.append(lambda _: self._add_source(lock))
        parts += [] if lock else [self._add_patches]
        base_python = host_probe.python if host_probe.site.build.torch == "installed" else None
        python = str(build.python) if build else base_python.executable if base_python else ""
        python = (subject.is_active and active_python(self._environ)) or python
        collect_bundle(collection, request._replace(python=python), *parts)

    def _ranks_environment(self) -> dict[str, str]:
        """The user's own environment if the build is active in it, or else that of `launch`."""
        build, environ = self._subject.build, dict(self._environ)
        if self._subject.is_active:
            return environ
        from_modules = dict(self._host_probe.environment.from_modules)
        variables = overlay(environ, from_modules)
        if loaded := join_paths(environ.get("LOADEDMODULES"), from_modules.get("LOADEDMODULES")):
            variables["LOADEDMODULES"] = loaded
        if not build:
            return variables
        toolchain, launch = build.record.lock.toolchain, self._host_probe.site.launch
        return overlay(variables, own_variables(toolchain, launch, build.prefix))

    def _changes(self, lock: LockFile) -> list[str]:
        try:
            return list(map(str, changed_inputs(lock, lock_as_now(self._host_probe, lock))))
        except BuildkitError:
            return []  # The attempt's `problems` explain the error.

    def _add_runs(self, collection: Collection) -> None:
        subject = self._subject
        if subject.build:
            add_record(collection, subject.build.record_path)
        elif lock_file := subject.lock_file:
            about = "commits, patches, packages, tools and build variables"
            collection.add_file(lock_file, "lock.json", about, "data")
        if subject.runs and os.access(result := subject.runs[-1] / "result.json", os.F_OK):
            collection.add_file(result, "result.json", "how the last run ended", "data")
        for folder in subject.log_folders:
            with collection.noting_unreadable(), contextlib.suppress(FileNotFoundError):
                for log in sorted(file for file in folder.iterdir() if file.suffix == ".log"):
                    add_log(collection, log, "a step's log", "steps/")
        chain = Chain.latest(self._layout)
        if chain and Path(chain.spec.logs) in subject.log_folders:
            for file in sorted([*chain.folder.glob("*.sh"), *chain.folder.glob("*.out")]):
                add_log(collection, file, "a job's script or output", "jobs/")
            ended = [job for job in chain.spec.jobs if job.id and chain.file(job, "out").exists()]
            if ended and subject.state != "proved" and "job" not in collection.index:
                add_job(collection, ended[-1].id, scripts=False)

    def _add_history(self, collection: Collection) -> None:
        current = Builds(self._layout).current()
        if current and current != self._subject.build and self._can_build and current.is_recorded:
            about = "the record of the last build that worked"
            collection.add_file(current.record_path, "last-good.json", about, "data")
        lines = [
            f"{run.id} on {run.host}: exit {run.exit_code}, build {run.build}\n"
            for run in itertools.islice(finished_runs(self._layout), _RUNS_LISTED)
        ]
        if lines:
            collection.add("history.txt", "".join(lines), "the site's latest runs")

    def _add_patches(self, collection: Collection) -> None:
        for series in map(Path, self._host_probe.site.patches):
            for patch in [series] if series.is_file() else sorted(series.glob("*.patch")):
                collection.add_file(patch, "patches/", "a patch that the manifest names", "quoted")

    def _add_source(self, lock: LockFile) -> None:
        collection, layout, pin = self._collection, self._layout, lock.source
        build = self._subject.build or Builds(layout).reserve(lock)
        is_shared = is_shared_remote(without_credentials(pin.location))
        ctx = BuildContext(lock, layout, build, self._environ)
        try:
            tree = ctx.tree
            if is_configured_for(tree, lock):
                add_cmake_cache(collection, tree.source)
            if ctx.is_develop and pin.kind == "git" and pin.commit and tree.source.is_dir():
                add_source(collection, tree.source, origin=(pin.location, pin.commit))
            elif pin.snapshot and (pin.kind == "path" or not is_shared):
                self._add_snapshot(lock, pin.snapshot)
            elif pin.kind == "git" and not is_shared:
                self._add_private_commit(lock)
        except BuildkitError as error:
            collection.note(f"The source is left out: {error.message}")

    def _add_snapshot(self, lock: LockFile, digest: str) -> None:
        """Adds the files as they were built, since the user may have changed them afterwards."""
        collection, checkout = self._collection, Path(lock.source.location)
        copy = Snapshots(self._layout.cache).folder(digest)
        if not copy.is_dir():
            collection.note(f"The copy that was built is gone, so this is {checkout} as it is now.")
            add_source(collection, checkout)
        elif lock.source.kind == "path" and lock.site.build.is_full:
            add_source(collection, checkout, copy)
        else:  # The copy holds only a backend's files, or came from an archive.
            add_source(collection, copy)
            collection.index["source"]["path"] = lock.source.location

    def _add_private_commit(self, lock: LockFile) -> None:
        runner = Environment(self._environ).runner()
        access = Access(self._layout.cache, runner, offline=True)
        listed = Mirror(lock.source.location, access).git("ls-tree", "-r", str(lock.source.commit))
        if listed.stdout.count("\n") > MAX_SOURCE_FILES:
            raise InputError(f"staff cannot clone {lock.source.location}, and it is too large.")
        with tempfile.TemporaryDirectory() as scratch:
            export_source(lock.source, access, Path(scratch, "source"))
            add_source(self._collection, Path(scratch, "source"))
        self._collection.index["source"] |= {
            "path": lock.source.location,
            "head": lock.source.commit,
        }
