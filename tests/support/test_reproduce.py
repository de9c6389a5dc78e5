"""Asking first, keeping apart from the site, records, and the verdict."""

import json
import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.errors import InputError
from buildkit.support.reproduce.paths import map_paths
from buildkit.support.reproduce.plan import ReproductionRequest, plan_reproduction
from buildkit.support.reproduce.preview import what_is_unmatched
from buildkit.support.reproduce.replay import merged_modules
from buildkit.support.reproduce.ticket import open_ticket
from buildkit.support.reproduce.verdict import FailureSummary, judge
from buildkit.support.views import open_view
from tests.driver import COMMAND, Kit
from tests.source.history import force_push
from tests.support.archives import write_bundle


@pytest.fixture
def nosy(kit, tmp_path):
    """A bundle whose Python leaves a trace, and whose manifest names the staff member's folders."""
    python = tmp_path / "python"
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    python.chmod(0o755)
    manifest = {
        "python": str(python),
        "source": {"git": f"{tmp_path}/remote"},
        "mpi": {"home": "/home/ada/mpi"},
        "build": {"env": {"NOTE": "\x1b[2J\nSource:"}},
        "workspace": f"{tmp_path}/site",
        "releases": f"{tmp_path}/site",
        "cache": {"wheels": f"{tmp_path}/site"},
    }
    return write_bundle(
        tmp_path / "nosy.tar.gz",
        {"manifest.json": json.dumps(manifest)},
        attempt={"site": "../../test", "state": "never started"},
        paths={"HOME": "/home/ada"},
    )


def answer(kit, bundle, word):
    """At a real terminal."""
    ours, theirs = os.openpty()
    os.write(ours, f"{word}\n".encode())
    done = subprocess.run(
        [COMMAND, "reproduce", bundle], stdin=theirs, env=kit.env, capture_output=True, text=True
    )
    os.close(ours)
    os.close(theirs)
    return done


def test_nothing_is_used_before_staff_agree(kit, nosy, tmp_path):
    kit.env["HOME"] = str(tmp_path)
    refused = kit.run("reproduce", nosy, code=2, stdin="y\n")
    assert "--yes" in refused.stderr
    for shown in (
        f"source.git: {tmp_path}/remote",
        f"python: {tmp_path}/python",
        r"NOTE=\x1b[2J\nSource: (build)",
        f"mpi.home is {tmp_path}/mpi, which cannot be read here.\n    fix: Add --set mpi.home=PATH",
    ):
        assert shown in refused.stdout
    assert answer(kit, nosy, "").returncode == 1
    assert not (tmp_path / "ran").exists()
    assert not (kit.home / "reproductions").exists()

    agreed = answer(kit, nosy, "y")
    assert "Verdict: another failure. The preflight step fails" in agreed.stdout, agreed.stderr
    assert agreed.stdout.startswith("Plan: compile the user's build again, then run an allreduce")
    assert "source.git:" in agreed.stdout
    assert (tmp_path / "ran").exists()
    (written,) = kit.home.glob("reproductions/test-*/test.yaml")
    assert f"{tmp_path}/site" not in written.read_text()
    assert not (tmp_path / "site").exists()
    assert "source.git:" not in kit.run("reproduce", nosy, "--yes").stdout


def test_a_workspace_must_be_its_own(kit, nosy, tmp_path):
    assert "other files" in kit.run("reproduce", nosy, "--workspace", kit.home, code=2).stderr
    (tmp_path / "record.json").write_text('{"format": "buildkit-record", "vers')
    assert "not a valid record" in kit.run("reproduce", tmp_path, code=2).stderr


def test_a_lost_commit_is_named_and_a_locks_values_stay_text(kit, manifest, project, tmp_path):
    kit.run("fetch", "--site", "test")
    lock, generator = kit.last_lock(), random.Random(7)
    pieces = ["${HOME}", "$${", "${", "}", ": ", "#", "\n", "'", '"', "!!", "null", "é", " ", "*a"]
    values = {f"V{n}": "".join(generator.choices(pieces, k=5)) for n in range(40)}
    lock["manifest"]["launch"]["env"] = values
    force_push(project)
    staff = Kit(tmp_path / "staff")
    (staff.folder / "lock.json").write_text(json.dumps(lock))
    lost = staff.run("reproduce", "lock.json", "--yes", code=4).stderr
    assert f"Commit {lock['source']['commit']} is lost" in lost
    (written,) = staff.home.glob("reproductions/*/test.yaml")
    launch = staff.run("launch", "--site", written, "--dry-run", "--json", "--", "true").json
    assert values.items() <= launch["env"].items()


def test_a_record_rebuilds_after_a_force_push_and_leaves_current(kit, manifest, project, tmp_path):
    patch = tmp_path / "news.patch"
    patch.write_text("--- /dev/null\n+++ b/patched\n@@ -0,0 +1 @@\n+yes\n")
    kit.site(manifest, patches=[str(patch)])
    built = kit.build("--json").json
    patch.unlink()
    force_push(project)
    shutil.rmtree(project.path.with_name("inner"))
    before = sorted(path.name for path in kit.home.glob("test/*/*"))
    offline = {"PIP_NO_INDEX": "1"}
    result = kit.run("reproduce", built["prefix"], "--yes", "--json", env=offline).json
    assert (result["verdict"], result["id"], result["differences"]) == (
        "works here",
        built["id"],
        [],
    )
    assert result["prefix"] != built["prefix"]
    assert list(Path(result["workspace"]).glob("workspace/test/trees/*/pytorch/patched"))
    assert (kit.home / "test/current").resolve() == Path(built["prefix"])
    assert sorted(path.name for path in kit.home.glob("test/*/*")) == before


