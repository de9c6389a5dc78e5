"""Trials, rollbacks, damaged builds, `clean`, permissions and sites of one name, by default."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests import components
from tests.cluster import wait_until
from tests.driver import Kit
from tests.jobs.conftest import login as login
from tests.nightly.login_node import login_node
from tests.projects import SKIP_PROBES, Repository, git, make_standin

one_site = pytest.mark.xdist_group("two-builds")
NO_GRACE = {"clean": {"grace": "0"}}
#: The tests' Python may be closed to other users, so the tool is loaded before it becomes one.
AS_STRANGER = """
import contextlib, io, os, sys
from buildkit.cli.program import main
asked, sys.argv[1:] = sys.argv[2:], ["env", "--site", "test"]
with contextlib.redirect_stdout(io.StringIO()):
    main()
os.setgroups([]), os.setgid(4242), os.setuid(4243)
sys.argv[1:] = asked
main()
"""


@dataclass
class TwoBuilds:
    """A site with two proved builds. `old` reports revision 1, and `new`, which is current, 2."""

    kit: Kit
    project: Repository
    manifest: dict
    old: str = ""
    new: str = ""
    commit: str = ""

    def run(self, task, *arguments, **options):
        return self.kit.run(task, "--site", "test", *arguments, **options)

    def folder(self, build):
        return self.kit.home / "test/builds" / build

    def file(self, build, name):
        return next(self.folder(build).glob(f"lib/*/site-packages/torch/{name}"))

    def current(self):
        return (self.kit.home / "test/current").readlink().name

    def described(self, build):
        return next(found for found in self.kit.status()["builds"] if found["id"] == build)

    def clean_all(self):
        return self.run("clean", "--keep", "0", "--json").json


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)


def zero_a_block(path):
    """As a file system does after a crash: the size stays."""
    with path.open("r+b") as file:
        file.write(bytes(min(4096, path.stat().st_size)))


def revision(python):
    program = [python, "-c", "import torch; print(torch.revision)"]
    return subprocess.run(program, capture_output=True, text=True, cwd="/").stdout.strip()


@pytest.fixture(scope="module")
def built_once(shared):
    """It lies outside pytest's private folder, so that another user can read it."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o755)
    kit, project = Kit(folder), make_standin(folder / "remote")
    (kit.home / "cache").mkdir(parents=True)
    (shared / "venvs").mkdir(exist_ok=True)
    (kit.home / "cache/venvs").symlink_to(shared / "venvs")
    manifest = {"source": {"git": project.url, "ref": "main"}, "mpi": components.mpi("openmpi")}
    kit.site(
        manifest := manifest | NO_GRACE | {"python": "/usr/bin/python3", "doctor": SKIP_PROBES}
    )
    site = TwoBuilds(kit, project, manifest, old=kit.build("--json").json["id"])
    site.commit = project.edit("csrc/tensor.c", "return INNER_REVISION", "return 2")
    site.new = kit.build("--json").json["id"]
    copy(kit.home, folder / "saved")
    yield site
    shutil.rmtree(folder)


@pytest.fixture
def site(built_once):
    kit = built_once.kit
    shutil.rmtree(kit.home)
    copy(kit.folder / "saved", kit.home)
    git(built_once.project.path, "reset", "--hard", built_once.commit)
    kit.site(built_once.manifest)
    return built_once


@one_site
def test_a_rollback_outlasts_clean_and_nights_until_the_source_changes(site):
    site.run("use", "--build", site.old)
    site.clean_all()
    assert not site.folder(site.new).exists()
    for _ in range(2):
        assert site.run("nightly").text == ""
        assert site.current() == site.old
    site.project.edit("csrc/tensor.c", "return 2", "return 3")
    site.run("nightly")
    assert revision(site.folder(site.current()) / "bin/python") == "3"


@one_site
def test_smoke_on_a_named_build_undoes_a_rollback_only_on_request(site):
    site.run("use", "--build", site.old)
    site.run("smoke", "--build", site.new)
    assert site.current() == site.old
    site.run("smoke", "--build", site.new, "--promote")
    assert site.current() == site.new


