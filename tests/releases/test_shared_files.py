"""Builds share files, and stay as safe as if each had its own."""

import os
import shutil
import subprocess

import pytest

from buildkit.cleanup.clean import CleanOptions, clean_site
from buildkit.files import list_files
from buildkit.launch.containers import folders_of
from buildkit.releases.pins import add_pin
from buildkit.releases.repair import repair
from buildkit.store.guard import guard_of
from buildkit.store.wheel_install import site_packages, unpack_wheel, unshare_package
from tests.releases.conftest import ago
from tests.releases.small_builds import python, small_build, wheel

MODULES = {f"torch/part{n}/__init__.py": f"number = {n}\n" for n in range(20)}
FILES = {"single.py": "", "torch/lib/libtorch_cpu.so": "x" * 50_000, **MODULES}
FILES["torch-1.data/scripts/helper"] = "#!python\nimport sys; print(sys.prefix)\n"
FILES["torch-1.data/data/share/torch.txt"] = "data"


@pytest.fixture
def build(site, tmp_path):
    def make(name, days, other="1", own=(), **options):
        shared = [wheel(tmp_path, "torch", "1", FILES), wheel(tmp_path, "other", other)]
        return small_build(site, name, days, shared, own, **options)

    return make


def sets(site):
    return sorted((site.home / "test/packages").glob("[0-9a-f]*"))


def clean(site, grace="0", **options):
    return clean_site(site.manifest(f"clean.grace={grace}"), site.env, CleanOptions(**options))


def test_a_second_build_has_the_same_packages_and_scripts_of_its_own(site, build):
    first, second = build("a", 2), build("b", 1)
    (shared,) = sets(site)
    assert not any("part" in name for name in list_files(second.prefix))
    assert python(second.prefix, "import single, torch.part7 as p; print(p.number)") == "7"
    assert list(shared.rglob("torch/part7/__pycache__/*.pyc"))
    for one in (first, second):
        assert subprocess.check_output([one.prefix / "bin/torch"], text=True) == f"{one.prefix}\n"
        assert str(one.prefix) in (one.prefix / "bin/helper").read_text()
        assert (one.prefix / "share/torch.txt").read_text() == "data"
        assert repair(one, site.layout) is None
    assert not any(
        (shared / name).stat().st_mode & 0o222
        for name in list_files(shared / "lib/..")
        if "/" in name
    )
    assert str(shared) in folders_of(second)


def test_identical_files_of_other_sets_and_of_compiled_wheels_are_one_file(site, build, tmp_path):
    def compiled(value):
        files = {"mine/same.py": "", "mine/changed.py": f"value = {value}"}
        return [wheel(tmp_path, "mine", "1", files)]

    first = build("a", 2, own=compiled(1))
    second = build("b", 1, other="2", own=compiled(2), earlier=first)
    old, new = site_packages(first.prefix), site_packages(second.prefix)
    for pattern in ("torch/lib/*.so", "torch/part1/__pycache__/*", "mine/same.py", "mine/*/same*"):
        assert next(old.glob(pattern)).samefile(next(new.glob(pattern))), pattern
    values = "import other, mine.changed as c; print(other.version, c.value)"
    assert (python(first.prefix, values), python(second.prefix, values)) == ("1 1", "2 2")
    # Bytecode that Python found out of date would be written again.
    assert next(old.glob("mine/*/same*")).samefile(next(new.glob("mine/*/same*")))

    unpack_wheel(wheel(tmp_path, "mine", "1", {"mine/same.py": "new = 1"}), second.prefix)
    assert repair(first, site.layout) is None


def test_a_file_that_two_wheels_bring_is_not_written_through_its_link(site, tmp_path):
    def with_file(name, value):
        return wheel(tmp_path, name, "1", {"common/__init__.py": f"value = {value}"})

    first = small_build(site, "a", 2, [with_file("one", 1)])
    second = small_build(site, "b", 1, [with_file("one", 1), with_file("two", 2)])
    value = "import common; print(common.value)"
    assert (python(first.prefix, value), python(second.prefix, value)) == ("1", "2")


def test_a_wheel_that_writes_into_a_shared_package_changes_only_its_build(site, build, tmp_path):
    first = build("a", 2)
    plugin = wheel(tmp_path, "plugin", "1", {"torch/part1/__init__.py": "number = -1\n"})
    second = build("b", 1, own=[plugin])
    number = "import torch.part1 as p, torch.part2 as q; print(p.number, q.number)"
    assert (python(first.prefix, number), python(second.prefix, number)) == ("1 2", "-1 2")
    unshare_package(second.prefix, "other")
    for folder in site_packages(second.prefix).glob("other*"):
        shutil.rmtree(folder)
    assert repair(first, site.layout) is None


@pytest.mark.parametrize("harm", ["changed", "purged", "all purged", "link purged", "guard purged"])
def test_damage_is_noticed_kept_from_new_builds_and_repaired(site, build, harm):
    first, second = build("a", 3), build("b", 2)
    packages = site_packages(first.prefix)
    library = packages / "torch/lib/libtorch_cpu.so"
    if harm == "changed":
        library.chmod(0o644)
        library.write_text("y" * 50_000)
    elif harm == "all purged":
        shutil.rmtree(site.home / "test/packages")
    else:
        lost = {"purged": library, "link purged": packages / "torch"}
        lost.get(harm, packages / "buildkit_guard.py").unlink()
    assert harm == "changed" or first.damage()
    assert bool(second.damage()) == (harm in ("purged", "all purged"))

    third = build("c", 1)
    assert repair(third, site.layout) is None
    assert "repaired" in repair(first, site.layout)
    assert library.read_text() == "x" * 50_000
    assert [repair(one, site.layout) for one in (first, second, third)] == [None] * 3
    assert len(clean(site, keep=0).removed) > 3 and not sets(site)


def test_clean_deletes_packages_with_their_last_build_and_counts_what_that_frees(site, build):
    first, _, _ = build("a", 3), build("b", 2), build("c", 1, other="2")
    add_pin(first, "ann", "")
    assert [item.name for item in clean(site, keep=1).removed] == ["b"]
    assert first.damage() is None

    shutil.rmtree(first.pins)
    home = site.home / "test"

    def used():
        listing = subprocess.check_output(["du", "-scB1", home / "builds", home / "packages"])
        return int(listing.split()[-2])

    before, planned = used(), clean(site, keep=1, dry_run=True)
    done = clean(site, keep=1)
    assert [item.kind for item in done.removed] == ["build", "packages"] and done == planned
    assert done.freed == before - used()
    assert python(home / "builds/c", "import torch.part3 as p; print(p.number)") == "3"

    (next(sets(site)[0].glob("lib/*/*")) / "torch/notes.txt").write_text("mine")
    assert "holds" in clean(site, keep=0).kept[0].reason


def test_loading_one_build_does_not_keep_another_that_shares_its_files(site, build):
    used, unused = build("a", 9), build("b", 8)
    for one in (used, unused):
        os.utime(guard_of(one.prefix), (ago(9).timestamp(),) * 2)
    if os.statvfs(site.home).f_flag & os.ST_NOATIME:
        pytest.skip("needs a file system that records reads")
    python(used.prefix, "import torch; open(torch.__path__[0] + '/lib/libtorch_cpu.so').read()")
    assert [item.name for item in clean(site, "2-00", keep=0).removed] == ["b"]
