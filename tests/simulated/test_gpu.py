"""On a real GPU: the programs that test_device.py runs on the simulated one."""

import os
from pathlib import Path

import pytest

from tests import components
from tests.driver import Kit
from tests.simulated.programs import ALL, THROUGH_HOST, assert_passed, launch_checks

pytestmark = [pytest.mark.gpu, pytest.mark.xdist_group("gpu")]


@pytest.fixture(scope="session")
def gpu_build(shared):
    """The site `test` of the Kit in $BUILDKIT_TEST_GPU_KIT, or else a new build of `local`.

    The build need not be proved, since these tests help to find out why it is not.
    """
    given = os.environ.get("BUILDKIT_TEST_GPU_KIT")
    kit = Kit(Path(given or shared / "real-gpu"))
    if not given:
        kit.site({"extends": "local"})
        notes = kit.build("--until", "preflight").stdout
        components.require("for the CPU" not in notes, "a GPU, and an MPI that takes its buffers")
        kit.build("--until", "verify")
    record = max(kit.home.glob("test/builds/*/record.json"), key=os.path.getmtime, default=None)
    components.require(record, f"a GPU build in {kit.home}")
    probe = "import torch; print(torch.cuda.is_available())"
    has_gpu = kit.shell(f"python -c '{probe}'", build=record.parent.name) == "True"
    components.require(has_gpu, "a GPU")
    return kit, record.parent.name


@pytest.mark.parametrize("program", ALL)
def test_a_program_passes_on_a_gpu(gpu_build, program):
    """A launch for each, so that one failure does not hide the others."""
    kit, build = gpu_build
    assert_passed(launch_checks(kit, "cuda", [program], build=build))


def test_the_programs_pass_through_host_memory(gpu_build):
    kit, build = gpu_build
    assert_passed(launch_checks(kit, "cuda", ALL, build=build, env=THROUGH_HOST))
