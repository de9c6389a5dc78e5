"""Older and newer gits than this machine's, and settings that change what git does."""

import dataclasses
import shutil

import pytest

from buildkit.errors import SourceError
from buildkit.lock.lockfile import Patch
from buildkit.nightly.commits import commits_between
from buildkit.site.source import Source
from buildkit.source.git import mark_commit
from buildkit.source.kinds import pin_source, read_source_file
from buildkit.source.patches import apply_patches
from tests.projects import Repository, git

#: What git 2.18 refuses, as cases of the shell.
LIKE_2_18 = """\
*--no-mailmap* | *--filter=tree:*) exit 128 ;;
*--filter=*) "$real" config extensions.partialClone >/dev/null || exit 128 ;;
"""


@pytest.fixture
def remote(tmp_path):
    return Repository(tmp_path / "remote", {"version.txt": "2.8.0\n"})


def with_variables(access, **variables):
    return dataclasses.replace(access, runner=access.runner.with_env(variables))


@pytest.fixture
def fake_git(access, tmp_path, no_pauses):
    """An access whose git is the real one, but for those cases."""

    def fake_git(cases):
        (script := tmp_path / "bin/git").parent.mkdir()
        script.write_text(
            f'#!/bin/sh\nreal={shutil.which("git")}\ncase "$*" in\n{cases}\nesac\nexec "$real" "$@"'
        )
        script.chmod(0o755)
        return with_variables(access, PATH=f"{script.parent}:{access.runner.env['PATH']}")

    return fake_git


def test_an_old_git_lists_the_commits_between_builds(remote, fake_git):
    old, new = remote.commit({}), remote.commit({})
    commits, count = commits_between(old, new, Source(git=remote.url), fake_git(LIKE_2_18))
    assert ([commit.id for commit in commits], count) == ([new], 1)


@pytest.mark.parametrize(
    "cases",
    [LIKE_2_18, '"cat-file -s"*) echo "fatal: protocol error: bad pack header" >&2; exit 128 ;;'],
    ids=["filter", "refused-file"],
)
def test_an_old_git_brings_a_few_files(remote, fake_git, cases):
    access = fake_git(cases)
    pin = pin_source(Source(git=remote.url), access, only=["version.txt"])
    assert read_source_file(pin, access, "version.txt") == "2.8.0\n"


def test_a_new_git_names_a_mangled_patch_by_its_path(fake_git, tmp_path):
    access = fake_git('apply*) for f; do :; done; echo "error: corrupt patch at $f:4" >&2; exit 1')
    (tree := tmp_path / "tree").mkdir()
    patch = Patch(name="p", text="--- a/f\n+++ b/f\n@@ -1 +1 @@\nstray\n")
    with pytest.raises(SourceError, match="p:4: `stray` does not start with"):
        apply_patches([patch], tree, access.runner)


def test_other_default_formats_reach_no_mirror_or_tree(remote, access, tmp_path):
    access = with_variables(access, GIT_DEFAULT_HASH="sha256", GIT_DEFAULT_REF_FORMAT="reftable")
    (tree := tmp_path / "tree").mkdir()
    mark_commit(pin_source(Source(git=remote.url), access), access, tree, whole=True)
    head = access.runner.with_cwd(tree).capture(["git", "rev-parse", "HEAD"]).stdout.strip()
    assert head == git(remote.path, "rev-parse", "HEAD")


@pytest.mark.parametrize("edited", ["new.c", "inner/version.txt"])
def test_edits_that_settings_hide_still_count(remote, access, tmp_path, edited):
    checkout = Repository(tmp_path / "checkout")
    git(checkout.path, "submodule", "add", remote.url, "inner")
    git(checkout.path, "config", "--file=.gitmodules", "submodule.inner.ignore", "dirty")
    git(checkout.path, "config", "status.showUntrackedFiles", "no")
    commit = checkout.commit({})
    (checkout.path / edited).write_text("edited")
    pin = pin_source(Source(path=str(checkout.path)), access)
    assert (pin.commit, pin.dirty) == (commit, True)
