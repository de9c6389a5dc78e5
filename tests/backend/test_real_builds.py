"""On builds of real PyTorch: `smoke --full`, `bench`, `env --venv`, and the backend's wheel."""

import importlib.metadata
import itertools
import json
import subprocess
import sysconfig
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from buildkit.bench.benchmark import Measurement, bus_factor, compare, interleave
from buildkit.source.backend_choice import C10D_HEADER
from tests import components

pytestmark = pytest.mark.xdist_group("real-torch")


@pytest.fixture
def faulty(tmp_path):
    """Flags that put tests/backend/faulty_mpi.c in front of MPICH."""
    shim = tmp_path / "faulty.so"
    source = Path(__file__).with_name("faulty_mpi.c")
    compiler = components.program("mpicc.mpich")
    subprocess.run([compiler, "-shared", "-fPIC", source, "-o", shim], check=True)
    return [f"--set=launch.env.LD_PRELOAD={shim}", f"--set=launch.env.FAULT_MARKS={tmp_path}"]


def test_a_wrong_value_a_crash_and_a_hang_each_cost_one_cell(real_build, faulty, kit):
    """And the build, which is new to this copy of the site, does not become current."""
    donor = real_build("mpich")
    kit.site({"extends": str(donor.sites / "test.yaml")})
    (kit.home / "test").mkdir()
    (kit.home / "test/builds").symlink_to(donor.home / "test/builds")
    flags = ["--site=test", "--full", "--json", "--set=launch.timeout=45", *faulty]
    result = kit.run("smoke", *flags, code=6)
    assert result.step("promote") == "skipped"
    assert (result.json["current"], kit.status()["current"]) == (False, None)
    cells = {(c["operation"], c["dtype"]): c["status"] for c in result.json["cells"]}
    assert len(cells) > 90
    assert {cell: status for cell, status in cells.items() if status != "ok"} == {
        ("broadcast", "float32"): "wrong",
        ("scatter", "float32"): "crashed",
        ("gather", "float32"): "hung",
    }


def test_bench_measures_mpi_beside_gloo(real_build):
    options = ["--operation=allreduce", "--operation=allgather", "--json"]
    short = {"SLURM_MEM_PER_NODE": "1"}  # A MiB, which leaves room for 32 KiB of the default GiB.
    document = real_build("openmpi").run("bench", "--site=test", *options, env=short).json
    found = {(m["series"], m["operation"], m["bytes"]): m for m in document["measurements"]}
    assert (len(found), max(size for _, _, size in found)) == (20, 32768)
    assert {m["status"] for m in found.values()} == {"ok"}
    entry = found["gloo", "allgather", 64]
    assert entry["bus_bandwidth"] == pytest.approx(64 / entry["latency"] / 2)
    assert len(ElementTree.parse(document["plot"]).findall(".//{*}polyline")) == 8


def test_tune_finds_the_one_algorithm_that_is_not_slowed(real_build, faulty):
    """The shim makes any other allreduce wait, hundreds of times as long as one takes."""
    flags = ["--tune", "--algorithm=recursive", "--rounds=1", "--max-bytes=8", *faulty]
    flags.append("--set=launch.env.FAST_ALGORITHM=recursive_doubling")
    said = real_build("mpich").run("bench", "--site=test", *flags).stdout
    assert "1 of 1" in said
    adopt = yaml.safe_load(said.partition("Add to the manifest:")[2].partition("Plot:")[0])
    assert adopt["launch"]["env"]["MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"] == "recursive_doubling"


def simulated(load, speeds):
    """Tunes on a made-up machine, whose nth launch is slowed `load(n)` times."""
    launches = itertools.count()

    def timed(series):
        latency = load(next(launches)) / speeds.get(series, 1)
        return [Measurement(series, "allreduce", 8, "ok", latency=latency, spread=0.01)]

    return {verdict.algorithm: verdict for verdict in interleave(timed, speeds, 3)[1]}


@pytest.mark.parametrize(
    "load",
    [lambda n: 0.9**n, lambda n: 2 - (n == 3), lambda n: 2 - (0 < n < 6), lambda n: 1 + (n < 3)],
    ids=["warming up", "one quiet launch", "a quiet spell", "a neighbour that leaves"],
)
def test_drift_is_not_taken_for_a_win(load):
    assert not any(verdict.wins for verdict in simulated(load, dict.fromkeys("abc", 1)).values())


def test_a_real_gain_wins_through_drift_and_only_it_is_timed_again():
    verdicts = simulated(lambda n: 1.03**n, {"a": 1, "b": 1.5, "c": 0.5})
    assert [(v.wins, v.rounds) for v in verdicts.values()] == [(False, 1), (True, 3), (False, 1)]
    assert verdicts["b"].speedup == pytest.approx(1.5, rel=0.05)


