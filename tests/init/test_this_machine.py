"""`init` for this machine and on top of a shipped site, and finding the site without --site."""

import socket
from pathlib import Path

import pytest
import yaml

from buildkit.site.manifest import load_manifest
from buildkit.toolchain.host_probe import probe_host
from tests import components
from tests.doctor.conftest import script, shared_library


def in_shell(commands):
    """A wrapper that runs the command after these, in a shell that has Lmod."""
    return ["bash", "-c", f'. {components.lmod()}/init/bash; {commands}; exec "$0" "$@"']


def on_host(name):
    """Without a network, so that the made-up name is never looked up."""
    components.root()
    return ["unshare", "--uts", "--net", "sh", "-c", f'hostname {name} && exec "$0" "$@"']


def test_what_init_writes_passes_doctor_also_without_the_shells_modules(kit):
    home = components.conda_prefix("mvapich")
    (kit.folder / "modules/mvapich").mkdir(parents=True)
    (kit.folder / "modules/mvapich/4.1").write_text(f"#%Module\nprepend-path PATH {home}/bin\n")
    shell = in_shell(f"module use {kit.folder}/modules; module load mvapich")
    written = kit.run("init", "--name", "mine", wrapper=shell)
    assert "doctor --site mine" in written.stdout
    path = kit.folder / "config/buildkit/sites/mine.yaml"
    text = path.read_text()
    manifest = yaml.safe_load(text)
    assert manifest["modules"] == [f"use {kit.folder}/modules", "mvapich/4.1"]
    assert manifest["mpi"] == {}
    assert manifest["hosts"] == [socket.gethostname()]
    assert "FILL IN" not in text
    assert len(text.splitlines()) < 35

    checks = kit.run("doctor", "--json").json["checks"]  # Found by its host.
    assert {"modules", "launch"} <= {c["name"] for c in checks if c["status"] == "pass"}

    assert "exists already" in kit.run("init", "--name", "mine", code=2).stderr
    assert path.read_text() == text


@pytest.mark.parametrize("line", ["prepend-path PATH {}/bin", "setenv MPI_HOME {}"])
def test_the_manifest_follows_the_mpis_module_to_its_next_version(kit, line):
    homes = {"1": components.conda_prefix("mvapich"), "2": components.conda_prefix("openmpi5")}
    (kit.folder / "modules/mpi").mkdir(parents=True)
    for version, home in homes.items():
        (kit.folder / "modules/mpi" / version).write_text(f"#%Module\n{line.format(home)}\n")
    shell = in_shell(f"module use {kit.folder}/modules; module load mpi/1")
    text = kit.run("init", "--output", "-", wrapper=shell).stdout
    (path := kit.folder / "bumped.yaml").write_text(text.replace("mpi/1", "mpi/2"))
    environ = kit.env | {"MODULESHOME": str(components.lmod())}
    assert probe_host(load_manifest(str(path), environ), environ).mpi.home == str(homes["2"])


@pytest.mark.parametrize(
    ("gres", "archs"), [("gpu:a100:4(S:0-1)", [8.0]), ("gpu:4", ["${GPU_ARCHS}"])]
)
def test_a_login_node_without_a_gpu(kit, gres, archs):
    """A FAKE sinfo, for GPU types that the tests' Slurm has not, and a FAKE NCCL."""
    components.program("nvcc")
    script(kit.folder / "bin/sinfo", f"echo 'cpu* (null)'; echo 'big {gres}'")
    script(kit.folder / "bin/nvidia-smi", "exit 9")
    shared_library(kit.folder / "nccl/lib/libnccl.so", "int nccl;")
    (kit.folder / "nccl/include").mkdir()
    (kit.folder / "nccl/include/nccl.h").touch()
    env = {
        "PATH": f"{kit.folder}/bin:{kit.env['PATH']}",
        "TACC_NCCL_DIR": str(kit.folder / "nccl"),
        "SCRATCH": "/scratch/me",
        "UCX_TLS": "^dc",
    }
    result = kit.run("init", "--output", "-", "--account", "abc", env=env)
    manifest = yaml.safe_load(result.stdout)
    assert (manifest["gpu"]["archs"], manifest["gpu"]["per_node"]) == (archs, 4)
    assert Path(manifest["gpu"]["home"], "include/cuda_runtime.h").exists()
    assert (
        ("Fill in gpu.archs" in result.stderr) == ("FILL IN" in result.stdout) == (archs != [8.0])
    )
    assert manifest["nccl"] == {"home": env["TACC_NCCL_DIR"]}
    assert manifest["launch"]["env"] == {"UCX_TLS": "^dc"}
    assert (manifest["scheduler"]["partition"], manifest["scheduler"]["account"]) == ("big", "abc")
    assert manifest["releases"] == "${HOME}/buildkit"
    assert not (kit.folder / "config").exists()


def test_extending_vista_saves_only_the_users_own_and_takes_its_place(kit):
    marked = kit.run("init", "--extends", "vista", "--output", "-", "--json").json
    assert set(marked["fill_in"]) == {"workspace", "releases", "mpi.home"}
    assert "mvapich.cse.ohio-state.edu" in marked["fill_in"]["mpi.home"]
    assert "scheduler" not in yaml.safe_load(marked["manifest"])

    env = {"SCRATCH": "/scratch/me", "WORK": "/work2/me", "MPI_HOME": "/not/this"}
    kit.run("init", "--extends", "vista", "--mpi", "plus", "--account", "ABC", env=env)
    assert yaml.safe_load((kit.folder / "config/buildkit/sites/vista.yaml").read_text()) == {
        "schema": 1,
        "extends": "vista",
        "hosts": ["*.vista.tacc.utexas.edu"],
        "workspace": "/scratch/me/buildkit",
        "releases": "/work2/me/buildkit",
        "mpi": {"home": str(kit.folder / "plus")},
        "scheduler": {"account": "ABC"},
    }
    plan = kit.run("plan", "--json", wrapper=on_host("login1.vista.tacc.utexas.edu")).json
    assert plan["env"]["MPI_HOME"] == str(kit.folder / "plus")
    assert plan["env"]["TORCH_CUDA_ARCH_LIST"] == "9.0"


def test_the_default_site_is_the_variables_or_the_one_that_matches(kit):
    host = on_host("box7")
    assert "no manifest matches" in kit.run("plan", code=2, wrapper=host).stderr
    for name in ("one", "two"):
        kit.site({"extends": "local", "hosts": ["BOX?"]}, name)
    assert "one and two" in kit.run("plan", code=2, wrapper=host).stderr
    plan = kit.run("plan", "--json", wrapper=host, env={"BUILDKIT_SITE": "lumi"})
    assert plan.json["site"] == "lumi"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--extends", "vsta"], "`vista`"),
        (["--name", "../up"], "--name"),
        (["--mpi", "/nonexistent"], "bin/mpicc"),
    ],
)
def test_bad_flags_write_nothing(kit, arguments, words):
    assert words in kit.run("init", *arguments, code=2).stderr
    assert not (kit.folder / "config").exists()
