"""Open MPI's configure options, on sites whose libraries are FAKES: a header and an empty file."""

import pytest

from buildkit.errors import InputError
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import Environment
from buildkit.machine.tools import Compiler
from buildkit.mpi.recipe import SiteOptions
from buildkit.site.manifest import load_manifest
from tests.doctor.conftest import script

UCX = ["ucx/include/ucp/api/ucp_version.h", "ucx/lib/libucp.so"]
OFI = ["ofi/include/rdma/fabric.h", "ofi/lib64/libfabric.so"]
PMIX = ["pmix/include/pmix_version.h", "pmix/lib/libpmix.so"]
BESIDE_PMIX = ["base/include/hwloc.h", "base/include/event2/thread.h"]
BESIDE_PMIX += ["base/lib/libhwloc.so", "base/lib/libevent_core.so"]


@pytest.fixture
def choose(tmp_path):
    def chosen(files, vendor=None, given=(), text=""):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        script(tmp_path / "slurm/bin/srun", "")
        modules = {"PATH": ":".join(f"{prefix}/bin" for prefix in tmp_path.iterdir())}
        compiler = Compiler(path="", version="", digest="")
        toolkit = vendor and Toolkit(vendor=vendor, home="/gpu", version="1.0", compiler=compiler)
        return SiteOptions(given, toolkit, Environment({}, modules))

    return chosen


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_the_modules_networks_are_asked_for_and_then_expected(choose, tmp_path, vendor):
    chosen = choose([*UCX, f"ucx/lib/ucx/libuct_{vendor}.so.0", *OFI], vendor)
    assert {
        *(f"--with-{vendor}=/gpu", f"--with-ucx={tmp_path}/ucx", "--with-slurm"),
        f"--with-ofi-libdir={tmp_path}/ofi/lib64",
    } <= set(chosen.options)
    assert chosen.components == [f"accelerator:{vendor}", "pml:ucx", "mtl:ofi"]


def test_a_ucx_that_would_crash_on_gpu_buffers_is_left_out(choose):
    assert "pml:ucx" in choose(UCX).components
    chosen = choose([*UCX, "ucx/lib/ucx/libuct_rocm.so"], "cuda")
    assert "--without-ucx" in chosen.options
    assert "has no CUDA support" in chosen.notes[0]


def test_the_manifests_own_options_replace_detection(choose):
    chosen = choose([*UCX, *OFI], given=["--without-ucx", "--with-libfabric=/mine"])
    assert [option for option in chosen.options if "ucx" in option or "ofi" in option] == [
        "--without-ucx"
    ]
    assert not chosen.components


@pytest.mark.parametrize(("release", "is_used"), [(2, False), (4, True)])
def test_slurms_pmix_is_used_with_its_libraries_if_it_is_new_enough(choose, release, is_used):
    numbers = {"MAJOR": 4, "MINOR": 2, "RELEASE": release}
    text = "".join(f"#define PMIX_VERSION_{part} {n}L\n" for part, n in numbers.items())
    options = choose([*PMIX, *BESIDE_PMIX], text=text).options
    for name in ("pmix", "hwloc", "libevent"):
        assert (f"--with-{name}=internal" not in options) == is_used


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["mpi.build=openmpi", "mpi.home=/opt/mpi"], "either build or home"),
        (["mpi.build=openmpi", "mpi.flavor=cray"], "either build or flavor"),
        (["mpi.archive=/openmpi.tar.gz"], "archive and sha256 need each other"),
        (["mpi.build=", "mpi.configure=--with-sge"], "need `build: openmpi`"),
        (["mpi.configure=--prefix=/usr"], "remove --prefix"),
    ],
)
def test_keys_that_contradict_each_other_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        load_manifest("local", {}, settings)
