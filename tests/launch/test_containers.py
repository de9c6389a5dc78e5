"""Real Apptainer images. To stay small, they borrow the system's libraries through binds."""

import os
import subprocess
from pathlib import Path

import pytest

from buildkit.launch.containers import Container
from buildkit.launch.definition import copy_command, image_of_this_system
from buildkit.payload.node.container import rank_settings
from tests import components
from tests.launch.test_cluster import AWKWARD, BOTH, SRUN

pytestmark = pytest.mark.xdist_group("cluster")

#: Apptainer itself replaces bytes that are not UTF-8.
TEXTS = [word.replace("\udcff", "") for word in AWKWARD]


@pytest.fixture
def apptainer(kit):
    return {
        "PATH": f"{kit.env['PATH']}:{components.conda_prefix('apptainer')}/bin",
        "APPTAINER_NO_PRIVS": "1",  # Root in a container, as in CI, lacks some capabilities.
        "APPTAINER_BIND": "/usr,/etc/alternatives,/etc/openmpi",
    }


@pytest.fixture
def base(tmp_path):
    root = tmp_path / "base"
    for folder in ("usr", "etc/alternatives", "etc/openmpi", "tmp", "proc", "sys", "dev", "root"):
        (root / folder).mkdir(parents=True)
    for name in ("bin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("etc/passwd", "etc/group"):
        (root / name).touch()
    return root


def build_image(apptainer, *arguments):
    env = {"PATH": apptainer["PATH"]}
    done = subprocess.run(["apptainer", "build", *arguments], env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("prefix", ["APPTAINER", "SINGULARITY"])
def test_a_sites_settings_are_kept_under_either_name(prefix):
    environ = {f"{prefix}_BIND": "/opt", f"{prefix}ENV_PYTHONPATH": "/site"}
    settings = rank_settings("APPTAINER", [], environ | {"PALS_SPOOL_DIR": "/run/palsd/1"})
    assert settings == {f"{prefix}_BIND": "/opt,/run/palsd/1"}
    container = Container("apptainer", "a.sif", "none", python_path="")
    assert container.variables(environ, Path("/hook"))[f"{prefix}ENV_PYTHONPATH"] == "/hook:/site"


def test_a_user_can_copy_the_files_of_others_into_an_image(tmp_path):
    components.root()
    (tmp_path / "mpi").mkdir()
    (tmp_path / "mpi/libmpi.so").write_text("staff's")
    os.chown(tmp_path / "mpi/libmpi.so", 1234, 1234)
    script = f"root={tmp_path}/image; {copy_command(f'{tmp_path}/mpi')}"
    # The namespace that Apptainer makes for a user's build.
    subprocess.run(["unshare", "--map-root-user", "sh", "-ec", script], check=True)
    assert Path(f"{tmp_path}/image{tmp_path}/mpi/libmpi.so").read_text() == "staff's"


def test_rhel_10_gets_rockys_own_image(monkeypatch):
    fake_release = {"ID": "rhel", "VERSION_ID": "10.0"}
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: fake_release)
    assert image_of_this_system() == "rockylinux/rockylinux:10"


def test_four_ranks_run_the_build_in_an_image(built, cluster, apptainer, base, tmp_path):
    image = tmp_path / "an image.sif"
    (base / ".singularity.d/env").mkdir(parents=True)
    own = "export V0=image RANK=image OWN=image PYTHONPATH=/image\n"
    (base / ".singularity.d/env/91-own.sh").write_text(own)
    build_image(apptainer, image, base)
    site = built("openmpi")
    values = {f"V{number}": value for number, value in enumerate(TEXTS)}
    exports = [word for name, value in values.items() for word in ("-x", f"{name}={value}")]
    for flags, wrapper in (((), cluster.on()), (SRUN, cluster.job())):
        flags = (*flags, *BOTH, *exports, "--container", image)
        ranks = site.ranks(*flags, argv=TEXTS, env=apptainer, wrapper=wrapper)
        assert [report["host"] for report in ranks] == ["n1", "n1", "n2", "n2"]
        for rank, report in enumerate(ranks):
            expected = values | {"RANK": str(rank), "OWN": "image"}
            assert {name: report["env"].get(name) for name in expected} == expected
            assert report["env"]["PYTHONPATH"].endswith("/exit_hook:/image")
            assert report["argv"] == TEXTS

    bare = apptainer | {"APPTAINER_BIND": None}
    done = site.launch("--container", image, "--", "true", env=bare, wrapper=cluster.on(), code=3)
    assert "torch cannot be imported in" in done.stderr


def test_the_definition_makes_an_image_that_only_its_mpi_may_start(
    built, cluster, apptainer, base, tmp_path
):
    site, image = built("mpich"), tmp_path / "image"
    from_packages = site.run("container", "--site", "test").stdout
    assert "Bootstrap: docker\nFrom: debian:" in from_packages
    assert " libmpich12" in from_packages.partition("%post")[2]

    site.run("container", "--site", "test", "--base", base, "--output", tmp_path / "torch.def")
    build_image(apptainer, "--sandbox", image, tmp_path / "torch.def")
    (torch,) = image.glob(f"{site.prefix.relative_to('/')}/lib/*/site-packages/torch/__init__.py")
    torch.write_text(torch.read_text() + "import os; os.environ['TORCH'] = 'the image has it'\n")
    # A bind of /tmp, or of the site's own folder, would hide the image's copy of the build.
    apptainer |= {"APPTAINER_NO_MOUNT": "tmp"}
    other = type(site)(tmp_path / "work")
    other.env = site.env
    flags = ("--container", image, "--hosts", "n1,n2")
    ranks = other.ranks(*flags, env=apptainer, wrapper=cluster.on())
    assert [report["env"]["TORCH"] for report in ranks] == ["the image has it"] * 2

    # Such an image needs no build outside.
    empty = apptainer | {"BUILDKIT_HOME": str(tmp_path / "none")}
    assert len(other.ranks(*flags, env=empty, wrapper=cluster.on())) == 2

    done = built("openmpi").launch(
        *flags, "--", "true", env=apptainer, wrapper=cluster.on(), code=3
    )
    assert "has MPICH Version: 4" in done.stderr
    assert "cannot start" in done.stderr

    for name, status in (("openmpi", "fail"), ("mpich", "pass")):
        asked = ("doctor", "--site", "test", "--container", image, "--json")
        checks = built(name).run(*asked, env=apptainer, code=None).json["checks"]
        assert [c["status"] for c in checks if c["name"] == "container"] == [status], checks
