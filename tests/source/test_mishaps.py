"""Remotes that drop or hang, purges and kills. Afterwards the same call must finish."""

import dataclasses
import os
import shutil
import signal
import time

import pytest

from buildkit.errors import CommandError, InputError, SourceError
from buildkit.files import file_digest, list_files
from buildkit.site.source import Source
from buildkit.source.kinds import export_source, pin_source, read_source_file
from buildkit.source.mirror import Mirror
from buildkit.source.snapshots import Snapshots
from tests.projects import Repository, git
from tests.servers import serving
from tests.source.history import force_push


@pytest.fixture
def small(tmp_path):
    return Repository(tmp_path / "small", {"version.txt": "2.8.0\n", "a": "first"})


def loose_object(repository, access, name):
    digest = git(repository.path, "rev-parse", name)
    return Mirror(repository.url, access).path / "objects" / digest[:2] / digest[2:]


@pytest.mark.parametrize(
    ("fault", "cause"), [("drop", "hung up after 4 of 1000 bytes"), ("hang", "ran out of time")]
)
def test_a_download_that_breaks_off(small, access, tmp_path, no_pauses, fault, cause):
    archive = tmp_path / shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "small")
    with serving(tmp_path) as server:
        url = server.url.replace("//", "//me:hunter2@") + "/a.tar.gz"
        source = Source(archive=url, sha256=file_digest(archive))
        server.faults += [fault] * 3 + ["drop"]
        with pytest.raises(SourceError, match=cause) as caught:
            pin_source(source, dataclasses.replace(access, timeout=1 if fault == "hang" else 600))
        assert "hunter2" not in caught.value.message
        assert read_source_file(pin_source(source, access), access, "a") == "first"
        assert server.asked == [("/a.tar.gz", "Basic bWU6aHVudGVyMg==")] * 5


def test_a_git_remote_that_drops_is_named(access, tmp_path, no_pauses):
    with serving(tmp_path) as server:
        server.faults += ["drop"] * 3
        with pytest.raises(CommandError, match=r"/pytorch failed: .*(closed|missing)"):
            pin_source(Source(git=f"{server.url}/pytorch"), access)
        assert not server.faults


def test_a_purge_costs_only_the_commits_that_it_touched(small, access, tmp_path):
    old = pin_source(Source(git=small.url), access)
    force_push(small)
    small.commit({"a": "second"})
    new = pin_source(Source(git=small.url), access)
    loose_object(small, access, "HEAD:a").unlink()
    (Mirror(small.url, access).path / "config").unlink()
    with pytest.raises(SourceError, match="are missing from the mirror"):
        export_source(new, access, tmp_path / "new")
    assert pin_source(Source(git=small.url), access) == new
    for pin, text in ((old, "first"), (new, "second")):
        export_source(pin, access, tmp_path / text)
        assert (tmp_path / text / "a").read_text() == text


def test_a_corrupt_mirror_is_named_and_replaced(small, access, tmp_path):
    source = Source(git=small.url)
    pin = pin_source(source, access)
    blob = loose_object(small, access, "HEAD:a")
    blob.unlink()
    blob.write_bytes(b"")
    with pytest.raises(SourceError, match="was corrupt"):
        export_source(pin_source(source, access), access, tmp_path / "first")
    export_source(pin_source(source, access), access, tmp_path / "second")
    assert read_source_file(pin, access, "a") == "first"


def test_a_half_purged_snapshot_is_never_compiled(small, access, tmp_path):
    source = Source(path=str(small.path))
    pin = pin_source(source, access)
    (Snapshots(access.cache).folder(pin.snapshot) / "a").unlink()
    with pytest.raises(SourceError, match="after a purge"):
        export_source(pin, access, tmp_path / "tree")
    export_source(pin_source(source, access), access, tmp_path / "tree")
    assert list_files(tmp_path / "tree") == ["a", "version.txt"]


def test_a_killed_fetch_finishes_the_next_time(kit, manifest, project, tmp_path):
    """The remote's own hook holds the transfer, so that the kill lands inside `git fetch`."""
    hook, started = tmp_path / "hook", tmp_path / "started"
    hook.write_text(
        f'#!/bin/sh\n[ -e {started} ] || {{ touch {started}; sleep 600; }}\nexec "$@"\n'
    )
    hook.chmod(0o755)
    (tmp_path / "gitconfig").write_text(f"[uploadpack]\npackObjectsHook = {hook}\n")
    env = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    with kit.start("fetch", "--site", "test", env=env) as first:
        while not started.exists():
            assert first.poll() is None
            time.sleep(0.1)
        os.kill(first.pid, signal.SIGKILL)
    assert kit.run("fetch", "--site", "test", env=env).step("fetch") == "done"
    assert kit.last_lock()["source"]["commit"] == git(project.path, "rev-parse", "HEAD")


@pytest.mark.parametrize("word", ["--upload-pack=touch ran", "-h"])
def test_what_starts_with_a_dash_never_reaches_git(small, access, word):
    for url in (word, f"ssh://{word}/pytorch", f"git@{word}:pytorch"):
        with pytest.raises(InputError, match="is not an address"):
            Mirror(url, access)
    with pytest.raises(InputError, match="is not a ref"):
        Mirror(small.url, access).resolve(word)
    with pytest.raises(InputError, match="is not a commit"):
        Mirror(small.url, access).fetch(word)
