"""What follows from a bundle's facts. The bundles are written by hand, GPUs and all."""

import json
import re

import pytest

from benchmarks.releases import fake_lock
from buildkit.store.builds import Record
from buildkit.support.bundle import open_bundle
from buildkit.support.comparison import compare
from buildkit.support.diagnosis import diagnose_bundle
from buildkit.support.inference import manifest_of, real_settings
from buildkit.support.job_script import launch_of
from buildkit.support.mpi_facts import mpi_modules
from buildkit.support.views import view_of
from tests.support.archives import INDEX, write_bundle

LIBMPI = {"file": "/apps/ompi/lib/libmpi.so.40.1", "name": "Open MPI", "sha256": "0"}
TORCH = {"python": "/env/bin/python", "python_version": "3.11.2", "file": "/env/torch/__init__.py"}
WORKING = TORCH | {"mpi": True, "version": "2.8.0", "libmpi": LIBMPI}
USERS_OF_MPI = ["pytorch-mpi/2.8.0-5f3a9c1e", "hdf5-mpich/1.14", "mpi4py/4", "fftw/3-mpich"]
HYDRA = {"mpirun": {"path": "/apps/mpich/bin/mpirun", "file": "", "version": "HYDRA Version: 4.0"}}


@pytest.fixture
def read(tmp_path):
    def read(question, files=None, **facts):
        with open_bundle(write_bundle(tmp_path / "b.tgz", files, **facts)) as bundle:
            return question(bundle)

    return read


@pytest.mark.parametrize(
    ("cause", "facts"),
    [
        (None, {"torch": WORKING, "linked_mpi": LIBMPI["file"], "modules": ["mpich/4"]}),
        ("wrong-libmpi-at-runtime", {"torch": WORKING, "linked_mpi": "/other/libmpi.so.40.2"}),
        ("launcher-mismatch", {"torch": WORKING, "tools": HYDRA, "modules": ["openmpi/5"]}),
        ("wrong-mpi-module", {"torch": WORKING, "tools": HYDRA, "modules": ["gcc", "mpich/4"]}),
        ("launcher-mismatch", {"torch": WORKING, "tools": HYDRA, "modules": USERS_OF_MPI}),
        ("libmpi-not-on-path", {"torch": TORCH | {"libraries": {"libmpi.so.40": None}}}),
        ("torch-not-installed", {"torch": TORCH | {"file": None}}),
        ("time-limit", {"torch": WORKING, "job": "7", "job_state": "TIMEOUT"}),
        (
            "gpu-arch-not-built",
            {
                "torch": WORKING | {"archs": ["sm_80"]},
                "machine": INDEX["machine"] | {"gpus": ["NVIDIA H100, 9.0, 550.54"]},
            },
        ),
    ],
)
def test_a_fact_is_a_cause_without_any_log(read, cause, facts):
    assert [finding.cause for finding in read(diagnose_bundle, **facts)] == [cause] * bool(cause)


def test_only_a_module_that_brings_an_mpi_counts_as_one():
    names = [
        "cray-mpich/8.1",
        "mpi/openmpi-x86_64",
        "intel-oneapi-mpi",
        "OpenMPI/4.1-GCC-12",
        "impi",
    ]
    names += ["mvapich-plus/4.0", "mvapich2-gdr", "nvhpc-hpcx/24", "gcc/12/openmpi/5", "intel/mpi"]
    assert mpi_modules([*USERS_OF_MPI, *names, "mpifileutils"], apart_from=None) == names


def test_an_edit_is_blamed_only_for_an_error_in_its_own_file(read):
    source = {"path": "/src", "changed": ["torch/nn/linear.py", "c10/a.cpp"]}

    def first(log):
        return read(diagnose_bundle, {"logs/a.log": log}, source=source)[0].cause

    frames = ['  File "/e/torch/nn/linear.py", line 3, in f\n    g()\n', '  File "t.py", line 1\n']
    traceback = "Traceback (most recent call last):\n{}{}NameError: name 'x' is not defined\n"
    assert first(traceback.format(*frames)) != "local-edit"
    assert first(traceback.format(*reversed(frames))) == "local-edit"
    assert first("/src/other-c10/a.cpp:3:1: error: expected ';'\n") != "local-edit"
    assert first("/my src/c10/a.cpp:3:1: error: expected ';'\n") == "local-edit"