@one_site
def test_another_strategy_is_a_trial_and_trials_do_not_use_up_clean_keep(site):
    site.kit.site(site.manifest, build={"strategy": "backend"})
    site.project.commit({"README.md": "Changed.\n"})
    trial = site.run("build", "--strategy", "full", "--json").json
    assert trial["proof"] and site.current() == site.new
    site.run("clean", "--keep", "2")
    assert site.folder(site.old).exists() and site.folder(trial["id"]).exists()


@one_site
def test_a_failed_trial_fails_a_build_only_on_request(site):
    wrong = ["--build", site.old, "--set", "launch.launcher=/bin/false"]
    assert site.run("smoke", *wrong, code=None).code
    site.run("clean")
    old = site.described(site.old)
    assert (old["state"], old["module"]) == ("proved", f"pytorch-mpi/{site.old}")
    assert site.run("smoke", *wrong, "--promote", code=None).code
    assert site.described(site.old)["state"] == "failed"


@one_site
@pytest.mark.parametrize("has_checksums", [True, False], ids=["new build", "sizes only"])
def test_use_puts_lost_and_changed_files_back_from_the_kept_wheel(site, has_checksums):
    if not has_checksums:
        (site.folder(site.old) / "checksums.json").unlink(missing_ok=True)
    module, library = site.file(site.old, "distributed.py"), site.file(site.old, "lib/*_cpu.so")
    before = {path: (path.read_bytes(), path.stat().st_mode | 0o200) for path in (module, library)}
    module.unlink()
    zero_a_block(library)
    assert "repaired" in site.run("use", "--build", site.old).text
    assert {path: (path.read_bytes(), path.stat().st_mode | 0o200) for path in before} == before


@one_site
@pytest.mark.parametrize("name", ["lib/libtorch_cpu.so", "__pycache__/__init__.*.pyc"])
def test_build_repairs_a_current_build_that_no_longer_loads(site, name):
    path = site.file(site.new, name)
    kept = path.read_bytes()[:16]  # Python trusts bytecode by its header.
    path.chmod(0o644)  # It may be shared with the other build.
    path.write_bytes(kept.ljust(path.stat().st_size, b"\0"))
    assert not revision(site.folder(site.new) / "bin/python")
    assert site.run("build").step("compile") == "reused"
    assert revision(site.folder(site.current()) / "bin/python") == "2"


@one_site
def test_damage_that_no_wheel_can_repair_is_refused_with_advice_that_works(site):
    record = json.loads((site.folder(site.old) / "record.json").read_text())
    shutil.rmtree(site.kit.home / "cache/packages" / record["wheel"]["sha256"][:16])
    zero_a_block(site.file(site.old, "lib/libtorch_cpu.so"))
    advice = ["--ref", record["lock"]["source"]["commit"], "--promote"]
    refusal = site.run("use", "--build", site.old, code=6).stderr
    assert " ".join(advice) in " ".join(refusal.split())
    assert site.current() == site.new and site.described(site.old)["state"] == "damaged"
    site.run("build", *advice)
    assert revision(site.folder(site.current()) / "bin/python") == "1"


@one_site
def test_without_access_times_clean_withdraws_the_module_before_it_deletes_the_build(site):
    components.root()
    site.kit.site(site.manifest, clean={"grace": "1:00:00"})
    script = """set -e; mount --bind "$BUILDKIT_HOME" "$BUILDKIT_HOME"
        mount -o remount,bind,noatime "$BUILDKIT_HOME"; exec "$0" "$@" """

    def clean():
        site.run("clean", "--keep", "0", wrapper=["unshare", "--mount", "sh", "-c", script])

    site.project.commit({"README.md": "Changed.\n"})
    trial = site.run("build", "--ref", "main", "--json").json["id"]
    clean()
    clean()
    assert site.folder(trial).exists() and not site.described(trial)["module"]

    (mark,) = site.kit.home.glob(f"test/retired/{trial}*")
    mark.write_text(json.dumps(json.loads(mark.read_text()) | {"at": "2020-01-01T00:00:00Z"}))
    clean()
    assert not site.folder(trial).exists()


