"""Nights in a row on the stand-in: the right `current` and the right mail each time."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

from buildkit.nightly.nights import save_night
from tests import components
from tests.cluster import wait_until
from tests.nightly.history import LARGE, allreduce, layout_of, made_up, nights_of
from tests.projects import git

SOURCE = "csrc/tensor.c"


def night(kit, *arguments, **options):
    return kit.run("nightly", "--site", "test", *arguments, **options)


def current(kit):
    return (kit.home / "test/current").resolve().name


def commit(project, message, files):
    project.commit(files)
    git(project.path, "commit", "--amend", "--allow-empty", f"--message={message}")
    return git(project.path, "rev-parse", "HEAD")


def with_mpi_replaced(kit, folder):
    """A wrapper under which the build's libmpi has the same path and other bytes."""
    library = Path(kit.last_lock()["toolchain"]["mpi"]["library"]).resolve()
    shutil.copy(library, folder / "libmpi")
    with (folder / "libmpi").open("ab") as file:
        file.write(b"a hotfix")
    mount = f'mount --bind {folder}/libmpi {library} && exec "$0" "$@"'
    return ["unshare", "--mount", "sh", "-c", mount]


def test_good_unchanged_broken_fixed_and_mpi_replaced(kit, manifest, project, login1, tmp_path):
    # Real cron starts the first. Only the installing shell knows the variable and the module.
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/branch").write_text("#%Module\nsetenv BRANCH main\n")
    source = {"git": "${PROJECT}", "ref": "${BRANCH}"}
    kit.site(manifest, source=source, modules=["branch"], clean={"keep": 2, "grace": "0"})
    kit.env |= {
        "PROJECT": project.url,
        "MODULEPATH": str(tmp_path / "modules"),
        "MODULESHOME": str(components.lmod()),
    }
    night(kit, "--install-cron", "--at", "02:30", wrapper=login1.on)
    line = login1.crontab.replace(b"30 2 * * *", b"@reboot")  # Not to wait for the minute.
    login1.crontab = line.replace(b" #", f"; echo $? >{tmp_path}/status #".encode())
    login1.start_cron()
    wait_until((tmp_path / "status").exists, "cron's night", seconds=1200)
    (good,) = nights_of(kit)
    assert (good.outcome, good.host, good.failure) == ("built", "login1", None)
    assert current(kit) == good.build == good.current
    assert not login1.mails()

    hook = ["--hook", "cat >>hooked", "--junit", "junit.xml"]
    assert night(kit, *hook).text == ""
    unchanged = nights_of(kit)[0]
    steps = {step.name: step.status for step in unchanged.steps}
    assert (unchanged.outcome, steps["compile"], steps["smoke"]) == ("unchanged", "reused", "done")
    assert unchanged.allreduce.seconds[LARGE] > 0
    assert current(kit) == good.build
    assert not (kit.folder / "hooked").exists()
    assert ElementTree.parse(kit.folder / "junit.xml").getroot().get("failures") == "0"

    whole = (project.path / SOURCE).read_text()
    commit(project, "Reword the README", {"README.md": "Harmless.\n"})
    culprit = commit(project, "Use <tuning> & more", {SOURCE: '#include "tuning.h"\n' + whole})
    mail = night(kit, *hook, code=5).stdout
    assert mail.startswith("test: the nightly build failed at compile\n")
    assert "tuning.h: No such file" in mail
    assert f"  {culprit[:10]} Use <tuning> & more (Tests)\n" in mail
    assert "Reword the README" in mail
    assert f"The current build is still {good.build}." in mail
    assert "No change was seen on the machine." in mail
    assert current(kit) == good.build
    told = json.loads((kit.folder / "hooked").read_text())
    assert (told["news"], told["text"]) == (["failure"], mail.strip())
    assert (told["night"]["commit"], told["night"]["commit_count"]) == (culprit, 2)
    log = told["night"]["failure"]["diagnosis"]["log"]
    assert f"log: {log}" in mail
    assert "tuning.h" in Path(log).read_text()
    junit = ElementTree.parse(kit.folder / "junit.xml")
    assert junit.find(".//testcase[@name='compile']/failure").text == mail.strip()

    commit(project, "Add the header", {"csrc/tuning.h": "\n"})
    mail = night(kit).stdout
    fixed = nights_of(kit)[0]
    assert mail.startswith("test: the nightly build works again\n")
    assert f"commit: {good.commit[:12]} -> {fixed.commit[:12]}" in mail
    assert "Add the header" in mail
    assert current(kit) == fixed.build != good.build

    mail = night(kit, wrapper=with_mpi_replaced(kit, tmp_path)).stdout
    replaced = nights_of(kit)[0]
    assert mail.startswith("test: the nightly build was rebuilt, because the machine changed\n")
    assert "Changed on the machine:\n  MPI: openmpi" in mail
    assert [reason.partition(":")[0] for reason in replaced.reasons] == ["MPI"]
    assert current(kit) == replaced.build != fixed.build
    kept = {build.name for build in kit.home.glob("test/builds/*")}
    assert kept >= {replaced.build, fixed.build}
    assert good.build not in kept


def test_a_rollback_a_slow_allreduce_and_a_machine_that_breaks(kit, manifest, project):
    night(kit)
    first = current(kit)
    commit(project, "Reword the README", {"README.md": "Harmless.\n"})
    assert night(kit).text == ""  # A new commit that builds is no news.
    assert nights_of(kit)[0].reasons[0].startswith("commit: ")
    assert current(kit) != first

    kit.run("use", "--site", "test", "--build", first)
    for day in range(20):
        save_night(layout_of(kit), made_up(day=day, allreduce=allreduce(1e-5)))
    mail = night(kit).stdout
    slow = nights_of(kit)[0]
    assert (current(kit), slow.build, slow.outcome) == (first, first, "unchanged")
    assert mail.startswith("test: the nightly build has a slower allreduce\n")
    assert "An allreduce of 67,108,864 bytes took" in mail
    assert sum("-proof-" in run for run in slow.runs) == 3

    launcher = kit.folder / "mpirun"
    real = components.program("mpirun.openmpi")
    launcher.write_text(
        f'#!/bin/sh\ncase "$*" in *payload*allreduce*cpu) exit 1;; esac\nexec {real} "$@"\n'
    )
    launcher.chmod(0o755)
    kit.site(manifest, launch={"launcher": str(launcher)})
    mail = night(kit, code=6).stdout
    assert f"This is the current build, {first}: its users are affected now." in mail

    kit.site(manifest, mpi={"cc": "/absent/mpicc"})
    assert "Changed on the machine:\n  mpi: no longer found\n" in night(kit, code=3).stdout
