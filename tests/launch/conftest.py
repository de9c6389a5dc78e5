import functools
import json

import pytest

from tests import components
from tests.driver import Kit
from tests.projects import SKIP_PROBES, make_standin

#: Prints what a rank was given, and a sum that only ranks of one MPI world get right.
REPORT = """\
import json, os, socket, sys, time, torch, torch.distributed as dist
dist.init_process_group("mpi")
tensor = torch.arange(1, "cpu") + (dist.get_rank() + 1)
dist.all_reduce(tensor)
report = dict(
    rank=dist.get_rank(), total=tensor.data[0], host=socket.gethostname(), argv=sys.argv[1:],
    env=dict(os.environ), cpus=sorted(os.sched_getaffinity(0)), cwd=os.getcwd(),
    torch=torch.__file__,
)
with open(f"{os.environ['REPORTS']}/{os.getpid()}-{report['host']}.json", "w") as file:
    json.dump(report, file)
# Between hosts, MPICH 4.0 can hang if one rank finalizes while another is still in an MPI call.
while len(os.listdir(os.environ["REPORTS"])) < dist.get_world_size():
    time.sleep(0.01)
dist.destroy_process_group()
"""
#: Four ranks that spin on two cores would take ages.
QUIET = {"OMPI_MCA_mpi_yield_when_idle": "1"}


class Site(Kit):
    """A Kit with a finished build of the stand-in."""

    def launch(self, *arguments, **options):
        wrapper = [*options.pop("wrapper"), "timeout", "--foreground", "180"]
        return self.run("launch", "--site", "test", *arguments, wrapper=wrapper, **options)

    def ranks(self, *flags, argv=(), **options):
        """Launches REPORT, and returns the ranks' reports in order."""
        reports = self.folder / "reports"
        reports.mkdir(exist_ok=True)
        for old in reports.iterdir():
            old.unlink()
        (self.folder / "report.py").write_text(REPORT)
        program = ["python", "report.py", *argv]
        self.last = self.launch(*flags, "-x", f"REPORTS={reports}", "--", *program, **options)
        found = [json.loads(path.read_text()) for path in reports.iterdir()]
        found.sort(key=lambda report: report["rank"])
        assert [report["rank"] for report in found] == list(range(len(found))), self.last.text
        assert {report["total"] for report in found} == {len(found) * (len(found) + 1) / 2}
        return found


@pytest.fixture(scope="session")
def built(shared, cluster):
    """built(mpi) gives a Site, made once. Its manifest must not be changed: use --set."""
    return _builder(shared, cluster)


@functools.cache  # Another package that takes over the fixture shares these builds.
def _builder(shared, cluster):
    project = make_standin(shared / "launch-remote")

    @functools.cache
    def build(mpi):
        site = Site(shared / f"launch-{mpi}")
        (site.home / "cache").mkdir(parents=True)
        for name in ("packages", "venvs"):
            (shared / name).mkdir(exist_ok=True)
            (site.home / "cache" / name).symlink_to(shared / name)
        source = {"git": project.url, "ref": "main"}
        manifest = {"source": source, "mpi": components.mpi(mpi), "launch": {"env": QUIET}}
        manifest["doctor"] = SKIP_PROBES
        # The system's Python, which an image of the build need not copy.
        site.site(manifest, **({"python": "/usr/bin/python3"} if mpi == "mpich" else {}))
        site.build("--until", "install")
        site.run("smoke", "--site", "test", wrapper=cluster.on())
        site.prefix = site.home / "test/builds" / site.status()["current"]
        return site

    return build
