import dataclasses
import shutil

import pytest

from buildkit.errors import InputError
from buildkit.site.source import Source
from buildkit.source.kinds import export_source, pin_source, read_source_file
from buildkit.source.replay import LostSourceError, repeat_source
from tests.projects import Repository
from tests.source.history import force_push


def elsewhere(access, name, *fallback_caches):
    return dataclasses.replace(
        access, cache=access.cache.parent / name / "cache", fallback_caches=fallback_caches
    )


@pytest.mark.parametrize("only", [(), ("version.txt", "news")])
def test_a_commit_comes_from_the_remote_or_a_mirror_or_is_lost(project, access, tmp_path, only):
    source = Source(git=project.url, ref="main")
    project.commit({"news": "then"})
    then = pin_source(source, access, only=only)
    project.commit({"news": "now"})
    assert repeat_source(then, source, elsewhere(access, "moved"), only) == then

    force_push(project)
    with pytest.raises(LostSourceError, match=f"Commit {then.commit} is lost"):
        repeat_source(then, source, elsewhere(access, "alone"), only)
    pin_source(source, access, only=only)
    borrower = elsewhere(access, "borrower", tmp_path / "absent", access.cache)
    shutil.rmtree(project.path.parent)
    assert repeat_source(then, source, borrower, only) == then
    shutil.rmtree(access.cache)
    export_source(then, borrower, tmp_path / "tree")
    assert (tmp_path / "tree/news").read_text() == "then"


def test_a_checkout_that_has_moved_on(access, tmp_path):
    checkout = Repository(tmp_path / "checkout", {"news": "committed"})
    source = Source(path=str(checkout.path))
    clean = pin_source(source, access)
    (checkout.path / "news").write_text("edited")
    dirty = pin_source(source, access)
    checkout.commit({"news": "later"})
    fresh = elsewhere(access, "fresh")
    assert read_source_file(repeat_source(clean, source, fresh), fresh, "news") == "committed"
    with pytest.raises(LostSourceError, match="no longer holds the same files"):
        repeat_source(dirty, source, fresh)
    assert repeat_source(dirty, source, elsewhere(access, "fresh", access.cache)) == dirty
    with pytest.raises(InputError, match="damaged"):
        repeat_source(dirty.model_copy(update={"snapshot": "../../.."}), source, fresh)
