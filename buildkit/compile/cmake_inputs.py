"""The files that we write for CMake. Their paths never change, so neither do the commands."""

from __future__ import annotations

import shlex
from pathlib import Path

from buildkit.compile.context import BuildContext
from buildkit.files import list_files, remove, replacing
from buildkit.mpi.headers import mpi_headers
from buildkit.toolchain.cmake_pins import cache_entries, mpi_pins

#: FindMPI links a program, and a GPU-aware MPI needs a driver that a compile node may lack.
_WITHOUT_A_DRIVER = "set(CMAKE_EXE_LINKER_FLAGS_INIT -Wl,--allow-shlib-undefined)\n"


def toolchain_file(ctx: BuildContext) -> Path:
    return ctx.tree.home / "mpi.cmake"


def write_cmake_inputs(ctx: BuildContext) -> Path:
    """Rewrites only the files that changed. Returns the folder that CMake takes mpi.h from."""
    mpi = ctx.lock.toolchain.mpi
    copy = _copy_mpi_headers(ctx)
    pins = mpi_pins(mpi, copy) + _gpu_compiler_pins(ctx) + _nnpack_pins(ctx)
    pins += _WITHOUT_A_DRIVER if ctx.lock.toolchain.toolkit else ""
    _write(toolchain_file(ctx), pins.encode())
    return copy or Path(mpi.header).parent


def _copy_mpi_headers(ctx: BuildContext) -> Path | None:
    """Copies the MPI's headers to a fixed path, so that another MPI changes few commands.

    CMake puts the MPI's include folder on nearly every command, though only three files need it.
    """
    if not (headers := mpi_headers(ctx.lock.toolchain.mpi)):
        return None
    folder = ctx.tree.home.resolve() / "mpi-include"
    for name in set(list_files(folder)) - headers.keys():
        remove(folder / name)
    for name, file in headers.items():
        _write(folder / name, file.read_bytes())
    return folder


def _gpu_compiler_pins(ctx: BuildContext) -> str:
    """Where CMake ignores compiler launchers, a script that calls ccache replaces the compiler."""
    toolkit = ctx.lock.toolchain.toolkit
    if not (toolkit and toolkit.gpu.cmake_compiler_override and ctx.ccache):
        return ""
    script = ctx.tree.home.resolve() / toolkit.gpu.compiler
    command = shlex.join([ctx.ccache, toolkit.compiler.path])
    _write(script, f'#!/bin/sh\nexec {command} "$@"\n'.encode())
    script.chmod(script.stat().st_mode | 0o100)
    entry, code = toolkit.gpu.cmake_compiler_override
    return cache_entries({entry: str(script)}) + code


def _nnpack_pins(ctx: BuildContext) -> str:
    """Stops NNPACK from downloading the Python package `six`, which is already installed."""
    folder = ctx.tree.source / "third_party/python-peachpy"
    return cache_entries({"PYTHON_SIX_SOURCE_DIR": str(folder)} if folder.is_dir() else {})


def _write(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as part:
            part.write_bytes(content)
