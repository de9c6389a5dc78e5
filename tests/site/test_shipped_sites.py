import re
import subprocess

import pytest

from buildkit import shipped
from buildkit.plan.conflicts import named_toolkit
from buildkit.plan.plan import make_plan
from buildkit.site.manifest import load_manifest

CLUSTERS = ["vista", "frontier", "frontier-cray", "zaratan", "perlmutter", "polaris", "lumi"]
CURRENT_RELEASE = ["vista-hpc-ai", "frontier-hpc-ai", "polaris-hpc-ai"]


def plan(name, **environ):
    return make_plan(load_manifest(str(shipped.SITES / f"{name}.yaml"), environ), environ)


@pytest.mark.parametrize("name", [*CLUSTERS, *CURRENT_RELEASE, "debian", "local"])
def test_plan_works_on_a_laptop_fits_a_screen_and_writes_nothing(kit, name):
    home = kit.folder / "untouched"
    env = {"BUILDKIT_HOME": str(home)}
    lines = kit.run("plan", "--site", name, env=env).stdout.splitlines()
    assert len(lines) <= (55 if name == "frontier-hpc-ai" else 42)  # It has much more tuning.
    script = kit.run("plan", "--site", name, "--script", env=env).stdout
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert not home.exists()


@pytest.mark.parametrize("name", [*CLUSTERS, *CURRENT_RELEASE])
def test_cluster_sites_state_their_facts_and_suit_their_ref(name):
    text = (shipped.SITES / f"{name}.yaml").read_text()
    assert "Facts:" in text
    assert "has not been run on" in text
    site = plan(name).site
    refs, (_, toolkit) = (site.source.ref, *site.source.ref_fallbacks), named_toolkit(site)
    if name in CLUSTERS:
        assert refs == ("hidl-2.0", "HiDL-2.0-torch2.7.1")
        assert toolkit.major == {"cuda": 12, "rocm": 6}[site.gpu.vendor]
    else:
        assert refs == ("hpc_ai_v2.0",)
        assert toolkit.release >= {"cuda": (12, 6), "rocm": (7, 0)}[site.gpu.vendor]
        assert site.nccl is None


@pytest.mark.parametrize("name", [*CLUSTERS, *CURRENT_RELEASE])
def test_training_goes_to_a_production_queue(name):
    run = plan(name).jobs[-1].settings
    assert run.partition or run.qos
    assert not re.search("dev|debug|preempt", f"{run.partition} {run.qos}")


def test_vista_sets_what_the_published_script_means_to(kit):
    document = kit.run("plan", "--site", "vista", "--json").json
    on = "USE_CUDA_MPI USE_MPI USE_DISTRIBUTED USE_NCCL USE_SYSTEM_NCCL USE_CUDA"
    off = "USE_XNNPACK USE_CUFILE BUILD_TEST BUILD_MOBILE_BENCHMARK BUILD_MOBILE_TEST USE_ROCM"
    expected = {
        **dict.fromkeys([*on.split(), "_GLIBCXX_USE_CXX11_ABI"], "1"),
        **dict.fromkeys([*off.split(), "USE_XPU"], "0"),
        "TORCH_CUDA_ARCH_LIST": "9.0",
        "NCCL_LIB_DIR": "${TACC_NCCL_DIR}/lib",
        "MPI_HOME": "${MPI_HOME}",
    }
    assert expected.items() <= document["env"].items()
    assert document["source"] == {"git": "https://github.com/OSU-Nowlab/pytorch", "ref": "hidl-2.0"}
    assert "hipify" not in [step["name"] for step in document["steps"]]


def test_frontier_is_rocm_only_and_its_cray_twin_has_no_plus_tuning():
    frontier = plan("frontier", MPI_HOME="/mvp")
    expected = {"USE_ROCM": "1", "USE_CUDA": "0", "PYTORCH_ROCM_ARCH": "gfx90a", "MPI_HOME": "/mvp"}
    assert expected.items() <= frontier.env.items()
    assert "hipify" in frontier.steps
    assert frontier.site.mpi.flavor is None
    assert plan("frontier-cray").site.launch.env == {"MPICH_GPU_SUPPORT_ENABLED": "1"}
    assert plan("zaratan").env["TORCH_CUDA_ARCH_LIST"] == "8.0;9.0"


@pytest.mark.parametrize("name", ["vista", "frontier"])
def test_without_an_mpi_the_site_says_which_to_get(kit, name):
    refusal = kit.run("build", "--site", name, "--until", "preflight", code=3).stderr
    for words in ("MPI_HOME", "MVAPICH-Plus", "mvapich.cse.ohio-state.edu"):
        assert words in refusal
