import dataclasses
import shutil
import socket

import pytest

from buildkit.errors import CommandError, SourceError
from buildkit.files import file_digest, list_files
from buildkit.site.source import Source
from buildkit.source import kinds as pinning
from buildkit.source.addresses import resolve_submodule_url, without_credentials
from buildkit.source.kinds import export_source, pin_source, read_source_file
from buildkit.source.mirror import Mirror
from buildkit.source.snapshots import content_digest
from tests.projects import git

INNER = "third_party/outer/third_party/inner/inner.h"


def test_branches_tags_and_commits_are_pinned(project, access):
    old = project.commit({"news": "old"})
    git(project.path, "tag", "--annotate", "--message=Release", "v1")
    new = project.commit({"news": "new"})
    for ref, commit in [(None, new), ("main", new), ("v1", old), (old, old), (old[:7], old)]:
        assert pin_source(Source(git=project.url, ref=ref), access).commit == commit
    git(project.path, "branch", "v1")
    with pytest.raises(SourceError, match="both a branch and a tag"):
        pin_source(Source(git=project.url, ref="v1"), access)
    with pytest.raises(SourceError, match="does not have commit"):
        pin_source(Source(git=project.url, ref="1" * 40), access)


def test_the_mirror_starts_shallow_then_reaches_back_to_the_last_good_build(
    project, access, tmp_path
):
    source = Source(git=project.url, ref="main")
    first = pin_source(source, access)
    mirror = Mirror(project.url, access).path
    assert git(mirror, "rev-list", "--count", first.commit) == "1"
    later = [project.commit({"news": str(number)}) for number in range(3)]
    second = pin_source(source, access, last_good=first.commit)
    assert git(mirror, "rev-list", f"{first.commit}..{second.commit}").split() == later[::-1]
    assert len(list(access.cache.glob("mirrors/*.git"))) == 3

    # A recorded commit outlives a force-push, a garbage collection and the remote itself.
    git(project.path, "reset", "--hard", first.commit)
    project.commit({"news": "rewritten"})
    pin_source(source, access, last_good=second.commit)
    git(mirror, "gc", "--prune=now")
    shutil.rmtree(project.path.parent)
    export_source(second, access, tmp_path / "tree")
    assert (tmp_path / "tree/news").read_text() == "2"
    assert "INNER_REVISION 1" in (tmp_path / "tree" / INNER).read_text()


def test_a_half_purged_mirror_is_fetched_again(project, access):
    source = Source(git=project.url)
    pin = pin_source(source, access)
    blob = git(project.path, "rev-parse", "HEAD:version.txt")
    (Mirror(project.url, access).path / "objects" / blob[:2] / blob[2:]).unlink()
    assert read_source_file(pin_source(source, access), access, "version.txt") == "2.8.0a0\n"
    assert pin == pin_source(source, access)


def test_a_remote_that_hangs_is_tried_again_under_a_time_limit(access):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"git://127.0.0.1:{silent.getsockname()[1]}/pytorch"
        with pytest.raises(CommandError, match="ran out of time"):
            pin_source(Source(git=url), dataclasses.replace(access, timeout=2))
        silent.setblocking(False)
        for _ in range(3):
            silent.accept()[0].close()


def test_a_few_files_come_without_the_rest(project, access, tmp_path):
    for key in ("allowFilter", "allowAnySHA1InWant"):  # The older protocol needs the second.
        git(project.path, "config", f"uploadpack.{key}", "true")
    pin = pin_source(Source(git=project.url), access, only=["version.txt", "csrc/tensor.c"])
    export_source(pin, access, tmp_path / "tree")
    assert list_files(tmp_path / "tree") == ["csrc/tensor.c", "version.txt"]
    assert not list(access.cache.glob("mirrors/*/objects/[0-9a-f][0-9a-f]"))
    with pytest.raises(SourceError, match="has no absent"):
        pin_source(Source(git=project.url), access, only=["absent"])


def test_without_a_debian_mirror_the_fallback_is_used_and_checked(project, access, monkeypatch):
    monkeypatch.setattr(pinning, "debian_mirrors", lambda _: [])
    files = {"version.txt": file_digest(project.path / "version.txt")}
    source = Source(debian="pytorch", fallback=Source(git=project.url), files=files)
    assert pin_source(source, access, only=["version.txt"]).kind == "git"
    with pytest.raises(SourceError, match=f"has checksum {files['version.txt']}"):
        wrong = source.model_copy(update={"files": {"version.txt": "0" * 64}})
        pin_source(wrong, access, only=["version.txt"])


def test_a_checkout_is_copied_with_its_edits_and_never_changed(project, access, tmp_path):
    source = Source(path=str(project.path))
    with pytest.raises(SourceError, match=r"submodule .*inner is empty"):
        pin_source(source, access)
    git(project.path, "submodule", "update", "--init", "--recursive")
    assert not pin_source(source, access).dirty

    (project.path / INNER).write_text("edited")
    (project.path / "new.c").write_text("new")
    (project.path / "csrc/kernel.cu").unlink()
    (project.path / "build").mkdir()
    (project.path / "build/ignored.o").touch()
    before = content_digest(project.path, list_files(project.path))
    pin = pin_source(source, access)
    assert content_digest(project.path, list_files(project.path)) == before

    export_source(pin, access, tmp_path / "tree")
    files = list_files(tmp_path / "tree")
    assert pin.dirty
    assert (tmp_path / "tree" / INNER).read_text() == "edited"
    assert "new.c" in files
    assert not {"csrc/kernel.cu", "build/ignored.o"} & set(files)


@pytest.mark.parametrize("form", ["gztar", "zip"])
def test_an_archive_must_match_its_checksum(project, access, tmp_path, form):
    archive = tmp_path / shutil.make_archive(tmp_path / "a", form, project.path.parent, "pytorch")
    with pytest.raises(SourceError, match=f"has checksum {file_digest(archive)}"):
        pin_source(Source(archive=str(archive), sha256="0" * 64), access)
    source = Source(archive=archive.as_uri(), sha256=file_digest(archive))
    for only in ([], ["version.txt"]):
        pin = pin_source(source, access, only=only)
        assert read_source_file(pin, access, "version.txt") == "2.8.0a0\n"
        assert bool(read_source_file(pin, access, "setup.py")) == (not only)


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ("https://host/group/pytorch.git", "https://host/group/x.git"),
        ("git@host:group/pytorch", "git@host:group/x.git"),
        ("/srv/pytorch/", "/srv/x.git"),
    ],
)
def test_relative_submodule_addresses(parent, expected):
    assert resolve_submodule_url("../x.git", parent) == expected


def test_credentials_leave_addresses():
    assert without_credentials("https://me:t0k@en@host/a@b") == "https://host/a@b"
