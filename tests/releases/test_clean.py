"""`clean`, `pin` and `unpin`, on fake builds."""

import getpass
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from benchmarks.releases import fake_lock, fake_run
from buildkit.cleanup import leftovers
from buildkit.cleanup.clean import CleanOptions, clean_site
from buildkit.errors import SiteBusyError
from buildkit.files import list_files
from buildkit.pipeline.operations import use_build
from buildkit.process import Runner
from buildkit.releases.pins import remove_pin
from buildkit.releases.user_venvs import make_overlay
from buildkit.store.builds import Builds, first_build_id
from buildkit.store.inventory import Inventory
from buildkit.store.locks import SiteLock
from tests.releases.conftest import ago

#: Dies at its Nth deletion or rename.
KILLED = """
import os, signal, sys
from buildkit.cli.program import main
left = [int(sys.argv.pop(1))]
def count(event, arguments):
    if event in ("os.remove", "os.rename", "os.rmdir") and "holder" not in str(arguments):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main()
"""


def clean(site, *overrides, **options):
    return clean_site(site.manifest(*overrides), site.env, CleanOptions(**options))


def remaining(site):
    return {path.name for path in site.layout.builds.iterdir()}


def make(path, days=0):
    """A folder with a file, last changed so long ago."""
    path.mkdir(parents=True)
    (path / "file").write_text("x")
    os.utime(path, (0, ago(days).timestamp()))
    return path


def test_what_stays_and_why(site, tmp_path):
    builds = {name: site.build(name, 40 - n) for n, name in enumerate("abcdefgh")}
    site.build("develop", 50, build={"install": "develop"})
    site.build("stale", 51, "built")
    for name, days, state in [
        ("failed", 3, "failed"),
        ("latest", 2, "failed"),
        ("waits", 1, "built"),
    ]:
        site.build(name, days, state)
    for name in "cb":
        use_build(site.manifest(), site.env, name)
    (builds["d"].prefix / "lib/python3/site-packages").mkdir(parents=True)
    make_overlay(tmp_path / "venv", builds["d"], Runner({}))
    (builds["e"].prefix / "results.csv").write_text("mine")
    make(site.layout.builds / "2.8.0-0123abcd")
    shutil.copytree(builds["a"].prefix, site.layout.builds / "a.backup", symlinks=True)
    (site.layout.builds / "link").symlink_to("g")

    before = list_files(site.home)
    planned = clean(site, keep=2, dry_run=True)
    assert list_files(site.home) == before
    done = clean(site, keep=2)
    assert done == planned
    assert {item.name for item in done.removed} == {"a", "f", "failed", "stale"}
    assert done.freed > 0
    reasons = {item.name: item.reason for item in done.kept}
    assert set(reasons) == remaining(site)
    expected = {"b": "current", "c": "was current", "d": "pinned", "e": "holds results.csv"}
    expected |= {"g": "among the 2", "h": "among the 2", "develop": "mutable"}
    expected |= dict.fromkeys(["latest", "waits"], "the newest")
    expected |= dict.fromkeys(["2.8.0-0123abcd", "a.backup", "link"], "buildkit did not")
    assert {name: reason[: len(expected[name])] for name, reason in reasons.items()} == expected

    shutil.rmtree(tmp_path / "venv")
    remove_pin(builds["d"], getpass.getuser())
    gone = clean(site, "clean.grace=0", "clean.keep=2", mutable=True).removed
    assert {item.name for item in gone} == {"c", "d", "develop"}
    assert not list(site.home.rglob("c")) + list(site.home.rglob("c.*"))


@pytest.mark.parametrize(("longest", "kept"), [("4-00", "abc"), ("2-00", "bc"), ("12:00:00", "c")])
def test_the_first_releases_runs_tell_when_a_build_stopped_being_current(site, longest, kept):
    for name, days in {"a": 30, "b": 3, "c": 1}.items():
        site.build(name, days + 0.1)
        site.prove(name, days, promote="done")
    site.build("trial", 2)
    site.layout.current.symlink_to("builds/c")
    clean(site, "scheduler.kind=slurm", f"scheduler.longest={longest}", keep=0)
    assert remaining(site) == set(kept)


def test_a_build_stays_while_programs_load_it(site):
    for name, days_since_loaded in {"only proved": 9.11, "long ago": 4, "lately": 2.5}.items():
        prefix = site.build(name, 9 + len(name) / 100).prefix
        library = prefix / "lib/python3/site-packages/torch/lib/libtorch_cpu.so"
        library.parent.mkdir(parents=True)
        library.touch()
        (prefix / "inventory.json").unlink()
        Inventory.take(prefix).save(prefix / "inventory.json")
        os.utime(library, (ago(days_since_loaded).timestamp(), 0))
    clean(site, keep=0)
    assert remaining(site) == {"lately"}


def test_a_site_that_was_never_built_gets_no_folder(site):
    assert not clean(site).removed
    assert not site.layout.builds.parent.exists()


def test_a_switch_counts_even_if_its_run_was_killed(site):
    for name in "abc":
        Builds(site.layout).make_current(site.build(name, ord(name)))
    assert not clean(site, keep=0).removed


