"""The backend's C++ under clang-tidy, ThreadSanitizer and a cross-compiler."""

import json
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests import components
from tests.backend.ranks import PROGRAMS, mpirun, run_activated
from tests.driver import ROOT

BACKEND = ROOT / "buildkit/payload/backend"
SOURCES = BACKEND / "csrc"
pytestmark = pytest.mark.xdist_group("real-torch")


def wrapper_flags(kind):
    asked = [components.program("mpicc.openmpi"), f"--showme:{kind}"]
    return subprocess.run(asked, check=True, capture_output=True, text=True).stdout.split()


def one_unit(folder, torch):
    """The compiler's arguments for all sources at once, so that torch's headers are read once."""
    files = sorted(file for file in SOURCES.rglob("*.cpp") if file.name != "source.cpp")
    unit = folder / "backend.cpp"
    unit.write_text("".join(f'#include "{file}"\n' for file in files))
    headers = [torch / "include", torch / "include/torch/csrc/api/include"]
    headers += [sysconfig.get_path("include"), *wrapper_flags("incdirs")]
    flags = ["-std=c++20", "-Wall", "-Wextra", "-DUSE_DISTRIBUTED", "-DOMPI_SKIP_MPICXX"]
    return unit, [*flags, f"-I{SOURCES}", *(f"-isystem{folder}" for folder in headers)]


def test_clang_tidy_finds_nothing(real_build, tmp_path):
    (torch,) = real_build("openmpi").home.glob("test/current/lib/*/site-packages/torch")
    unit, flags = one_unit(tmp_path, torch)
    tidy = [Path(sys.executable).with_name("clang-tidy"), f"--config-file={SOURCES}/.clang-tidy"]
    done = subprocess.run([*tidy, unit, "--", *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
