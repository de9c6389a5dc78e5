"""`reproduce` runs a user's program, which must not overwrite anyone's files."""

import subprocess
from pathlib import Path

import pytest

from tests import components
from tests.driver import Kit
from tests.launch.conftest import QUIET
from tests.projects import SKIP_PROBES, make_standin

pytestmark = pytest.mark.xdist_group("cluster")

_TRAIN = """\
import socket
import sys

import torch.distributed as dist

dist.init_process_group("mpi")
for path in (f"ran-{dist.get_rank()}", sys.argv[2]):
    with open(path, "w") as file:
        file.write(socket.gethostname())
dist.barrier()
open(sys.argv[4], "w").close()
dist.destroy_process_group()
"""


class Desk:
    """A bundle whose job saves below $SCRATCH and in a project's folder, and staff to replay it."""

    def __init__(self, folder, shared):
        user = Kit(folder / "user")
        self.staff, self.project = Kit(folder / "staff"), folder / "proj"
        for person in (user, self.staff):
            person.env["SCRATCH"] = str(person.folder / "scratch")
            (person.home / "cache").mkdir(parents=True)
            (shared / "packages").mkdir(exist_ok=True)
            (person.home / "cache/packages").symlink_to(shared / "packages")
        self.precious = [self.staff.folder / "scratch/run1/ckpt.pt", self.project / "best.pt"]
        source, mpi = {"git": make_standin(folder / "remote").url}, components.mpi("openmpi")
        user.site({"source": source, "mpi": mpi, "launch": {"env": QUIET}, "doctor": SKIP_PROBES})
        user.build()
        (user.folder / "train.py").write_text(_TRAIN)
        outputs = f"--out $SCRATCH/run1/ckpt.pt --best {self.project}/best.pt"
        (user.folder / "job.sh").write_text(f"mpirun.openmpi -n 2 python train.py {outputs}\n")
        self.bundle, self.launch = folder / "ticket.tar.gz", folder / "case/launch"
        options = ["--script", "job.sh", "--seconds", "600", "--output", self.bundle]
        user.run("bundle", "--site", "test", *options)

    def reproduce(self, *flags, wrapper=()):
        """Returns what the verdict says was not matched, once the files are found unharmed."""
        for path in self.precious:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("weeks of training")
        for path in self.launch.glob("ran-*"):
            path.unlink()
        options = ["--yes", "--json", "--workspace", self.launch.parent, *flags]
        result = self.staff.run("reproduce", self.bundle, *options, wrapper=wrapper).json
        assert [path.read_text() for path in self.precious] == ["weeks of training"] * 2
        assert result["verdict"] == "works here", result
        return " ".join(entry["what"] for entry in result["unmatched"])

    def hosts_that_ran(self):
        return [path.read_text() for path in sorted(self.launch.glob("ran-*"))]


@pytest.fixture(scope="module")
def desk(tmp_path_factory, shared):
    components.require(subprocess.run(["unshare", "-rm", "true"]).returncode == 0, "namespaces")
    return Desk(tmp_path_factory.mktemp("desk"), shared)


def test_a_program_cannot_overwrite_the_staff_members_or_a_projects_files(desk):
    unmatched = desk.reproduce()
    assert "wrote outside the workspace" in unmatched and "best.pt" in unmatched
    assert len(desk.hosts_that_ran()) == 2
    assert [path.name for path in desk.launch.glob("outputs/**/*.pt")] == ["ckpt.pt"]


def test_a_program_runs_to_its_end_when_its_outputs_are_in_the_workspace(desk):
    assert "program" not in desk.reproduce("--map", f"{desk.project}={desk.launch}/proj")
    assert Path(desk.launch, "proj/best.pt").exists()


def test_a_program_that_cannot_be_confined_is_not_run(desk):
    components.root()
    unmatched = desk.reproduce(wrapper=["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all"])
    assert "cannot be confined" in unmatched and "Only the allreduce" in unmatched
    assert desk.hosts_that_ran() == []


def test_a_program_is_confined_on_every_host_of_a_job(desk, cluster):
    desk.reproduce()  # The cluster has no route to a package index.
    assert "wrote outside the workspace" in desk.reproduce(wrapper=cluster.job())
    assert desk.hosts_that_ran() == ["n1", "n2"]