def test_the_manifest_follows_the_build_and_not_its_script(read):
    files = {
        "scripts/install.sh": "module load cuda/12.4\nexport USE_MPI=1 USE_XNNPACK=0\n"
        "export CC=icx USE_FBGEMM=0\npython setup.py install\n",
        "CMakeCache.txt": "USE_MPI:BOOL=ON\nUSE_XNNPACK:BOOL=ON\nUSE_CUDA:BOOL=ON\n"
        "CMAKE_C_COMPILER:FILEPATH=/usr/bin/gcc\nMPI_CXX_HEADER_DIR:PATH=MPI_CXX_HEADER_DIR-NOTFOUND\n",
    }
    torch = TORCH | {"cuda": "12.4", "archs": ["sm_80", "sm_90"], "commit": "a" * 40}
    manifest = read(manifest_of, files, torch=torch)
    assert manifest["build"]["env"] == {"USE_XNNPACK": "ON"}
    assert manifest["compilers"]["c"] == "/usr/bin/gcc"
    assert (manifest["gpu"]["vendor"], manifest["gpu"]["archs"]) == ("cuda", ["8.0", "9.0"])
    assert (manifest["modules"], manifest["source"]["ref"]) == (["load cuda/12.4"], "a" * 40)
    assert read(real_settings, files, torch=torch)["USE_MPI"] == "OFF"


def test_a_stock_torch_gets_the_manifest_that_adds_the_backend(read):
    torch = TORCH | {"mpi": False, "version": "2.8.0+cpu", "installer": "pip"}
    build = read(manifest_of, torch=torch)["build"]
    assert (build["strategy"], build["torch"]) == ("backend", "2.8.0")


def test_the_launch_is_read_from_the_script(read):
    script = (
        "#!/bin/bash\r\nml gcc openmpi/5\r\nRUN=$HOME/run\r\nexport UCX_TLS=^dc\r\n"
        "if ! srun --mpi=pmix -n 8 \\\r\n  python -u $RUN/train.py --lr '1e 3' >out; then\r\n"
        "  srun -n 1 python3 collector.py\r\nfi\r\n"
    )
    launch = read(launch_of, {"scripts/job.sh": script}, paths={"HOME": "/home/ada"})
    assert (launch.launcher, launch.args) == ("srun", ["--mpi=pmix"])
    assert launch.program == ["python", "-u", "/home/ada/run/train.py", "--lr", "1e 3"]
    assert (launch.modules, launch.env) == (["gcc", "openmpi/5"], {"UCX_TLS": "^dc"})
    own = read(launch_of, {"scripts/job.sh": "./invoke launch --nodes 2 -- python a.py"})
    assert (own.launcher, own.program) == (None, ["python", "a.py"])


def test_users_folders_hosts_and_jobs_are_noise(read):
    def view(user, job, **variables):
        scratch = f"/lustre/{job}/{user}"
        variables |= {"SLURM_JOB_ID": job, "PATH": f"{scratch}/bin:/u/{user}/bin:/usr/bin"}
        libmpi = LIBMPI | {
            "file": f"{scratch}/mpi/lib/libmpi.so.40",
            "sha256": variables.pop("s", "0"),
        }
        return read(
            view_of,
            user=user,
            job=job,
            paths={"SCRATCH": scratch},
            variables=variables,
            machine=INDEX["machine"] | {"host": f"n{job}"},
            torch=WORKING | {"libmpi": libmpi},
        )

    def real(other):
        return [found.what for found in compare(view("ada", "1"), other) if found.weight != "noise"]

    assert real(view("bob", "2")) == []
    other = view("bob", "2", LANG="C", UCX_TLS="tcp", s="1")
    assert real(other) == [
        "libmpi's content",
        "run-time variable UCX_TLS",
        "run-time variable LANG",
    ]


@pytest.mark.parametrize(
    ("built", "gpu", "is_blamed"),
    [("sm_90a", "9.0", False), ("sm_100f", "10.3", False), ("sm_100a", "10.3", True)],
)
def test_code_for_one_gpu_or_one_family_counts_there(read, built, gpu, is_blamed):
    machine = INDEX["machine"] | {"gpus": [f"NVIDIA GPU, {gpu}, 580.1"]}
    findings = read(diagnose_bundle, torch=WORKING | {"archs": [built]}, machine=machine)
    assert [finding.cause for finding in findings] == ["gpu-arch-not-built"] * is_blamed


