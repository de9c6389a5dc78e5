"""A site's own extra, on the stand-in: compiled once, with the right MPI, and really checked."""

import json
import zipfile

from tests import components
from tests.projects import Repository

#: Makes its own wheel, and needs `torch-helper`, which needs torch.
BACKEND = """\
import os, subprocess, zipfile
import torch

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open(os.environ["COMPILES"], "a") as file:
        print("compiled", file=file)
    compiler = os.environ["MPICC"]
    subprocess.run([compiler, "-shared", "-fPIC", "sum.c", "-o", "libsum.so"], check=True)
    with zipfile.ZipFile(f"{folder}/summer-1.0-py3-none-any.whl", "w") as wheel:
        wheel.write("libsum.so")
        wheel.write("summer.py")
        for name, text in FILES.items():
            wheel.writestr(f"summer-1.0.dist-info/{name}", text)
    return "summer-1.0-py3-none-any.whl"
"""
PYPROJECT = """\
build-system = {requires = ["torch"], build-backend = "backend", backend-path = ["."]}
project = {name = "summer", version = "1.0", dependencies = ["torch-helper"]}
"""
SUM = """\
#include <mpi.h>
int sum(int n) {
  MPI_Allreduce(MPI_IN_PLACE, &n, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  return n;
}
"""
MODULE = "import ctypes\nsum = ctypes.CDLL(__file__.replace('summer.py', 'libsum.so')).sum\n"
PATCH = """\
--- a/python/sum.c
+++ b/python/sum.c
@@ -2,3 +2,3 @@
 int sum(int n) {
-  MPI_Allreduce(MPI_IN_PLACE, &n, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
+  MPI_Allreduce(MPI_IN_PLACE, &n, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
   return n;
"""
CHECK = """\
import summer, torch_helper, torch.distributed as dist
dist.init_process_group("mpi")
total = summer.sum(21)
dist.destroy_process_group()
assert total == {}, f"the sum is {{total}}"
"""


def wheel_files(name, needs, *files):
    return {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\nRequires-Dist: {needs}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "".join(f"{file},,\n" for file in files),
    }


def test_an_extra_is_compiled_once_and_proved_with_the_builds_mpi(kit, manifest, tmp_path):
    files = wheel_files("summer", "torch-helper", "libsum.so", "summer.py")
    texts = {"backend.py": f"{BACKEND}FILES = {files}", "pyproject.toml": PYPROJECT}
    texts |= {"sum.c": SUM, "summer.py": MODULE}
    source = Repository(tmp_path / "summer", {f"python/{name}": t for name, t in texts.items()})
    (tmp_path / "wheels").mkdir()
    with zipfile.ZipFile(tmp_path / "wheels/torch_helper-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("torch_helper.py", "")
        for name, text in wheel_files("torch-helper", "torch>=2", "torch_helper.py").items():
            wheel.writestr(f"torch_helper-1.0.dist-info/{name}", text)
    kit.env["PIP_FIND_LINKS"] = str(tmp_path / "wheels")
    compiles = tmp_path / "compiles"
    summer = {"source": {"git": source.url}, "folder": "python", "patches": ["sum.patch"]}
    summer |= {"check": "check.py", "env": {"COMPILES": str(compiles)}}
    kit.site(manifest, extras={"summer": summer})
    (kit.sites / "check.py").write_text(CHECK.format(41))

    (kit.sites / "sum.patch").write_text(PATCH.replace("int n", "long n"))
    said = kit.run("fetch", "--site=test", code=4).stderr
    assert "extras.summer: sites/sum.patch does not apply" in said

    (kit.sites / "sum.patch").write_text(PATCH)
    wrong = kit.build(code=6)
    assert "extras.summer: Its check exited" in wrong.stderr
    assert "the sum is 42" in wrong.stderr
    assert [build["state"] for build in kit.status()["builds"]] == ["failed"]
    (pin,) = kit.last_lock()["extras"]
    assert [package["name"] for package in pin["run_packages"]["packages"]] == ["torch-helper"]

    (kit.sites / "check.py").write_text(CHECK.format(42))
    source.path.rename(tmp_path / "gone")
    mended = kit.build("--offline")
    assert mended.step("compile") == "reused"
    assert "summer 1.0 reused" in mended.stdout
    assert "summer used" in mended.stdout
    assert compiles.read_text() == "compiled\n"
    current = kit.status()["current"]

    other = f"extras.summer.env.MPICC={components.program('mpicc.mpich')}"
    refused = kit.build("--offline", "--promote", "--set", other, code=6)
    assert "extras.summer: It loads /usr/lib/" in refused.stderr
    assert "libmpich.so" in refused.stderr
    assert kit.status()["current"] == current
    records = [json.loads(path.read_text()) for path in kit.home.glob("test/builds/*/record.json")]
    assert [len({r[key] for r in records}) for key in ("compile_key", "build_key")] == [1, 3]
