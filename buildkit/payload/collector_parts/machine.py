"""Collecting facts about the host, its tools and the user's environment."""

import contextlib
import os
import platform
import re
import shutil
import socket
from pathlib import Path
from typing import Any, Dict, Mapping

from ..text import first_match, read_text
from .collection import Collection

#: The variables to collect. Any other is collected only if its value is a folder, because it
#: could hold a secret that no rule recognises.
_RELEVANT_VARIABLE = re.compile(
    r"""\w*PATH|LD_\w+|PYTHON\w+|VIRTUAL_ENV|LOADEDMODULES|LANG|LC_ALL|(?i:\w+_proxy)
    |CC|CXX|FC|\w*FLAGS|MAX_JOBS|BLAS|DEBUG|REL_WITH_DEB_INFO|WORLD_SIZE|(LOCAL_)?RANK
    |(USE|BUILD|CMAKE|(PY)?TORCH|CUDA|CUDNN|NVCC|NVSHMEM|ROCM|ROCR|HIP|HSA|MIOPEN|NCCL|RCCL|GLOO|MPI
    |MPICH|MPIR|MVP|MV2|OMPI|OPAL|PRTE|PMIX?|HYDRA|I_MPI|UCX|UCC|FI|PSM[23]|OMP|MKL|CRAY|PE|MASTER
    |SLURM|SBATCH|SRUN|PBS|PALS|CONDA|PIP|APPTAINER(ENV)?|SINGULARITY(ENV)?|BUILDKIT)_\w+""",
    re.X,
)
_USER_FOLDER_VARIABLE = re.compile(r"HOME|P?SCRATCH|(MEMBER)?WORK|PROJECT|TMPDIR")
_TOOLS = """cc c++ gcc g++ ld cmake ninja git nvcc hipcc mpicc mpicxx mpirun mpiexec apptainer
singularity python3"""
_START_UP_FILES = ".bashrc .bash_profile .bash_login .profile .zshrc .cshrc .tcshrc .modules"


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):  # Not glibc.
        return ""


def user_folders(environ: Mapping[str, str]) -> Dict[str, str]:
    return {name: value for name, value in environ.items() if _USER_FOLDER_VARIABLE.fullmatch(name)}


def add_machine(collection: Collection) -> None:
    environ, index = collection.environ, collection.index
    index["modules"] = list(filter(None, environ.get("LOADEDMODULES", "").split(":")))
    index["paths"].update(user_folders(environ))
    limits = re.findall(r"^Max (.*?)  +(\S+)", read_text("/proc/self/limits"), re.M)
    machine: Dict[str, Any] = {
        "host": socket.gethostname(),
        "architecture": platform.machine(),
        "system": first_match(r'^PRETTY_NAME="?([^"\n]*)', read_text("/etc/os-release")),
        "kernel": platform.release(),
        "libc": _libc(),
        "cpu": first_match(r"^(?:model name|CPU part)\s*:(.*)", read_text("/proc/cpuinfo")),
        "limits": dict(limits),
        "free": {},
        "container": environ.get("APPTAINER_CONTAINER") or environ.get("SINGULARITY_CONTAINER"),
    }
    index["machine"] = machine
    index["variables"] = {
        name: value
        for name, value in sorted(environ.items())
        if name[:1] != "_"  # Internal to the shell or the module system.
        and (_RELEVANT_VARIABLE.fullmatch(name) or (value[:1] == "/" and os.path.isdir(value)))  # noqa: PTH112
    }
    index["paths"]["cwd"] = str(Path.cwd())
    for folder in ["/tmp", "/dev/shm", *index["paths"].values()]:
        with contextlib.suppress(OSError):
            machine["free"][folder] = shutil.disk_usage(folder).free
    if machine["container"]:
        collection.add_file(Path("/.singularity.d/Singularity"), "image.def", "this image's recipe")
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    gpus = collection.report("gpu.txt", "GPUs and drivers", query, ["nvidia-smi"], ["rocminfo"])
    machine["gpus"] = gpus[0].splitlines() + re.findall(r"^ +Name: +(gfx\w+)", gpus[2], re.M)
    disks = [["df", option, *machine["free"]] for option in ("-h", "-i")]
    quotas = [["quota", "-s"], ["lfs", "quota", "-h", environ.get("SCRATCH", ".")]]
    about = "CPU, memory, free space and quota"
    collection.report("machine.txt", about, ["lscpu"], ["free", "-h"], *disks, *quotas)


def add_tools(collection: Collection) -> None:
    environ = collection.environ
    # Where Slurm is installed but not configured, its commands hang on a DNS lookup.
    settings = [*Path("/etc").glob("slurm*/slurm.conf"), *Path("/run").glob("slurm/conf")]
    has_slurm = settings or "SLURM_CONF" in environ or "SLURM_JOB_ID" in environ
    tools = collection.index["tools"] = {}
    for name in _TOOLS.split() + (["srun"] if has_slurm else []):
        path = collection.which(name)
        if path:
            result = collection.capture([path, "--version"])
            lines = (result.stdout + result.stderr).splitlines()[:5]
            wanted = [line for line in lines if re.search(r"\d\.\d|HYDRA", line)]
            version = " ".join(" ".join(wanted[: 1 + ("HYDRA" in "".join(lines))]).split())
            tools[name] = {"path": path, "file": os.path.realpath(path), "version": version}
    commands = [["mpicc", "-show"], ["ompi_info"], ["mpichversion"], ["ucx_info", "-v"]]
    commands += [["fi_info", "-l"]] + ([["srun", "--mpi=list"]] if has_slurm else [])
    collection.report("mpi.txt", "how the MPI on PATH was built", *commands)


def add_start_up_lines(collection: Collection) -> None:
    loads = re.compile(r"[^#]*(\b(module|ml|conda|mamba|spack|source|activate)\b|PATH\b|LD_)")
    lines = []
    for name in _START_UP_FILES.split():
        text = read_text(Path(collection.environ.get("HOME", "/nonexistent"), name))
        collection.redactor.learn(text)
        numbered = enumerate(text.splitlines(), 1)
        lines += [f"{name}:{n}: {line}\n" for n, line in numbered if loads.match(line)]
    if lines:
        about = "the lines of shell start-up files that load something"
        collection.add("start-up.txt", "".join(lines), about)