def test_a_scripts_module_folders_come_before_what_was_loaded_from_them():
    scripted = ["use /mods", "load mpich"]
    assert merged_modules(["load mpich/4.0"], scripted) == (["use /mods", "load mpich/4.0"], False)
    assert merged_modules(["load gcc"], scripted) == (["use /mods", "load gcc", "load mpich"], True)


@pytest.mark.parametrize(
    ("file", "text", "unmatched"),
    [
        ("gcc/13.lua", 'prepend_path("MODULEPATH", pathJoin(root, "gcc-13"))', []),
        ("gcc/13", "#%Module\nmodule use $root/gcc-13", []),
        ("gcc/13", "#%Module\nsetenv CC gcc", ["Module openmpi/5 is not on MODULEPATH."]),
    ],
)
def test_a_module_of_a_hierarchy_is_not_called_missing(tmp_path, file, text, unmatched):
    (tmp_path / "core/gcc").mkdir(parents=True)
    (tmp_path / "core" / file).write_text(text)
    manifest = {"source": {"git": "/remote"}, "mpi": {}, "modules": ["gcc", "openmpi/5"]}
    files, attempt = {"manifest.json": json.dumps(manifest)}, {"site": "a", "state": "failed"}
    environ = {"BUILDKIT_HOME": str(tmp_path), "MODULEPATH": str(tmp_path / "core")}
    with open_ticket(write_bundle(tmp_path / "b.tgz", files, attempt=attempt)) as ticket:
        plan = plan_reproduction(ticket, ReproductionRequest(), environ)
        assert [one.what for one in what_is_unmatched(plan)] == unmatched


def test_paths_are_ours_unless_only_theirs_exist(tmp_path):
    theirs, ours = tmp_path / "ada", tmp_path / "bob"
    for path in (theirs / "mpi", theirs / "my lib", ours / "my lib"):
        path.mkdir(parents=True)
    paths = map_paths({"HOME": str(theirs)}, {"HOME": str(ours)}, ["/proj/ada=/proj/bob"])
    flags = "-L{0}/my lib -Wl,-rpath,{0}/gone:{1}/mpi:{1}m/x --data=/proj/{2}/d"
    assert paths.inputs(flags.format(theirs, theirs, "ada")) == flags.format(ours, theirs, "bob")
    words = [f"--data={theirs}/mpi", f"--out={theirs}/new", "/proj/ada/x", "http://host/x"]
    assert [paths.for_program(word, Path("/w")) for word in words] == [
        *(words[0], f"--out=/w{theirs}/new", "/proj/bob/x", words[3])
    ]


@pytest.mark.parametrize(
    ("theirs", "ours", "verdict"),
    [
        (("compile", "", "/a/x.c:1: error: no `f`"), ("compile", "", "x.c:9: error: no 'f'"), True),
        (("build", "rule", "x.c: error: no f"), ("configure", "rule", "x.c: error: no f"), True),
        (("compile", "rule", "x.c: error: no f"), ("compile", "rule", "x.c: error: no g"), False),
        (("compile", "", "x.c: error: no f"), ("launch", "", "x.c: error: no f"), False),
        (("launch", "fact", "", "", ["rule"]), ("launch", "rule", "other words"), True),
        (("launch", "wrong-mpi-module", ""), ("launch", "launcher-mismatch", "rank 0 of 1"), True),
        (("launch", "rule", "same words"), ("launch", "other", "same words"), False),
    ],
)
def test_the_same_failure_has_the_same_step_and_cause(theirs, ours, verdict):
    expected = "same failure" if verdict else "another failure"
    assert judge(FailureSummary(*theirs), FailureSummary(*ours)) == expected


def test_the_users_account_is_dropped_also_from_the_schedulers_options(tmp_path):
    scheduler = {
        "kind": "slurm",
        "account": "ada1",
        "options": ["--account=ada2", "--exclusive"],
        "prove": {"options": ["-C", "GPU-A", "-A", "ada3"]},
    }
    manifest = {"source": {"git": f"{tmp_path}/remote"}, "mpi": {}, "scheduler": scheduler}
    files, attempt = {"manifest.json": json.dumps(manifest)}, {"site": "a", "state": "failed"}
    with open_ticket(write_bundle(tmp_path / "b.tgz", files, attempt=attempt)) as ticket:
        ours = plan_reproduction(
            ticket, ReproductionRequest(), {"BUILDKIT_HOME": str(tmp_path)}
        ).site.scheduler
    assert (ours.account, ours.options) == (None, ("--exclusive",))
    assert ours.prove.options == ("-C", "GPU-A")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_diff_takes_no_record_that_came_through_windows_for_a_bundle(tmp_path, encoding):
    (tmp_path / "a.json").write_text('{"format": "buildkit-record", "vers', encoding)
    with pytest.raises(InputError, match="not a valid record"):
        open_view(str(tmp_path / "a.json"), {})
