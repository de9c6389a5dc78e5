"""`fetch --to` on a machine with nothing of the site's, then a build without a network."""

import json
import os
import shutil
import sys
import zipfile

import pytest

from tests import components
from tests.driver import Kit
from tests.projects import Repository, git, make_standin

NO_NETWORK = ["unshare", "--net", "sh", "-ec", 'ip link set lo up; exec "$@"', "sh"]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# As PyTorch 2.7.0 does, whatever the settings.
CLONING = """\
import os, subprocess
def checkout_nccl():
    if not os.path.exists("third_party/nccl"):
        subprocess.check_call(["git", "clone", "{url}", "third_party/nccl"])
if __name__ == "__main__":
    checkout_nccl()
"""


def fake_wheel(folder, name, tag="py3-none-any", requires=()):
    with zipfile.ZipFile(folder / f"{name}-1.0-{tag}.whl", "w") as wheel:
        needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}"
        wheel.writestr(f"{name}-1.0.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}-1.0.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")


def test_a_carried_folder_builds_where_there_is_no_network(tmp_path):
    components.root()
    project = make_standin(tmp_path / "remote")
    nccl = Repository(tmp_path / "remote/nccl", {"Makefile": "pinned"})
    git(nccl.path, "tag", "v2.26")
    clone = 'subprocess.run([sys.executable, "tools/build_pytorch_libs.py"], check=True)\n'
    project.edit("setup.py", "    forwarded = [", f"    {clone}    forwarded = [")
    project.commit(
        {
            "tools/build_pytorch_libs.py": CLONING.format(url=nccl.url),
            ".ci/docker/ci_commit_pins/nccl-cu12.txt": "v2.26\n",
        }
    )
    manifest = {
        "workspace": "${SCRATCH}/buildkit",
        "modules": ["site-mpi"],
        "python": sys._base_executable,
        "source": {"git": project.url, "ref": "main"},
        "mpi": {"cc": "${SITE_MPICC}"},
    }
    laptop, cluster = Kit(tmp_path / "laptop"), Kit(tmp_path / "cluster")
    for kit in (laptop, cluster):
        kit.site(manifest)
    arch = ("--arch", os.uname().machine)
    laptop.run("fetch", "--site", "test", "--to", "stick", *arch)
    folder = (laptop.folder / "stick").rename(cluster.folder / "from the café")
    shutil.rmtree(tmp_path / "remote")
    shutil.rmtree(laptop.folder)

    (tmp_path / "modules").mkdir()
    mpicc = components.mpi("openmpi")["cc"]
    (tmp_path / "modules/site-mpi").write_text(f"#%Module\nsetenv SITE_MPICC {mpicc}\n")
    cluster.env |= {"MODULESHOME": str(components.lmod()), "MODULEPATH": str(tmp_path / "modules")}

    def build(*arguments, code=0):
        return cluster.build(
            "--offline", "--from", folder, *arguments, code=code, wrapper=NO_NETWORK
        )

    pack = next(folder.glob("sources/*.pack"))
    whole = pack.read_bytes()
    pack.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert f"sources/{pack.name} differs" in build("--until", "fetch", code=4).stderr
    assert not (cluster.home / "cache/mirrors").exists()
    pack.write_bytes(whole)
    assert "needs other of" in build("--until", "fetch", "--ref", "other", code=4).stderr

    assert build("--json").json["proof"]
    assert (cluster.tree() / "third_party/nccl/Makefile").read_text() == "pinned"
    assert cluster.last_lock()["source"]["clones"][0]["ref"] == "v2.26"


@pytest.fixture
def index(kit, tmp_path):
    """FAKE wheels, in place of pip's index."""
    (index := tmp_path / "index").mkdir()
    for name in ("setuptools", "wheel", "pip", "for_arm", "for_new_python"):
        fake_wheel(index, name)
    markers = {"for_arm": "aarch64", "for_intel": "x86_64"}
    requires = [f'{name}; platform_machine == "{arch}"' for name, arch in markers.items()]
    requires += ['for_new_python; python_version >= "3.14"']
    for platform in ("manylinux2014_x86_64", "manylinux_2_26_aarch64", "manylinux_2_39_aarch64"):
        fake_wheel(index, "six", f"cp314-cp314-{platform}", requires)
    kit.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)}


def test_wheels_are_for_the_other_machine(kit, manifest, project, index):
    # The fake setuptools cannot run, so the source lists its requirements itself.
    project.edit(
        "pyproject.toml", "[build-system]", '[project]\ndependencies = ["six"]\n[build-system]'
    )
    kit.site(manifest, modules=["python3/3.14.2"])
    folder = kit.folder / "stick"
    fetch = ("fetch", "--site", "test", "--to", folder, "--arch", "arm64")
    assert kit.run(*fetch, "--json").json["targets"] == [{"arch": "aarch64", "python": "3.14"}]
    assert {path.name.removesuffix("-1.0-py3-none-any.whl") for path in folder.glob("*/*.whl")} == {
        *("setuptools", "wheel", "pip", "for_arm", "for_new_python"),
        "six-1.0-cp314-cp314-manylinux_2_26_aarch64.whl",
    }
    written = (folder / "fetched.json").read_text()
    assert "no wheel of six" in kit.run(*fetch, "--glibc", "2.17", code=4).stderr
    assert (folder / "fetched.json").read_text() == written

    kit.site(manifest)
    refused = kit.build("--from", folder, "--until", "fetch", code=4)
    assert f"--python {PYTHON}" in refused.stderr
    kit.site(manifest, extras={"mpi4py": {"version": "4.1.0"}})
    refused = kit.build("--from", folder, "--until", "fetch", code=4)
    assert "holds nothing, and this build needs version 4.1.0" in refused.stderr
    (folder / "fetched.json").write_text(json.dumps(json.loads(written) | {"version": 2}))
    assert "Upgrade" in kit.build("--from", folder, "--until", "fetch", code=2).stderr


def test_a_folder_with_other_files_is_left_alone(kit, manifest):
    assert "other files" in kit.run("fetch", "--site", "test", "--to", kit.sites, code=2).stderr
    assert [path.name for path in kit.sites.iterdir()] == ["test.yaml"]
