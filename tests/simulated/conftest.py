import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from buildkit.store.builds import Build
from buildkit.store.wheel_install import site_packages
from tests import components
from tests.driver import Kit

HERE = Path(__file__).parent


class SimulatedKit(Kit):
    """Its site `test` has a copy of a real CPU build, with the device added and recorded as a GPU.

    `env` in the constructor is the site's launch.env.
    """

    def __init__(self, folder, donor, device, env):
        super().__init__(folder)
        original, site = (donor.home / "test/current").resolve(), self.home / "test"
        self.prefix = site / "builds" / original.name
        shutil.copytree(original, self.prefix, symlinks=True)
        (site / "packages").symlink_to(donor.home / "test/packages")
        (site / "current").symlink_to(self.prefix)
        self.packages = site_packages(self.prefix)
        (self.packages / "simulated.pth").write_text(f"{device}\n")
        gpu = {"vendor": "cuda", "archs": ["9.0"], "per_node": 2}
        build = Build(self.prefix)
        manifest = build.record.lock.manifest | {"gpu": gpu}
        build.amend(lock=build.record.lock.model_copy(update={"manifest": manifest}))
        launch = {"env": {"LD_PRELOAD": str(device / "mpi_layer.so"), **env}}
        self.site({"extends": str(donor.sites / "test.yaml"), "gpu": gpu, "launch": launch})

    def start(self, *arguments, env=None, wrapper=()):
        wrapper = [*wrapper, sys.executable, HERE / "tool.py"]
        return super().start(*arguments, env=env, wrapper=wrapper)


@pytest.fixture(scope="session")
def device(real_build, shared):
    """A folder with the device's package, and the layer for Open MPI."""
    folder, python = shared / "simulated", real_build("openmpi").home / "test/current/bin/python"
    layer, compiler = folder / "mpi_layer.so", components.program("mpicc.openmpi")
    with FileLock(shared / "simulated.lock"):
        if not layer.exists():
            subprocess.run([python, "-B", HERE / "install.py", folder], check=True)
            command = [compiler, "-shared", "-fPIC", HERE / "mpi_layer.c", "-o", layer]
            subprocess.run(command, check=True)
    return folder


@pytest.fixture
def simulated(real_build, device, tmp_path):
    """simulated(backend, NAME=VALUE...) gives a SimulatedKit, for `buildkit` or `source`."""

    def make(backend="buildkit", **env):
        donor = real_build("source" if backend == "source" else "openmpi")
        return SimulatedKit(tmp_path / backend, donor, device, env)

    return make
