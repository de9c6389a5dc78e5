"""From the bundle alone, the staff member gets the user's failure."""

import json
from pathlib import Path

import pytest

from tests.support.archives import members

pytestmark = pytest.mark.xdist_group("tickets")


def reproduce(ticket, *arguments):
    result = ticket.staff.run("reproduce", ticket.bundle, "--yes", "--json", *arguments).json
    assert Path(result["workspace"]).is_relative_to(ticket.staff.folder)
    assert not list(ticket.staff.home.rglob("current"))
    return result


def assert_same(result, step):
    assert result["verdict"] == "same failure", json.dumps(result, indent=1)
    assert result["ours"]["step"] == result["theirs"]["step"] == step


def test_the_wrong_module_fails_again_and_the_right_one_works(ticket):
    ticket = ticket("wrong-module")
    result = reproduce(ticket)
    assert_same(result, "launch")
    assert "launch: module load mpich/4.0" in result["uses"]["programs"]
    assert "build.env.DEPLOY_TOKEN" in result["unmatched"][0]["substitute"]
    assert str(ticket.user.folder) not in json.dumps(result["uses"])
    theirs = json.loads(members(ticket.bundle)["record.json"])["lock"]
    ours = json.loads(Path(result["prefix"], "record.json").read_text())["lock"]
    for part in ("source", "build_packages", "run_packages"):
        assert ours[part] == theirs[part]
    assert ours["toolchain"]["mpi"] == theirs["toolchain"]["mpi"]

    cured = reproduce(ticket, "--set", "modules=[openmpi/4.1]")
    assert (cured["verdict"], cured["id"]) == ("works here", result["id"])
    assert Path(cured["workspace"], "launch/rank-1").stat().st_uid == ticket.staff.account.pw_uid
    assert "user's program" not in json.dumps(cured["unmatched"])
    assert cured["differences"][0]["a"] == "mpich/4.0"

    def shell(*arguments, code=0):
        env = {"BUILDKIT_HOME": None, "CXXFLAGS": "-O0"}
        return ticket.staff.run(
            "shell", "--site", result["manifest"], *arguments, env=env, code=code
        )

    script = 'echo "$LOADEDMODULES ${CXXFLAGS-unset} $(command -v python)"; exit 9'
    said = shell("--build", result["id"], "--", "sh", "-c", script, code=9).stdout
    assert said == f"openmpi/4.1 unset {result['prefix']}/bin/python\n"
    assert "no work to do" in shell("--compile", "--", "ninja", "-C", "build", "-n").stdout


def test_a_local_edit_breaks_the_compile_again(ticket):
    result = reproduce(ticket("local-edit"))
    assert_same(result, "compile")
    assert "undeclared_factor" in result["ours"]["text"]
    source = Path(result["workspace"], "source")
    assert "// tuned" in (source / "third_party/outer/third_party/inner/inner.h").read_text()
    assert "after the build" not in (source / "csrc/collectives.cpp").read_text()


def test_a_removed_libmpi_is_missed_again_by_a_build_with_the_real_settings(ticket):
    result = reproduce(ticket("lost-libmpi"))
    assert_same(result, "launch")
    assert "cannot open shared object file" in result["ours"]["text"]
    assert "libmpi.so is gone" in result["unmatched"][0]["what"]
    lock = json.loads(Path(result["prefix"], "record.json").read_text())["lock"]
    assert lock["variables"]["CXXFLAGS"] == "-O1"


@pytest.mark.slow
def test_pips_torch_lacks_mpi_here_too(ticket):
    result = reproduce(ticket("pip-torch"))
    assert_same(result, "launch")
    assert (result["ours"]["cause"], result["id"]) == ("mpi-not-built-in", None)


@pytest.mark.slow
def test_a_build_by_hand_keeps_its_mistake_and_its_versions(helpdesk):
    user = helpdesk.user
    user.bash(
        f"""git clone -q --recursive {helpdesk.project.url} misspelt
        python3 -m venv --without-pip old
        {helpdesk.folder}/tool/bin/python -m pip --python old/bin/python install -qq six==1.16.0
        echo ~/misspelt >"$(echo old/lib/*/site-packages)/torch.pth"
        module load openmpi
        (cd misspelt && USE_DISTRIBUTED=1 USE_MIP=1 python3 setup.py build)
        echo 'mpirun -n 2 old/bin/python train.py' >old.sh
        . ./old.sh >old.out 2>&1 ||
            buildkit bundle --python old/bin/python --script old.sh --log old.out \\
                --output old.tgz"""
    )
    helpdesk.staff.folder.joinpath("old.tgz").write_bytes((user.folder / "old.tgz").read_bytes())
    result = helpdesk.staff.run("reproduce", "old.tgz", "--yes", "--json").json
    assert_same(result, "launch")
    assert "USE_MPI=0 (as built)" in result["uses"]["variables"]
    assert list(Path(result["prefix"]).glob("lib/*/site-packages/six-1.16.0.dist-info"))