@one_site
def test_clean_keeps_the_build_under_a_running_launch(site, tmp_path):
    script = f"touch {tmp_path}/started; until [ -e {tmp_path}/end ]; do sleep 0.1; done"
    flags = ["--site", "test", "--build", site.old, "--per-node", "1"]
    with site.kit.start("launch", *flags, "--", "sh", "-c", script) as launch:
        try:
            wait_until((tmp_path / "started").exists, "the rank to start", 300)
            site.clean_all()
            assert site.folder(site.old).exists()
        finally:
            (tmp_path / "end").touch()
            launch.communicate()
    site.clean_all()
    assert not site.folder(site.old).exists()


@one_site
def test_clean_keeps_the_build_under_a_moved_or_copied_environment(site, tmp_path):
    made, moved, copied = (tmp_path / name for name in ("made", "moved", "copied"))
    site.run("env", "--build", site.old, "--venv", made)
    made.rename(moved)
    site.clean_all()
    assert revision(moved / "bin/python") == "1"

    copy(moved, copied)
    site.run("env", "--venv", copied)
    shutil.rmtree(moved)
    site.run("unpin", "--build", site.old)
    site.clean_all()
    assert revision(copied / "bin/python") == "1"

    shutil.rmtree(copied)
    site.run("unpin", "--build", site.old)
    site.clean_all()
    assert not site.folder(site.old).exists()


@one_site
def test_a_user_who_cannot_pin_gets_an_environment_only_on_a_pinned_build(site):
    components.root()
    (theirs := site.kit.home / "theirs").mkdir()
    os.chown(theirs, 4243, 4242)
    stranger = {"wrapper": [sys.executable, "-c", AS_STRANGER], "env": {"HOME": str(theirs)}}
    arguments = ["env", "--build", site.old, "--venv", theirs / "venv"]
    assert f"pin --build {site.old}" in site.run(*arguments, code=2, **stranger).stderr
    assert not (theirs / "venv").exists()
    site.run("pin", "--build", site.old)
    site.run(*arguments, **stranger)
    site.clean_all()
    assert revision(theirs / "venv/bin/python") == "1"


@pytest.mark.xdist_group("cluster")
def test_jobs_respect_trials_and_rollbacks_and_a_queued_launch_keeps_its_build(login):
    def build(*flags):
        return login.kit.build("--here", "--json", *flags).json["id"]

    login.site(**NO_GRACE)
    good = build()
    login.run("build", "--set", "launch.args=--no-such-flag", code=6)
    assert login.run("status", "--json").json["builds"][0]["state"] == "proved"
    login.project.commit({"README.md": "Changed.\n"})
    bad = build()
    login.run("use", "--build", good)
    held = ["--set", "scheduler.options=--begin=now+1hour"]
    login.run("launch", *held, "--build", bad, "--submit", "--detach", "--", "true")
    try:
        login.run("clean", "--keep", "0")
        assert (login.kit.home / "test/builds" / bad).exists()
    finally:
        login.cluster.run("head", "scancel", "--partition=debug")
    login.run("clean", "--keep", "0")
    assert not (login.kit.home / "test/builds" / bad).exists()

    login.run("nightly")
    (only,) = login.run("status", "--json").json["builds"]
    assert (only["id"], only["state"]) == (good, "proved")
    wait_until(lambda: not login.queue(), "the jobs to leave the queue", 120)


@one_site
def test_what_the_owner_has_closed_stays_closed(site):
    home, build = site.kit.home / "test", site.folder(site.new)
    (build / "notes.txt").write_text("mine")
    closed = [home, home / "builds", build, build / "notes.txt", site.file(site.new, "lib")]
    closed += [home / "activate" / f"{site.new}.sh", home / "pins" / site.new]
    for path in closed:
        path.chmod(path.stat().st_mode & 0o700)
    site.kit.site(site.manifest, launch={"env": {"TUNING": "changed"}})
    site.run("smoke")
    assert "TUNING" in (build / "activate.sh").read_text()
    assert not [path for path in closed if path.stat().st_mode & 0o077]


