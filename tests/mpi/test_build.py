"""`mpi.build`. Apart from the slow test, its source is a FAKE Open MPI, and the GPU is a FAKE."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.checks.doctor import CHECKS
from buildkit.files import file_digest
from tests import components
from tests.doctor.conftest import script

OTHER_CHECKS = [check.name for check in CHECKS if check.name not in ("mpi", "gpu-aware")]


@pytest.fixture
def fake(tmp_path):
    """The `mpi` keys that name the fake source."""
    components.program("mpicc.openmpi")
    base = str(tmp_path / "fake-openmpi")
    archive = shutil.make_archive(base, "gztar", Path(__file__).parent, "fake_openmpi")
    return {"archive": archive, "sha256": file_digest(Path(archive))}


@pytest.fixture
def site(kit, manifest, fake):
    manifest["mpi"] = {"build": "openmpi", "configure": ["--without-ucx", "--without-ofi"], **fake}
    manifest["doctor"] = {"skip": OTHER_CHECKS}
    kit.site(manifest)
    return manifest


def prefixes(kit):
    return sorted(kit.home.glob("test/mpi/openmpi-*/"))


def test_it_is_carried_compiled_once_recorded_and_kept(kit, site, fake):
    kit.run("fetch", "--site", "test", "--to", "stick", "--arch", os.uname().machine)
    Path(fake["archive"]).unlink()
    shutil.rmtree(kit.home / "cache/downloads")
    built = kit.build("--offline", "--from", "stick")
    assert (built.step("mpi"), built.step("smoke")) == ("done", "done")
    (home,) = prefixes(kit)
    (record,) = kit.home.glob("test/builds/*/record.json")
    mpi = json.loads(record.read_text())["lock"]["toolchain"]["mpi"]
    assert (mpi["home"], mpi["built"]["source_sha256"]) == (str(home), fake["sha256"])
    assert "--without-ofi" in mpi["built"]["recipe"]["options"]
    assert kit.shell("command -v mpirun") == f"{home}/bin/mpirun"

    # A purged file is compiled again, in the place that the build knows.
    (home / "bin/mpirun").unlink()
    assert kit.build("--until", "mpi", "--offline").step("mpi") == "done"
    assert (home / "bin/mpirun").is_file()

    # Other options give another prefix, and leave the first to the builds that use it.
    kit.build("--until", "mpi", "--set", "mpi.configure=[--without-ucx, --without-ofi, -q]")
    kit.run("clean", "--site", "test", "--trees", "--caches")
    assert len(prefixes(kit)) == 2
    assert not (kit.home / "cache/downloads").exists()
    assert kit.build("--until", "mpi", "--offline").step("mpi") == "reused"


def test_local_says_that_it_will_compile_one_for_a_gpu_and_does(kit, fake):
    components.program("nvcc")
    script(kit.folder / "bin/nvidia-smi", "echo 9.0")
    kit.env["PATH"] = f"{kit.folder}/bin:{kit.env['PATH']}"
    mpi = fake | {"configure": "--without-ofi"}
    kit.site({"extends": "local", "mpi": mpi, "doctor": {"skip": OTHER_CHECKS}})
    assert "`build` compiles Open MPI" in kit.run("doctor", "--site", "test").text
    assert not prefixes(kit)
    said = kit.build("--until", "mpi").text
    assert said.index("does not take cuda buffers") < said.index("Compiling Open MPI")
    assert f"with cuda in {prefixes(kit)[0]}" in said

    # An MPI that the user names is never replaced.
    said = kit.build("--until", "mpi", "--set", "mpi.cc=mpicc.openmpi")
    assert "Building for the CPU" in said.text
    assert "--set mpi.build=openmpi --set mpi.cc= " in said.text
    assert said.step("mpi") is None


def test_an_mpi_whose_configure_dropped_the_gpu_is_not_used(kit, site):
    components.program("nvcc")
    site["mpi"]["configure"].append("--with-cuda-libdir=/nowhere")
    kit.site(site, gpu={"archs": "9.0"})
    for _ in range(2):
        assert "no CUDA support" in kit.build("--until", "mpi", code=5).stderr


def test_the_offer_of_doctor_can_be_pasted(kit, manifest):
    components.program("nvcc")
    manifest["doctor"] = {"skip": OTHER_CHECKS}
    kit.site(manifest, gpu={"archs": "9.0"})
    checks = kit.run("doctor", "--site", "test", "--json").json["checks"]
    (fix,) = (check["fix"] for check in checks if check["name"] == "gpu-aware")
    flags = shlex.split(fix.partition(" add ")[2].partition(" to `build`")[0])
    plan = kit.run("plan", "--site", "test", "--json", *flags).text
    assert "compile Open MPI 5.0.7 for CUDA" in plan


def test_an_archive_with_another_checksum_is_never_unpacked(kit, site, fake):
    said = kit.build("--set", f"mpi.sha256={'0' * 64}", code=4).stderr
    assert f"has checksum {fake['sha256']}" in said
    assert not list(kit.home.glob("test/trees/*")) + prefixes(kit)


def test_the_script_of_plan_compiles_it_too(kit, site):
    whole = kit.run("plan", "--site", "test", "--script").stdout
    start = whole.partition('cd "$(mktemp')[0] + '"$mpicc" --showme:version; command -v mpirun'
    said = subprocess.check_output(["bash", "-c", start], cwd=kit.folder, env=kit.env, text=True)
    assert "Open MPI" in said
    assert said.splitlines()[-1].startswith(f"{kit.folder}/openmpi.")


@pytest.mark.slow
def test_the_real_open_mpi_has_cuda_support_and_proves_the_backend_on_the_cpu(kit):
    components.program("nvcc")
    kit.site({"extends": "local"}, gpu={"vendor": "cuda", "archs": "9.0"}, mpi={"build": "openmpi"})
    kit.build("--until", "mpi")
    (home,) = prefixes(kit)
    info = subprocess.check_output([home / "bin/ompi_info", "--parsable", "--all"], text=True)
    assert "mpi_built_with_cuda_support:value:true" in info
    kit.site({"extends": "local"}, "cpu", gpu={"vendor": "none"}, mpi={"home": str(home)})
    proof = kit.run("build", "--site", "cpu", "--json").json["proof"]
    assert proof["command"][0] == f"{home}/bin/mpirun"
