"""Bundles of a build that failed in a Slurm job, and of a launch in an Apptainer image."""

import json
import subprocess

import pytest

from buildkit import shipped
from tests.jobs.conftest import login  # noqa: F401
from tests.launch.test_containers import apptainer, base, build_image  # noqa: F401
from tests.support.archives import leaks, members

pytestmark = pytest.mark.xdist_group("cluster")


def test_a_compile_that_failed_in_a_job(login):  # noqa: F811
    login.site(build={"env": {"A_TOKEN": "made-up-20b6f4"}})
    login.project.edit("csrc/tensor.c", "#include", "#include <absent.h>\n#include")
    login.run("build", code=5)
    made = login.run("bundle", "--json").json
    assert made["findings"][0]["cause"] == "header-not-found"
    files = members(made["path"])
    assert {"lock.json", "job.txt", "steps/compile.log", "CMakeCache.txt"} <= set(files)
    assert any(name.startswith("jobs/") and name.endswith(".sh") for name in files)
    assert not leaks(made["path"], ["made-up-20b6f4"])


def test_an_image_from_outside_and_from_inside(apptainer, base, tmp_path):  # noqa: F811
    build_image(apptainer, "--sandbox", tmp_path / "sandbox", base)
    (tmp_path / "image.def").write_text(f"Bootstrap: localimage\nFrom: {tmp_path}/sandbox\n")
    build_image(apptainer, tmp_path / "torch.sif", tmp_path / "image.def")
    (tmp_path / "job.sh").write_text("mpirun apptainer exec torch.sif python train.py\n")
    collector = ["/usr/bin/python3", shipped.PAYLOAD / "collector.py", "--seconds", "300"]
    inside = ["apptainer", "exec", "-B", f"{shipped.PAYLOAD},{tmp_path}", "torch.sif"]
    for command in (
        [*collector, "--script", "job.sh", "--output", "outside.tgz"],
        [*inside, *collector, "--output", "inside.tgz"],
    ):
        subprocess.run(command, cwd=tmp_path, env=apptainer, check=True)
    image = members(tmp_path / "outside.tgz")["image.txt"]
    assert b"localimage" in image and b"mpirun (Open MPI)" in image
    files = members(tmp_path / "inside.tgz")
    assert json.loads(files["bundle.json"])["machine"]["container"].endswith("torch.sif")
    assert b"localimage" in files["image.def"]
