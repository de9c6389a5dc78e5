import os

import pytest

from buildkit.errors import InputError, SourceError
from buildkit.source.backend_choice import BACKEND_FILES
from buildkit.source.patches import apply_patches, choose_backend_patches, read_series
from buildkit.source.project import Project
from buildkit.source.tree import Tree
from tests.projects import Repository, git


def diff(*changes, versions=None):
    """A patch to file `f`, whose lines are a, b, c, ... Each change is (line, before, old, new)."""
    hunks = (
        f"@@ -{line - 1},3 +{line - 1},3 @@\n {before}\n-{old}\n+{new}\n {chr(ord(before) + 2)}\n"
        for line, before, old, new in changes
    )
    header = f"Why.\n\nTorch-Versions: {versions}\n\n" if versions else ""
    return f"{header}--- a/f\n+++ b/f\n{''.join(hunks)}"


@pytest.fixture
def series(tmp_path):
    def series(*texts):
        (tmp_path / "series").mkdir()
        for number, text in enumerate(texts):
            (tmp_path / f"series/{number}.patch").write_bytes(text.encode())
        return read_series(str(tmp_path / "series"))

    return series


@pytest.fixture
def tree(tmp_path):
    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/f").write_text("".join(f"{letter}\n" for letter in "abcdefgh"))
    return tmp_path / "tree"


def test_patches_are_chosen_by_release(series):
    change = (2, "a", "b", "B")
    found = series(diff(change, versions="<2.8"), diff(change, versions=">=2.8,<2.9"))
    release = Project({"version.txt": "2.8.0a0\n"}.get).release
    assert [patch.name for patch in found.for_release(release)] == ["series/1.patch"]
    with pytest.raises(SourceError, match=r"No patch of `series` is for PyTorch 2.9.0"):
        found.for_release("2.9.0")
    with pytest.raises(InputError) as caught:
        read_series("debain")
    assert "`debian`" in caught.value.fix


def test_patches_that_build_on_each_other_are_recognised_when_applied(series, tree, access):
    texts = [diff((2, "a", "b", "B")), diff((2, "a", "B", "BB")).replace("\n", "\r\n")]
    patches = series(*texts).for_release("2.8.0")
    assert apply_patches(patches[:1], tree, access.runner) == []
    assert apply_patches(patches, tree, access.runner) == patches[:1]
    assert apply_patches(patches, tree, access.runner) == patches[::-1]
    assert (tree / "f").read_text().split()[:3] == ["a", "BB", "c"]


def test_a_conflict_is_named_by_file_and_hunk(series, tree, access):
    patches = series(diff((2, "a", "b", "B"), (6, "e", "x", "X"))).for_release("2.8.0")
    with pytest.raises(SourceError, match=r"series/0.patch does not apply: hunk 2 of f, at line 5"):
        apply_patches(patches, tree, access.runner)
    assert apply_patches(patches, tree, access.runner, only=["other"]) == []


def test_a_tree_changes_only_where_its_source_does(tmp_path):
    tree = Tree(tmp_path)

    def adopt(key, **files):
        tree.staging.mkdir()
        for name, text in files.items():
            (tree.staging / name).write_text(text)
            os.utime(tree.staging / name, (1, 1))
        return tree.adopt_staging(key)

    adopt("one", same="s", edited="1", gone="g")
    (tree.source / "built.o").touch()
    times = {path.name: path.stat().st_mtime_ns for path in tree.source.iterdir()}
    assert adopt("two", same="s", edited="2") == 2
    assert {path.name for path in tree.source.iterdir()} == {"same", "edited", "built.o"}
    assert (tree.source / "same").stat().st_mtime_ns == times["same"]
    assert (tree.source / "edited").stat().st_mtime_ns >= times["built.o"]
    assert tree.holds("two")
    assert not tree.holds("one")
    (tree.source / "same").unlink()
    assert not tree.holds("two")


def test_requirements_are_read_without_running_the_tree():
    files = {
        "version.txt": "2.6.0",
        "pyproject.toml": '[build-system]\nrequires = ["numpy", "cmake"]',
        "requirements-build.txt": "six  # for NNPACK\n--index-url elsewhere\n",
        "setup.py": 'raise SystemExit\ndef main():\n    install_requires = ["sympy==1.13.1"]',
    }
    project = Project(files.get)
    assert project.build_requirements() == [
        "numpy",
        "cmake",
        "six",
        "setuptools",
        "wheel",
        "cmake<4",
    ]
    assert project.run_requirements() == ["sympy==1.13.1"]
    del files["requirements-build.txt"]
    assert "six" not in project.build_requirements()
    files[".gitmodules"] = "path = third_party/NNPACK"
    assert "six" in project.build_requirements()


ACCENTED = "From: Zoë\n\n--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-a\n+// café\n b\n"