def test_tune_tries_each_algorithm_that_the_mpi_has(real_build):
    document = real_build("mpich").run("bench", "--site=test", "--tune", "--max-bytes=64", "--json")
    speedups = {verdict["algorithm"]: verdict["speedup"] for verdict in document.json["verdicts"]}
    assert speedups["recursive_doubling"] > 0
    assert "osu_gpu_rsa" not in speedups


def test_bus_bandwidth_is_that_of_nccl_tests():
    factors = [bus_factor(name, 8) for name in ("allreduce", "reduce_scatter", "broadcast")]
    assert factors == [1.75, 0.875, 1]


@pytest.mark.parametrize(
    ("again", "tried", "wins"),
    [
        ((1, 1), (0.5, 0.5), True),
        ((1, 1), (0.98, 0.98), False),
        ((2, 2), (0.7, 0.7), False),
        ((1, 1), (0.1, 1.5), False),
    ],
    ids=["faster", "hardly faster", "within the drift", "slower on large messages"],
)
def test_an_algorithm_wins_only_beyond_the_noise(again, tried, wins):
    def run(latencies):
        sizes = zip((8, 2**20), latencies, strict=True)
        return [Measurement("a", "allreduce", n, "ok", latency=t, spread=0.01) for n, t in sizes]

    assert compare(run((1, 1)), run(again), run(tried)).wins == wins


def test_a_users_environment_adds_packages_keeps_torch_and_pins_the_build(real_build, tmp_path):
    kit, venv = real_build("openmpi"), tmp_path / "my env"
    activate = kit.run("env", "--site=test", "--venv", venv).stdout
    script = """
        pip install --quiet six torch
        python -c 'import six, torch.distributed as d; print(six.__file__, d.is_mpi_available())'
        if pip install --no-index --no-deps torch==2.12.0; then exit 1; fi
    """
    done = subprocess.run(
        ["bash", "-ec", activate + script], env=kit.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(venv))
    assert "six.py True" in done.stdout
    assert "(constraint) torch===2.13.0" in done.stdout + done.stderr
    assert not list(venv.glob("lib/*/site-packages/torch"))
    assert kit.status()["builds"][0]["pinned_by"] == [str(venv)]
    assert kit.run("env", "--site=test", "--venv", venv).stdout == activate
    assert "other files" in kit.run("env", "--site=test", "--venv", tmp_path, code=2).stderr


def test_another_mpi_recompiles_only_the_file_that_includes_its_header(real_build):
    counts = []
    for mpi in ("openmpi", "mpich"):
        first = min(real_build(mpi).home.glob("test/runs/*-build-*/result.json"))
        steps = json.loads(first.read_text())["steps"]
        counts += [step["cache"] for step in steps if step["name"] == "compile"]
    components.require(all(counts), "ccache 4.4 or later")
    later = min(counts, key=lambda count: count["misses"])
    assert later["misses"] == 1 < later["hits"]


@pytest.mark.slow
def test_a_full_build_gets_the_real_backend_as_its_second_wheel(real_build, kit, manifest, project):
    """The stand-in's "compile" hands over the real torch wheel, and its binding those headers."""
    donor = real_build("openmpi").home
    (wheel,) = donor.glob("cache/packages/*/torch-2.13.0*.whl")
    (packages,) = (donor / "test/current").resolve().glob("lib/*/site-packages")
    (torch,) = importlib.metadata.distributions(name="torch", path=[str(packages)])
    needs = [line for line in torch.requires if "extra ==" not in line]
    project.edit("setup.py", '["six"]', repr(needs))
    repack = f"""
if "bdist_wheel" in sys.argv:
    sys.exit(subprocess.run(["cp", "{wheel}", sys.argv[-1]]).returncode)
from setuptools"""
    project.edit("setup.py", "from setuptools", repack)
    headers = [packages / "torch/include", packages / "torch/include/torch/csrc/api/include"]
    binding = f"""
        add_library(torch_python SHARED csrc/Module.cpp)
        target_compile_features(torch_python PRIVATE cxx_std_20)
        target_include_directories(torch_python SYSTEM PRIVATE
            {" ".join(map(str, headers))} {sysconfig.get_path("include")})
    """
    files = {"torch/CMakeLists.txt": binding, "torch/csrc/Module.cpp": "int binding;\n"}
    project.commit(files | {C10D_HEADER: "", "version.txt": "2.13.0\n"})
    project.edit("CMakeLists.txt", "if(USE_MPI)\n", "add_subdirectory(torch)\nif(USE_MPI)\n")
    (kit.home / "cache/ccache").symlink_to(donor / "cache/ccache")

    built = kit.build()
    assert "MPI backend compiled" in built.text
    assert "-fsyntax-only" in max(kit.home.glob("test/runs/*/compile.log")).read_text()
    status = kit.status()
    assert (status["last_run"]["backend"], status["builds"][0]["state"]) == ("buildkit", "proved")
