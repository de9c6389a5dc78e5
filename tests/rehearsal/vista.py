"""A mock of TACC's Vista, made of real parts: Lmod, Slurm, CUDA 12.4, NCCL and MVAPICH.

The layout and the submit filter are FAKES, written from TACC's guide and users' job scripts. It
differs from Vista in being x86-64, and in having no GPU, no driver and no MVAPICH-Plus.
"""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import yaml

from tests import components
from tests.cluster import NODES, Cluster
from tests.driver import ROOT

ACCOUNT = "ABC123"
_TARGET = "targets/x86_64-linux"
#: The versions that are installed here, for those of Vista's modules that differ.
_VERSIONS = {"gcc": "13.3.0", "cuda": "12.4", "python3": "3.13.5"}
_QUEUES = {"gg": (32, "2-0"), "gh": (64, "2-0"), "gh-dev": (8, "2:00:00")}
_SUBMIT_FILTER = f"""
local function refuse(reason)
  slurm.log_user(reason)
  return slurm.ERROR
end
function slurm_job_submit(job, partitions, user)
  if job.tres_per_node or job.tres_per_task then return refuse("GPU options are not supported") end
  if job.min_mem_per_node then return refuse("--mem is not available") end
  if job.min_nodes == slurm.NO_VAL then return refuse("-N is required") end
  if job.time_limit == slurm.NO_VAL then return refuse("-t is required") end
  if (job.account or ""):upper() ~= "{ACCOUNT}" then return refuse("Unknown project") end
  return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, user) return slurm.SUCCESS end
"""
#: TACC's sbatch prints a banner on stdout, even with --parsable.
_SBATCH = """\
#!/bin/sh
echo '-----------------------------------------------------------------'
echo '          Welcome to the Vista Supercomputer'
echo '-----------------------------------------------------------------'
echo '--> Checking available allocation (ABC123)...OK'
exec /usr/bin/sbatch "$@"
"""


class TaccCluster(Cluster):
    def _write_settings(self):
        super()._write_settings()
        (self.folder / "job_submit.lua").write_text(_SUBMIT_FILTER)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        queues = [
            f"PartitionName={name} Nodes=ALL MaxNodes={nodes} MaxTime={time}\n"
            for name, (nodes, time) in _QUEUES.items()
        ]
        settings = self.folder / "slurm.conf"
        general = settings.read_text().partition("PartitionName")[0]
        filters = "JobSubmitPlugins=lua\nEnforcePartLimits=ALL\n"
        settings.write_text(general + filters + "".join(queues))


@contextlib.contextmanager
def running_vista():
    components.root()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rig-", dir="/tmp")))
        folder.chmod(0o755)
        cluster = TaccCluster(folder, stack)
        cluster._start()
        for node in NODES:  # A compute node cannot submit jobs.
            cluster.run(node, "mount", "--bind", "/bin/false", components.program("sbatch"))
        yield cluster


class Software:
    """What Vista's staff installed under /home1/apps, with its modules."""

    def __init__(self, folder):
        self.folder = folder
        sdk = folder / "nvidia/Linux_x86_64/24.7"
        self.cuda, self.math = sdk / "cuda/12.4", sdk / "math_libs/12.4"
        self.nccl = sdk / "comm_libs/12.4/nccl"
        self._install_sdk()
        for package, programs in {"gcc": ["gcc", "g++"], "python3": ["python3"]}.items():
            (folder / package / "bin").mkdir(parents=True)
            for name in programs:
                real = components.program(f"{name}-13" if package == "gcc" else name)
                (folder / package / "bin" / name).symlink_to(real)
            self.module(f"{package}/{_VERSIONS[package]}", PATH=folder / package / "bin")
        self.module("cuda/12.4", PATH=self.cuda / "bin", LD_LIBRARY_PATH=self.cuda / "lib64")
        # Whether Vista's module sets CPATH is not known, so this one does not.
        self.module("nvidia_math/12.4", LD_LIBRARY_PATH=self.math / "lib64")
        self.module("nccl/12.4", TACC_NCCL_DIR=self.nccl, LD_LIBRARY_PATH=self.nccl / "lib")
        (folder / "bin").mkdir()
        (folder / "bin/sbatch").write_text(_SBATCH)
        (folder / "bin/sbatch").chmod(0o755)

    def module(self, name, **variables):
        file = self.folder / "modulefiles" / f"{name}.lua"
        file.parent.mkdir(parents=True, exist_ok=True)
        lines = [
            f'{"prepend_path" if variable.endswith("PATH") else "setenv"}("{variable}", "{value}")'
            for variable, value in variables.items()
        ]
        with file.open("a") as out:
            print(*lines, sep="\n", file=out)

    def _install_sdk(self):
        def copy(prefix, name, home):
            source = components.conda_prefix(prefix) / name
            shutil.copytree(source, home / name, symlinks=True, copy_function=os.link)

        for name in ("bin", "nvvm", _TARGET):
            copy("cuda-toolkit", name, self.cuda)
        copy("cuda-math", _TARGET, self.math)
        for home in (self.cuda, self.math):
            (home / "include").symlink_to(f"{_TARGET}/include")
            (home / "lib64").symlink_to(f"{_TARGET}/lib")
        for name in ("include", "lib64"):
            (self.math.parent / name).symlink_to(f"12.4/{name}")
        copy("nccl", "include", self.nccl)
        (self.nccl / "lib").mkdir()
        for file in components.conda_prefix("nccl").glob("lib/libnccl.so*"):
            os.link(file, self.nccl / "lib" / file.name, follow_symlinks=False)
        # Debian 13's glibc declares sinpi and cospi too, which Vista's does not.
        header = self.cuda / "include/crt/math_functions.h"
        text = header.read_text()
        for call in ("sinpi(double x)", "sinpif(float x)", "cospi(double x)", "cospif(float x)"):
            text = text.replace(f" {call};", f" {call} noexcept (true);")
        header.unlink()  # It is a hard link to the conda package's file.
        header.write_text(text)

    def login_environment(self, user_folder):
        for name in ("scratch", "work"):
            (user_folder / name).mkdir()
        return {
            "PATH": f"{self.folder}/bin:/usr/bin:/bin",
            "MODULESHOME": str(components.lmod()),
            "MODULEPATH": str(self.folder / "modulefiles"),
            "SCRATCH": str(user_folder / "scratch"),
            "WORK": str(user_folder / "work"),
            "MPI_HOME": str(components.conda_prefix("mvapich-cuda")),
            "BUILDKIT_HOME": None,
        }


def manifest(pytorch):
    """The shipped `vista`, with the source, the modules' versions and what Debian's tree needs."""

    def shipped(name):
        return yaml.safe_load((ROOT / f"sites/{name}.yaml").read_text())

    def installed(module):
        name = module.partition("/")[0]
        return f"{name}/{_VERSIONS[name]}" if name in _VERSIONS else module

    debian = shipped("debian")
    for_clang = ("CCC_OVERRIDE_OPTIONS", "LDFLAGS")
    env = {name: value for name, value in debian["build"]["env"].items() if name not in for_clang}
    return {
        "extends": "vista",
        "source": {"git": pytorch.url, "ref": "main"},
        "modules": [installed(module) for module in shipped("vista")["modules"]],
        "patches": debian["patches"],
        "build": {"env": env | {"USE_TENSORPIPE": 0}},  # Debian's has no CUDA half.
        # Only MVAPICH-Plus has this algorithm, and preflight refuses it for any other MPI.
        "launch": {"env": {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": None}},
    }