def test_a_private_file_in_a_develop_tree_stays_private(kit, manifest):
    kit.site(manifest, build={"install": "develop"})
    kit.build("--until", "patch")
    (tree,) = kit.home.glob("test/builds/*/src/pytorch")
    (tree / "token.txt").touch(0o600)
    assert kit.build("--json").json["proof"]
    assert (tree / "token.txt").stat().st_mode & 0o777 == 0o600


@one_site
def test_another_manifest_of_the_same_name_cannot_use_the_site(site, tmp_path):
    other = Kit(tmp_path).site(site.manifest, source={"ref": "another"})
    for task in (["launch", "--", "true"], ["build"], ["clean"], ["env"], ["nightly"]):
        refusal = site.kit.run(task[0], "--site", other, *task[1:], code=2)
        assert str(site.kit.sites / "test.yaml") in refusal.text
    assert site.folder(site.old).exists()

    advised = refusal.text.partition("run: ")[2].splitlines()[0]
    subprocess.run(advised, shell=True, check=True)
    site.kit.run("build", "--site", other, "--until", "preflight")
    assert str(other) in site.run("env", code=2).stderr


@one_site
def test_a_manifest_keeps_its_site_when_it_is_copied_edited_or_moved(site, tmp_path):
    def current(path):
        return site.kit.run("status", "--site", path, "--json").json["current"]

    elsewhere = Kit(tmp_path)
    assert current(elsewhere.site(site.manifest, launch={"timeout": 99})) == site.new
    assert current(site.kit.site(site.manifest, source={"ref": "another"})) == site.new
    (site.kit.sites / "test.yaml").unlink()
    assert current(elsewhere.site(site.manifest, build={"env": {"A": "b"}})) == site.new


def test_another_manifest_of_the_same_name_cannot_take_the_crontab_line(kit, tmp_path):
    first, second = (
        Kit(tmp_path / name).site({"source": {"path": str(tmp_path / name)}, "mpi": {}})
        for name in "ab"
    )
    with login_node(tmp_path / "login") as node:

        def nightly(path, flag, **options):
            return kit.run("nightly", "--site", path, flag, wrapper=node.on, **options)

        nightly(first, "--install-cron")
        for flag in ("--install-cron", "--remove-cron"):
            assert str(first) in nightly(second, flag, code=2).stderr
        assert str(first) in Path(node.crontab.decode().split()[8]).read_text()
        nightly(first, "--remove-cron")
        nightly(second, "--install-cron")


@one_site
def test_clean_frees_a_full_disk(site):
    components.root()
    script = """set -e; mount -t tmpfs -o size=300m none "$BUILDKIT_HOME"
        cp -a saved/. "$BUILDKIT_HOME"; cat /dev/zero >"$BUILDKIT_HOME/filler" 2>/dev/null || true
        "$0" "$@" >&2; cd "$BUILDKIT_HOME"; echo room >file; ls test/trees test/builds cache"""
    wrapper = ["unshare", "--mount", "sh", "-c", script]
    left = site.run("clean", "--trees", "--caches", wrapper=wrapper).stdout.split()
    assert {site.old, site.new} <= set(left)
    assert not {"full-none", "mirrors", "packages"} & set(left)


@pytest.mark.parametrize(
    ("name", "variable", "folder"),
    [
        ("a:b", "BUILDKIT_HOME", "plain"),
        ('a"b', "BUILDKIT_HOME", "plain"),
        ("test", "BUILDKIT_HOME", "a$(b)"),
        ("test", "XDG_DATA_HOME", "a${b}"),
    ],
)
def test_a_folder_or_name_that_would_break_the_compile_is_refused_at_once(
    kit, manifest, name, variable, folder
):
    kit.site(manifest, name=name)
    env = {"BUILDKIT_HOME": None, variable: str(kit.folder / folder)}
    refusal = kit.run("build", "--site", name, env=env, code=3)
    assert refusal.step("fetch") is None
    assert ("Rename" if name != "test" else variable) in refusal.text
