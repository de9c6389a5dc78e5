"""Tickets from users of a site's module."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import components
from tests.driver import COMMAND
from tests.projects import SKIP_PROBES
from tests.support.archives import members
from tests.support.tickets import Person

_BUNDLE = "buildkit bundle --seconds 600 --json"
_HELLO = """\
import torch.distributed as dist

dist.init_process_group("mpi")
print(f"rank {dist.get_rank()} of {dist.get_world_size()}")
dist.destroy_process_group()
"""


def other_mpi(folder):
    """A folder that holds MPICH's launcher, as a conda environment's would."""
    folder.mkdir()
    (folder / "mpirun").symlink_to(components.program("mpirun.mpich"))
    (folder / "hydra_pmi_proxy").symlink_to(components.program("hydra_pmi_proxy"))
    return folder


def test_with_real_torch_the_first_finding_is_right_and_a_healthy_bundle_has_none(
    real_build, tmp_path
):
    kit, venv = real_build("openmpi"), tmp_path / "venv"
    (tmp_path / "hello.py").write_text(_HELLO)
    start = f""". {components.lmod()}/init/bash
        module use {kit.home}/test/modules
        module load pytorch-mpi
        eval "$(buildkit env --venv {venv})"
    """
    env = kit.env | {"PATH": f"{kit.env['PATH']}:{COMMAND.parent}"}
    env |= {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}

    def ticket(name, job):
        (tmp_path / "job.sh").write_text(start + job)
        script = (
            f". ./job.sh >job.out 2>&1; {_BUNDLE} --script job.sh --log job.out --output {name}"
        )
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        index = json.loads(members(tmp_path / name)["bundle.json"])
        assert index["torch"]["prefix"] == str(venv) and "pytorch-mpi/" in index["modules"][0]
        return kit.run("diagnose", "--bundle", tmp_path / name, "--json", code=None).json[
            "findings"
        ]

    launch = "mpirun -n 2 --oversubscribe python hello.py"
    assert ticket("healthy.tgz", launch) == []
    assert "rank 1 of 2" in (tmp_path / "job.out").read_text()

    conda = other_mpi(tmp_path / "conda")
    first = ticket("path.tgz", f"export PATH={conda}:$PATH\nmpirun -n 2 python hello.py")[0]
    assert first["cause"] == "launcher-mismatch" and f"take {conda} off PATH" in first["fix"]

    # What `pip install --ignore-installed torch` leaves, without unpacking 700 MB again.
    packages = next(venv.glob("lib/*/site-packages"))
    for theirs in kit.home.glob("test/current/lib/*/site-packages/torch-*.dist-info"):
        shutil.rmtree(packages / theirs.name, ignore_errors=True)
        shutil.copytree(theirs, packages / theirs.name)
        (packages / "torch").symlink_to(theirs.with_name("torch"))
    first = ticket("replaced.tgz", launch)[0]
    assert first["cause"] == "torch-replaced"
    assert first["fix"].endswith(f"{venv}/bin/python -m pip uninstall -y torch")


@pytest.fixture(scope="module")
def centre(helpdesk):
    """Staff publish the stand-in under umask 077, for a user in none of their groups."""
    staff, user = Person("bin", helpdesk), Person("games", helpdesk)
    releases = helpdesk.folder / "apps/pytorch"
    releases.mkdir()
    shutil.chown(releases, "bin")
    del staff.env["BUILDKIT_HOME"], user.env["BUILDKIT_HOME"]
    published = {"releases": str(releases), "permissions": {"read": "world"}}
    staff.site(helpdesk.manifest, doctor=SKIP_PROBES, module={"name": "mpi-ai"}, **published)
    staff.bash("umask 077; buildkit build --site test")
    user.env["MODULEPATH"] += f":{releases}/test/modules"
    user.write("hello.py", _HELLO)
    return staff, user, releases / "test"


def bundle(user, script, *flags):
    user.bash(f"{script}\n{_BUNDLE} {' '.join(flags)} --output made.tgz >made.json")
    return json.loads((user.folder / "made.json").read_text())


@pytest.mark.xdist_group("tickets")
def test_a_users_bundle_is_of_her_environment_and_never_of_the_staffs_compile(centre):
    staff, user, site = centre
    build = (site / "current").resolve().name
    # Tonight's run has begun, and under this umask nobody else can look into it.
    staff.bash(f"umask 077; mkdir {site}/runs/99990101-000000.000-build-0000")
    user.bash("mkdir -p logs/closed; echo fine >logs/open.log; touch logs/shut.log")
    user.bash("chmod 0 logs/closed logs/shut.log")
    logs = f"--log logs --log {staff.folder}/job.out"
    made = bundle(user, "module load mpi-ai", logs)
    assert (made["attempt"]["build"], made["attempt"]["state"]) == (build, "proved")
    assert made["findings"] == []
    assert members(user.folder / "made.tgz")["logs/open.log"] == b"fine\n"
    for path in (
        user.folder / "logs/closed",
        user.folder / "logs/shut.log",
        staff.folder / "job.out",
    ):
        assert f"{path} is left out: Permission denied." in made["notes"]

    copy = f"--site {site}/manifest/test.yaml"
    assert bundle(user, "", copy)["attempt"]["build"] == build
    own = "python3 -m venv --without-pip own; . own/bin/activate"
    made = bundle(user, own, copy)
    assert (made["attempt"], made["findings"][0]["cause"]) == (None, "torch-not-installed")
    made = bundle(user, f"module load mpi-ai; {own}")
    assert made["findings"][0]["cause"] == "environment-not-on-build"


@pytest.mark.xdist_group("tickets")
def test_staff_replay_lone_ranks_on_the_build_that_they_have(centre, helpdesk):
    """The job exits with 0 and has no script or log, so only the bundle's facts show the cause."""
    staff, user, site = centre
    conda = other_mpi(helpdesk.folder / "apps/conda")
    made = bundle(user, f"module load mpi-ai; export PATH={conda}:$PATH")
    assert [finding["cause"] for finding in made["findings"]] == ["launcher-mismatch"]
    shutil.copyfile(user.folder / "made.tgz", staff.folder / "ticket.tgz")
    record = shutil.copy(site / "current/record.json", staff.folder)
    before = {path: path.lstat().st_mtime_ns for path in site.rglob("*")}

    for ticket, verdict in (("ticket.tgz", "same failure"), (record, "works here")):
        result = staff.run("reproduce", ticket, "--yes", "--json").json
        assert (result["verdict"], result["unmatched"]) == (verdict, []), result
        assert result["prefix"] == str((site / "current").resolve())
        assert not list(Path(result["workspace"]).glob("workspace/*/trees"))
    assert {path: path.lstat().st_mtime_ns for path in site.rglob("*")} == before
    for flags in (["--rebuild"], ["--set", "build.env.CXXFLAGS=-O0"]):
        assert (
            "build"
            not in staff.run("reproduce", record, "--dry-run", "--json", *flags).json["uses"]
        )