def test_an_unfinished_build_goes_only_when_no_run_holds_the_site(site):
    lock = fake_lock("test")
    lock.save(site.layout.runs / "20200101-000000.000-build-0000/lock.json")
    killed = make(site.layout.builds / f"{first_build_id(lock)}-2")
    fake_run(site.layout, "build", ago(1), "edited")
    make(site.layout.builds / "edited/src")
    with SiteLock(site.layout.site_lock, Runner({})):
        with pytest.raises(SiteBusyError):
            clean(site)
        assert not clean(site, dry_run=True).removed
    assert [item.paths for item in clean(site).removed] == [(killed,)]


def test_leftovers_go_by_name_and_age(site):
    layout, launches = site.layout, site.home / "test/launches"
    site.build("kept", 90)
    old, new = (fake_run(layout, "build", ago(days), None).id for days in (31, 29))
    for run in layout.runs.iterdir():
        (run / "compile.log").write_text("x")
    (layout.runs / old / "notes.log").write_text("mine")
    stale = [
        make(layout.cache / "compiled/.wheel.0123abcd.part", 5),
        make(layout.runs / new / ".empty.0123abcd.part", 5),
        make(site.home / ".buildkit-a1_b2c3d", 5),
        make(launches / "0123abcd", 3),
        layout.runs / old / "compile.log",
        make(layout.jobs / old),
    ]
    make(layout.jobs / "20200101-000000-launch-0000", 99)
    make(layout.cache / "compiled/.wheel.aaaaaaaa.part", 1)
    make(layout.cache / "mine/.wheel.0123abcd.part", 5)
    make(launches / "aaaaaaaa", 1)
    make(launches / "mine", 99)
    (launches / "bbbbbbbb").symlink_to("mine")
    before = set(list_files(site.home))
    done = clean(site, "scheduler.kind=slurm")
    assert {path for item in done.removed for path in item.paths} == set(stale)
    assert len(before - set(list_files(site.home))) == len(stale)


def test_trees_also_means_that_of_an_extra_whose_compile_failed(site):
    failed = make(site.layout.trees / "extras/horovod")
    assert [item.paths for item in clean(site, trees=True).removed] == [(failed.parent,)]


def test_trees_and_caches_go_on_request_unless_another_site_needs_them(site):
    tree, mirrors = make(site.layout.trees / "full-cuda"), make(site.layout.cache / "mirrors")
    mine = [make(site.layout.trees / "mine"), make(site.layout.cache / "mine")]
    other = replace(site.layout, site="other")
    other.trees.parent.mkdir()
    assert not clean(site).removed
    assert "may be building now" in clean(site, caches=True).kept[0].reason
    make(other.runs)
    with SiteLock(other.site_lock, Runner({})):
        assert [item.paths for item in clean(site, trees=True, caches=True).removed] == [(tree,)]
    assert [item.paths for item in clean(site, caches=True).removed] == [(mirrors,)]
    assert all(path.exists() for path in mine)


def test_one_folder_that_cannot_go_does_not_stop_the_rest(site, monkeypatch):
    def discard(path, real=leftovers.discard):
        return real(path) if path.name == "a" else os.rmdir(path)  # noqa: PTH106

    site.build("a", 2), site.build("b", 1)
    monkeypatch.setattr(leftovers, "discard", discard)
    done = clean(site, keep=0)
    assert ([i.name for i in done.failed], [i.name for i in done.removed]) == (["b"], ["a"])


@pytest.mark.parametrize("deletions", [2, 7, 10])
def test_a_killed_clean_leaves_no_half_build_and_the_next_finishes(site, deletions):
    for name in "ab":
        site.build(name, 200 - ord(name))
        use_build(site.manifest(), site.env, name)
    flags = ["--site", site.path, "--keep", "1", "--set", "clean.grace=0"]
    command = [sys.executable, "-c", KILLED, str(deletions), "clean", *flags]
    assert subprocess.run(command, env=site.env).returncode == -signal.SIGKILL
    assert not any(build.damage() for build in Builds(site.layout).all())
    clean(site, "clean.grace=0", keep=1)
    assert remaining(site) == {"b"}
    assert not list(site.home.rglob("a")) + list(site.home.rglob("a.*"))


def test_pins_by_hand_and_what_the_command_prints(kit, site):
    def run(task, *flags, **options):
        return kit.run(task, "--site", site.path, *flags, env={"LOGNAME": "ann"}, **options)

    site.build("a", 2), site.build("b", 1)
    run("pin", "--build", "a", "--why", "paper\x1b[2J")
    lines = [line.split() for line in run("clean", "--keep", "0", "--dry-run").stdout.splitlines()]
    assert [line[:2] + line[3:] for line in lines[:2]] == [
        ["keep", "build", "KiB", "a:", "pinned", "by", "ann", "(paper", "[2J)"],
        ["delete", "build", "KiB", "b:", "older,", "and", "not", "in", "use"],
    ]
    assert "bob has no pin" in run("unpin", "--build", "a", "--user", "bob", code=2).stderr
    assert "whole number" in run("clean", "--keep=-1", code=2).stderr
    run("unpin", "--build", "a")
    done = run("clean", "--keep", "0", "--json").json
    assert [item["name"] for item in done["removed"]] == ["b", "a"]
    assert done["freed"] == sum(item["size"] for item in done["removed"])