def patch_with(data, tree, access):
    (tree.parent / "saved").mkdir(exist_ok=True)
    (tree.parent / "saved/1.patch").write_bytes(data)
    (tree.parent / "saved/._1.patch").write_bytes(b"\0\5\26\7Mac OS X")
    patches = read_series(str(tree.parent / "saved")).for_release("2.8.0")
    apply_patches(patches, tree, access.runner, only=["f"])
    return (tree / "f").read_bytes()


@pytest.mark.parametrize(
    "data",
    [
        ACCENTED.partition("\n\n")[2].encode("utf-8-sig"),
        ACCENTED.replace("\n", "\r\n").encode("utf-16"),
        ACCENTED.encode("utf-16-le"),
        ACCENTED.replace("\n", "\r").encode(),
        ACCENTED.encode("latin-1").rstrip(),
        ACCENTED.encode().replace("ë".encode(), b"\xeb"),
    ],
)
def test_patches_as_people_save_them(tree, access, data):
    assert patch_with(data, tree, access).startswith("// café\nb\n".encode())


def test_a_patch_to_a_file_with_other_line_ends(tree, access):
    (tree / "f").write_bytes(b"a\r\nb\r\nc\r\n")
    with pytest.raises(SourceError, match=r"at line 1, .* Only spaces, tabs or line ends differ"):
        patch_with(diff((2, "a", "b", "B")).encode(), tree, access)


def test_a_patch_to_a_latin_1_file(tree, access):
    (tree / "f").write_bytes(b"a\n// Zo\xeb\n")
    data = b"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n-a\n+A\n // Zo\xeb\n"
    assert patch_with(data, tree, access) == b"A\n// Zo\xeb\n"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("\n b", "\n\N{NO-BREAK SPACE}b", "1.patch:8: .* does not start with a space"),
        ("-1,2 +1,2", "-1,5 +1,5", "1.patch:9: the hunk has more or fewer lines"),
    ],
)
def test_a_mangled_patch_is_refused_with_its_line_and_cause(tree, access, old, new, cause):
    with pytest.raises(SourceError, match=cause):
        patch_with(ACCENTED.replace(old, new).encode(), tree, access)


def test_a_moved_hunk_that_matches_twice_is_refused(series, tree, access):
    (tree / "f").write_text("-\n-\na\nb\nc\na\nb\nc\n")
    patches = series(diff((21, "a", "b", "B"))).for_release("2.8.0")
    with pytest.raises(SourceError, match="several places: lines 3, 6"):
        apply_patches(patches, tree, access.runner)


def test_a_hunk_moves_with_the_one_before_it(series, tree, access):
    (tree / "f").write_text("\n".join("----abcefgefg\n"))
    patches = series(diff((3, "a", "b", "B"), (9, "e", "f", "F"))).for_release("2.8.0")
    apply_patches(patches, tree, access.runner)
    assert "".join((tree / "f").read_text().split()) == "----aBcefgeFg"


def test_a_moved_change_counts_as_applied_only_in_the_named_function(series, tree, access):
    text = "--- a/f\n+++ b/f\n@@ -20,3 +20,3 @@ int g()\n  a\n- b\n+ B\n  c\n"
    patches = series(text).for_release("2.8.0")
    (tree / "f").write_text("int other()\n a\n B\n c\n")
    with pytest.raises(SourceError, match="may be another function"):
        apply_patches(patches, tree, access.runner)
    (tree / "f").write_text("int g()\n a\n B\n c\n")
    assert apply_patches(patches, tree, access.runner) == patches


def test_a_mailbox_that_changes_one_file_twice(series, tree, access):
    patches = series(diff((2, "a", "b", "B")) + diff((2, "a", "B", "BB"))).for_release("2.8.0")
    assert apply_patches(patches, tree, access.runner) == []
    assert apply_patches(patches, tree, access.runner) == patches
    assert (tree / "f").read_text().split()[:3] == ["a", "BB", "c"]


def test_files_that_are_added_removed_and_renamed(series, tmp_path, access):
    lines = "".join(f"{number}\n" for number in range(30))
    before = {"gone": "x\n", "old name": lines, "café": "no end", "empty": ""}
    after = {"new": "y\n", "new name": lines + "30\n", "café": "an end\n", "empty": "z\n"}
    repository = Repository(tmp_path / "tree", before)
    repository.commit(dict.fromkeys(before) | after)
    patches = series(git(repository.path, "show", "-M") + "\n").for_release("2.8.0")
    git(repository.path, "checkout", "HEAD~")
    for present in ([], patches):
        assert apply_patches(patches, repository.path, access.runner) == present
        assert {path.name: path.read_text() for path in repository.path.glob("[!.]*")} == after


def test_the_backend_strategy_passes_over_a_shipped_series_for_full_builds(access):
    assert choose_backend_patches(["debian"], "2.6.0", BACKEND_FILES, access) == []
