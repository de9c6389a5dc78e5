"""The shipped recipes, with the real packages and real PyTorch."""

import sys
from types import SimpleNamespace

import pytest

from buildkit.compile.context import BuildContext
from buildkit.extras.fetch import ExtraPinner
from buildkit.extras.install import install_extras
from buildkit.extras.proof import check_extras
from buildkit.extras.recipes import TargetTorch
from buildkit.lock.lockfile import LockFile
from buildkit.pipeline.events import Reporter
from buildkit.site.extras import Extra
from buildkit.site.layout import Layout
from buildkit.source.access import Access
from buildkit.store.builds import Build
from tests import components
from tests.driver import Kit


def beside(donor, folder, extras):
    """The donor's site with extras, sharing its compiled backend."""
    kit = Kit(folder)
    kit.home.mkdir()
    (kit.home / "cache").symlink_to(donor.home / "cache")
    kit.site({"extends": str(donor.sites / "test.yaml"), "extras": extras})
    return kit


@pytest.mark.xdist_group("real-torch")
def test_mpi4py_shares_torchs_mpi(real_build):
    """On an MPI that is not the machine's default, and whose wrapper's own compiler is absent."""
    kit = real_build("mvapich")
    assert "mpi4py used" in min(kit.home.glob("test/runs/*-proof-*/result.json")).read_text()
    asked = "import mpi4py; mpi4py.rc.initialize = False; from mpi4py import MPI"
    assert "MVAPICH" in kit.shell(f"python -c '{asked}; print(MPI.Get_library_version())'")


@pytest.mark.slow
@pytest.mark.xdist_group("real-torch")
def test_a_prebuilt_triton_compiles_a_kernel(real_build, tmp_path):
    kit = beside(real_build("mpich"), tmp_path, {"triton": {"version": "3.8.0", "prebuilt": True}})
    assert "triton used" in kit.build().stdout


@pytest.mark.slow
def test_horovod_on_a_torch_that_it_supports(kit, manifest):
    """Neither strategy builds so old a PyTorch, so this calls the extras' steps on conda's.

    micromamba create -p /var/tmp/buildkit-tests/pytorch-2.0 -c conda-forge \\
        'pytorch=2.0.0=cpu_generic*' python=3.11 'numpy<2'
    """
    prefix = components.conda_prefix("pytorch-2.0")
    kit.site(manifest, python=str(prefix / "bin/python"))
    kit.run("fetch", "--site=test")
    paths = [str(path) for path in prefix.glob("lib/python3.??/site-packages")]
    changes = {
        "foreign_torch": {"version": "2.0.0", "paths": paths, "digest": "conda"},
        "run_packages": {"request": "", "packages": []},
    }
    lock = LockFile.model_validate(kit.last_lock() | changes)
    layout, log = Layout("test", kit.home, kit.home, None), kit.folder / "horovod.log"
    build = Build(layout.builds / "horovod")
    wheelhouse = BuildContext(lock, layout, build, kit.env).wheelhouse(log)
    pins = ExtraPinner(
        TargetTorch.of(lock, None),
        sys.executable,
        Access(layout.cache, wheelhouse.runner),
        lambda requirements, options: wheelhouse.resolve(requirements, options=options),
        reporter=Reporter(),
    ).pin({"horovod": Extra(env={"HOROVOD_DEBUG": "1"})})
    ctx = BuildContext(lock.model_copy(update={"extras": pins}), layout, build, kit.env)
    ctx.prefix_venv(log)
    (installed,) = install_extras(ctx, None, log, Reporter())
    assert installed.summary == "horovod 0.28.1 compiled"

    recorded = SimpleNamespace(python=build.python, record=ctx)
    launcher = [components.program("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe"]
    proof = SimpleNamespace(command=[*launcher, "-np", "2", str(build.python)], device="cpu")
    runner = ctx.runner(log).with_cwd(kit.folder)
    assert check_extras(recorded, proof, runner, 600) == "; horovod used"
