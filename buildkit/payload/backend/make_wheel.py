"""Compile the MPI backend against the installed torch, and pack it as a wheel.

    make_wheel.py SETTINGS.json            build the wheel
    make_wheel.py --hipify SETTINGS.json   translate a source's two files for ROCm, in place

The Python that the wheel is for runs this. docs/mpi-backend.md describes the settings.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent
#: In an editable install, the headers and libraries are not beside torch's Python files.
TORCH = Path(torch._C.__file__).parent
PACKAGE = "torch_mpi_backend"
SOURCE = Path("torch/csrc/distributed/c10d/ProcessGroupMPI.cpp")
HEADER = SOURCE.with_suffix(".hpp")
RUNTIME_LIBRARIES = {"cuda": "cudart", "rocm": "amdhip64"}


class BuildError(Exception):
    """A failure whose message is all that the user needs."""


@dataclass(frozen=True)
class Settings:
    build: Path
    output: Path
    cxx: list[str]
    compile_flags: list[str]
    link_flags: list[str]
    jobs: int
    gpu: str
    version: str
    backend: str
    source: Path | None = None
    mpi_flags: Sequence[str] = ()

    @classmethod
    def read(cls, path: Path) -> Settings:
        values = json.loads(path.read_text(encoding="utf-8"))
        values.setdefault("backend", "source" if values.get("source") else "buildkit")
        if values["backend"] not in ("source", "buildkit"):
            raise BuildError(f"backend is {values['backend']!r}: write source or buildkit")
        if values["backend"] == "buildkit":
            values["source"] = None
        for folder in ("source", "build", "output"):
            values[folder] = values.get(folder) and Path(values[folder]).resolve()
        return cls(**values)


@dataclass(frozen=True)
class Command:
    title: str
    argv: list[str]


def hipify(source: Path) -> None:
    """Translate as PyTorch's build_amd.py does. A second run changes nothing."""
    from torch.utils.hipify import hipify_python

    files = [str(source / name) for name in (SOURCE, HEADER)]
    hipify_python.hipify(
        project_directory=str(source),
        output_directory=str(source),
        includes=(),
        extra_files=files,
        hipify_extra_files_only=True,
        hip_clang_launch=True,
    )


def check_torch(settings: Settings) -> None:
    name = f"torch {torch.__version__}"
    if not torch.distributed.is_available():
        raise BuildError(f"{name} was built without torch.distributed")
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < (2, 6):
        raise BuildError(f"{name} is too old: the backend needs 2.6 or later")
    has_own = hasattr(torch._C._distributed_c10d, "ProcessGroupMPI")
    if settings.backend == "source" and not settings.source and not has_own:
        raise BuildError(f"{name} has no MPI backend of its own to guard: give a source")


def torch_compile_flags() -> list[str]:
    """What an extension must share with the installed torch."""
    # torch states its language standard nowhere but in the flags that it gives extensions.
    helper = (Path(torch.__file__).parent / "utils/cpp_extension.py").read_text(encoding="utf-8")
    standard = max(re.findall(r"-std=c\+\+(\d\d)", helper), default="17")
    flags = [
        f"-std=c++{standard}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
    ]
    # Before 2.9, pybind11 shares classes only between modules on which these agree.
    for name in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI"):
        value = getattr(torch._C, f"_PYBIND11_{name}", None)
        if value is not None:
            flags.append(f'-DPYBIND11_{name}="{value}"')
    python = sysconfig.get_paths()["include"]
    for folder in ("torch/include", "torch/include/torch/csrc/api/include", python):
        flags += ["-isystem", folder]
    return flags


def gpu_runtime_flags(gpu: str, text: str) -> tuple[list[str], list[str]]:
    """Compile and link flags for a source that calls the GPU runtime itself, as the fork's does."""
    include = re.search(r"^#\s*include\s*<((?:hip/hip|cuda)_runtime\w*\.h)>", text, re.MULTILINE)
    if include is None:
        return [], []
    needed = "rocm" if include[1].startswith("hip") else "cuda"
    if gpu != needed:
        advice = "hipify it first" if gpu == "rocm" else "build for that GPU, or use upstream's"
        raise BuildError(f"{SOURCE.name} includes {include[1]} but gpu is {gpu}: {advice}")
    defines = ["-D__HIP_PLATFORM_AMD__=1", "-DUSE_ROCM=1"] if gpu == "rocm" else []
    # Link the copy that torch has loaded, so that the process ends up with a single runtime.
    library = RUNTIME_LIBRARIES[gpu]
    mapped = Path("/proc/self/maps").read_text(encoding="utf-8", errors="replace")
    loaded = re.search(rf" (/.*/lib{library}[-.][^/\n]*)$", mapped, re.MULTILINE)
    return defines, [loaded[1] if loaded else f"-l{library}"]


def run_side_by_side(commands: list[Command], settings: Settings, done: int, total: int) -> None:
    def run(command: Command) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command.argv,
            cwd=settings.build,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )

    for command in commands:
        print(shlex.join(command.argv), flush=True)
    with ThreadPoolExecutor(max(1, settings.jobs)) as pool:
        titles = {pool.submit(run, command): command.title for command in commands}
        for number, future in enumerate(as_completed(titles), start=done + 1):
            result = future.result()
            print(f"[{number}/{total}] {titles[future]}\n{result.stdout}", end="", flush=True)
            if result.returncode != 0:
                pool.shutdown(cancel_futures=True)
                raise BuildError(f"{titles[future]} failed with status {result.returncode}")


