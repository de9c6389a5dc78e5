"""doctor as a task and as the first step of `build`."""

import re
import signal
import time

import pytest

from buildkit.checks.doctor import CHECKS
from buildkit.process import start_time
from tests import components
from tests.doctor.conftest import SOURCE, script
from tests.driver import ROOT


def test_a_healthy_site_passes_and_nothing_is_left_behind(kit, doctor):
    (kit.folder / "tmp").mkdir()
    before = set(kit.folder.rglob("*"))
    report = doctor(mpi=components.mpi("openmpi"), env={"TMPDIR": str(kit.folder / "tmp")})
    assert not report.with_status("fail")
    tried = {"python", "compilers", "cxx-runtime", "mpi-link", "python-link", "mpi-load", "launch"}
    assert tried <= report.with_status("pass")
    assert set(kit.folder.rglob("*")) - before == {kit.sites / "test.yaml"}


def test_build_tells_every_problem_at_once_and_fetches_nothing(kit):
    kit.site(
        {"source": SOURCE, "mpi": components.mpi("mpich")},
        python="no-such-python",
        launch={"launcher": components.program("mpirun.openmpi")},
        build={"env": {"PYTORCH_CUDA_ARCH_LIST": "9.0"}},
        scheduler={"kind": "pbs"},
    )
    result = kit.build(code=3)
    assert result.step("fetch") is None
    assert "note: build-variables: PyTorch ignores PYTORCH_CUDA_ARCH_LIST" in result.stdout
    for words in ("3 problems", "no-such-python", "rank 0 of 1 and rank 0 of 1", "--here"):
        assert words in result.stderr
    assert result.stderr.count("  fix: ") == 3
    assert re.findall(r"--skip (\S+)", result.stderr) == ["launch"]  # The Python cannot be skipped.
    (log,) = kit.home.glob("test/runs/*/preflight.log")
    assert "mpi-link: pass" in log.read_text()


def test_a_named_check_can_be_skipped_and_fetch_tries_no_compiler(kit):
    kit.site(
        {"source": {"git": (kit.folder / "absent").as_uri()}, "mpi": components.mpi("mpich")},
        build={"env": {"CFLAGS": "-no-such-flag"}},
    )
    assert "-no-such-flag" in kit.build("--until", "preflight", code=3).stderr
    kit.build("--until", "preflight", "--skip", "compilers")
    assert kit.run("fetch", "--site", "test", code=4).step("preflight") == "done"


def test_an_unknown_check_is_refused_with_a_suggestion(kit):
    kit.site({"source": SOURCE, "mpi": {}}, doctor={"skip": ["qouta"]})
    assert "Did you mean `launch`?" in kit.build("--skip", "lanch", code=2).stderr
    assert "`quota`" in kit.run("doctor", "--site", "test", "--json", code=2).json["fix"]


@pytest.mark.parametrize(("site", "home"), [("vista", None), ("frontier", "/nonexistent/mpi")])
def test_a_laptop_is_told_where_the_clusters_mpi_comes_from(kit, site, home):
    result = kit.run("doctor", "--site", site, code=3, env={"MPI_HOME": home})
    assert re.search(r"^fail +modules ", result.stdout, re.MULTILINE)
    assert "https://mvapich.cse.ohio-state.edu/downloads/" in result.stdout
    rows = re.findall(r"(?m)^(fail|warn|not tested|pass) +(.*)", result.stdout)
    assert rows[0][0] == "fail"
    folded = [text for status, text in rows if status == "not tested" and "mpi-link" in text]
    assert len(folded) == 1 and "cxx-standard" in folded[0]


def test_a_missing_module_is_named(doctor):
    report = doctor(modules=["cuda/99"], env={"MODULESHOME": str(components.lmod())})
    report.says("modules", "fail", "module load cuda/99", "module spider")
    report.says("launch", "not tested")
    assert report.with_status("fail") == {"modules"}


def test_a_launcher_that_hangs_is_ended_by_the_limit_or_by_a_signal(kit, doctor):
    pid_file = kit.folder / "pid"
    hanging = f'[ "$1" = --version ] && exit; echo $$ >{pid_file}; exec sleep 600'
    launch = {"launcher": script(kit.folder / "mpirun", hanging), "timeout": 2}
    doctor("launch", launch=launch).says("launch", "warn", "within 2 s")
    assert start_time(int(pid_file.read_text())) is None

    pid_file.unlink()
    (kit.folder / "tmp").mkdir()
    site = kit.sites / "test.yaml"
    site.write_text(site.read_text().replace("timeout: 2", "timeout: 600"))
    with kit.start("doctor", "--site", "test", env={"TMPDIR": str(kit.folder / "tmp")}) as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert start_time(int(pid_file.read_text())) is None
    assert not list((kit.folder / "tmp").iterdir())


def test_the_docs_list_every_check():
    table = (ROOT / "docs/doctor.md").read_text().partition("| Check |")[2].partition("\n\n")[0]
    first_column = " ".join(row.split("|")[1] for row in table.splitlines()[1:])
    assert sorted(re.findall(r"`([\w-]+)`", first_column)) == sorted(c.name for c in CHECKS)