def test_a_script_with_a_stray_quote_hides_no_other_launch(read):
    scripts = {
        "scripts/job.sh": "srun --mpi pmi2 python a.py",
        "scripts/odd.sh": """if true; then echo "${SAID:-can't}"; fi""",
    }
    assert read(launch_of, scripts).args == ["--mpi=pmi2"]


BUILD = "2.8.0-0123abcd"
ON_BUILD = TORCH | {"prefix": f"/site/{BUILD}", "file": f"/site/{BUILD}/torch/__init__.py"}
NO_MPI = TORCH | {"mpi": False, "version": "2.8.0"}


def record_of(build=BUILD, **lock):
    record = Record(
        **dict.fromkeys(("tool", "run", "compile_key", "build_key"), ""),
        id=build,
        created=INDEX["created"],
        trial=False,
        mutable=False,
        lacks=[],
        wheel=None,
        lock=fake_lock("test").model_copy(update=lock),
    )
    return json.dumps(record.to_document())


@pytest.mark.parametrize(
    ("files", "torch", "said"),
    [
        ({}, NO_MPI | {"installer": "conda"}, "conda installed a prebuilt torch 2.8.0"),
        ({}, NO_MPI, "/env/torch/__init__.py has no MPI backend.$"),
        ({"CMakeCache.txt": "USE_MPI:BOOL=ON\n"}, NO_MPI, "USE_MPI=ON. CMake found no MPI.$"),
        (
            {"CMakeCache.txt": "USE_MPI:BOOL=OFF\nMPI_CXX_COMPILER:FILEPATH=/bin/mpicxx\n"},
            NO_MPI,
            "cache has USE_MPI=OFF.$",
        ),
        ({"record.json": record_of()}, NO_MPI | ON_BUILD, f"that build {BUILD} imports has no MPI"),
    ],
    ids=["prebuilt", "no cache", "not found", "turned off", "a build"],
)
def test_a_torch_without_mpi_is_explained_by_where_it_came_from(read, files, torch, said):
    (finding,) = read(diagnose_bundle, files, torch=torch)
    assert (finding.cause, finding.text.rstrip(",")) == ("mpi-not-built-in", '"mpi": false')
    assert re.search(said, finding.explanation)


@pytest.mark.parametrize(
    ("cause", "state", "torch"),
    [
        (None, "proved", ON_BUILD | {"mpi": True}),
        ("build-damaged", "damaged", ON_BUILD),
        ("build-deleted", "deleted", ON_BUILD),
        ("torch-shadowed", "proved", ON_BUILD | {"mpi": True, "file": "/src/torch/__init__.py"}),
        ("torch-replaced", "proved", NO_MPI | {"prefix": "/env"}),
        ("environment-not-on-build", "proved", NO_MPI | {"prefix": "/env", "is_on_build": False}),
    ],
)
def test_a_builds_torch_can_be_lost_or_hidden(read, cause, state, torch):
    attempt = {"site": "test", "build": BUILD, "state": state}
    findings = read(diagnose_bundle, {"record.json": record_of()}, torch=torch, attempt=attempt)
    assert [finding.cause for finding in findings] == [cause] * bool(cause)


def test_recent_changes_and_a_full_disk_are_suspects_only_after_a_failure(read):
    files = {"record.json": record_of(), "last-good.json": record_of("old", variables={"A": "1"})}
    facts = {
        "attempt": {"site": "test", "state": "proved", "changes": ["MPI: 4.1 -> 5.0"]},
        "machine": INDEX["machine"] | {"free": {"/tmp": 0, "/home": 1 << 30}},
    }
    assert read(diagnose_bundle, files, torch=ON_BUILD, **facts) == []
    findings = read(diagnose_bundle, files, torch=ON_BUILD | {"error": "OSError"}, **facts)
    said = {finding.cause: finding.explanation for finding in findings}
    assert said["disk-space"] == "There is almost no space left in /tmp."
    assert "MPI: 4.1 -> 5.0" in said["changed-since-build"]
    assert said["changed-since-last-good"].startswith("Build old worked. Since then: variable A")
    assert {finding.confidence for finding in findings} == {"low"}