def write_units(settings: Settings) -> None:
    """Fills the build folder. Commands use only paths within it, so ccache serves every build."""
    for folder in ("csrc", "src"):
        shutil.rmtree(settings.build / folder, ignore_errors=True)
    shutil.copytree(HERE / "csrc", settings.build / "csrc", copy_function=shutil.copyfile)
    (settings.build / "torch").unlink(missing_ok=True)
    (settings.build / "torch").symlink_to(TORCH)
    # One object for each folder, since torch's headers take ten seconds to read each time.
    for folder in ("tensors", "python", "job", "mpi"):
        files = sorted((HERE / "csrc" / folder).glob("*.cpp"))
        includes = "".join(f'#include "{folder}/{file.name}"\n' for file in files)
        (settings.build / f"{folder}.cpp").write_text(includes)
    if settings.source:
        # Copied apart from their tree, whose other headers would hide those of the installed torch.
        (settings.build / "src" / SOURCE.parent).mkdir(parents=True)
        for name in (SOURCE, HEADER):
            shutil.copyfile(settings.source / name, settings.build / "src" / name)
        (settings.build / "source.cpp").write_text(
            f'#include "src/{SOURCE}"\n#include "csrc/source.cpp"\n'
        )


def compile_extension(settings: Settings) -> Path:
    write_units(settings)
    # The MPIs' old C++ interface is unused, and would need a library of its own.
    with_mpi = ["-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX", *settings.mpi_flags]
    with_torch = ["-DUSE_DISTRIBUTED", *torch_compile_flags()]
    # The longest come first.
    units = {"tensors.cpp": with_torch, "python.cpp": [*with_torch, "-O0"]}
    gpu_libraries: list[str] = []
    if settings.source:
        text = "\n".join((settings.source / name).read_text("utf-8") for name in (SOURCE, HEADER))
        gpu_defines, gpu_libraries = gpu_runtime_flags(settings.gpu, text)
        units["source.cpp"] = ["-Isrc", "-DUSE_C10D_MPI", *with_torch, *with_mpi, *gpu_defines]
    abi = [flag for flag in with_torch if flag.startswith(("-std=", "-D_GLIBCXX"))]
    units |= {"job.cpp": abi, "csrc/streams.cpp": with_torch, "mpi.cpp": [*abi, *with_mpi]}

    common = ["-O1", "-fPIC", "-pthread", "-fvisibility=hidden", "-DNDEBUG", "-Icsrc", "-MD"]
    objects = {name: f"{Path(name).stem}.o" for name in units}
    compiles = [
        Command(
            f"Building CXX object {objects[name]}",
            [
                *settings.cxx,
                *common,
                *flags,
                *settings.compile_flags,
                "-c",
                name,
                "-o",
                objects[name],
            ],
        )
        for name, flags in units.items()
    ]
    extension = f"_C{sysconfig.get_config_var('EXT_SUFFIX')}"
    link = [
        *(*settings.cxx, "-shared", "-pthread", *objects.values(), "-o", extension),
        # Nothing calls Cray's GPU transport library directly, yet it must be loaded.
        "-Wl,--no-as-needed",
        *(str(TORCH / "lib" / name) for name in ("libtorch_cpu.so", "libc10.so")),
        *gpu_libraries,
        *settings.link_flags,
        "-ldl",
        # A source's ProcessGroupMPI must not bind to the one that a full build's torch has.
        "-Wl,-Bsymbolic-functions",
        # torch is always loaded first, wherever it lives. This path is for tools such as ldd.
        "-Wl,-rpath,$ORIGIN/../torch/lib",
    ]
    total = len(compiles) + 1
    run_side_by_side(compiles, settings, 0, total)
    run_side_by_side([Command(f"Linking {extension}", link)], settings, len(compiles), total)
    return settings.build / extension


def wheel_tag() -> str:
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
    return f"{python}-{python}{sys.abiflags}-{platform}"


def record_line(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def pack_wheel(extension: Path, settings: Settings) -> Path:
    # Run from its path: by name, Python might find an installed wheel's copy instead.
    built_for = runpy.run_path(str(HERE / PACKAGE / "identity.py"))["describe_torch"]()
    stem = f"{PACKAGE}-{settings.version.replace('-', '_')}"
    info = f"{stem}.dist-info"
    shipped = [HERE / f"{PACKAGE}.pth", *sorted((HERE / PACKAGE).glob("*.py"))]
    files = {str(path.relative_to(HERE)): path.read_bytes() for path in shipped}
    files[f"{PACKAGE}/{extension.name}"] = extension.read_bytes()
    built = {"torch": built_for, "backend": settings.backend}
    files[f"{PACKAGE}/built.json"] = json.dumps(built).encode()
    # No requirement on torch: pip would fetch another where it cannot see the user's own.
    files[f"{info}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: torch-mpi-backend\nVersion: {settings.version}\n"
        f"Summary: The MPI backend for {built_for}\n"
    ).encode()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: buildkit\nRoot-Is-Purelib: false\nTag: {wheel_tag()}\n"
    ).encode()
    record = "".join(record_line(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    settings.output.mkdir(parents=True, exist_ok=True)
    wheel = settings.output / f"{stem}-{wheel_tag()}.whl"
    partial = wheel.with_suffix(".partial")
    with zipfile.ZipFile(partial, "w") as archive:
        for name, content in files.items():
            # A bare ZipInfo has a fixed date, so equal inputs give an equal wheel.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return partial.replace(wheel)


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the torch-mpi-backend wheel.")
    parser.add_argument("--hipify", action="store_true", help="only translate the source for ROCm")
    parser.add_argument("settings", type=Path, help="a JSON file")
    arguments = parser.parse_args()
    try:
        settings = Settings.read(arguments.settings)
        if arguments.hipify:
            if settings.source:
                hipify(settings.source)
        else:
            check_torch(settings)
            print(f"Wrote {pack_wheel(compile_extension(settings), settings)}")
    except (BuildError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
