"""The minimums that a tree states. The samples have the forms of PyTorch 2.6's and 2.14's files."""

import pytest

from buildkit.source.minimums import read_minimum
from buildkit.source.project import Project
from tests import components

NCCL_HEADER = "torch/csrc/distributed/c10d/NCCLUtils.hpp"
OLD_NCCL = 'static_assert(\n    (NCCL_MAJOR == 2 && NCCL_MINOR >= 7) || (NCCL_MAJOR > 2),\n "old");'
NEW_NCCL = '\nstatic_assert(\n    NCCL_VERSION_CODE >= NCCL_VERSION(2, 23, 0),\n    "old");\n'


def refusing(condition, inside=None):
    check = f'if({condition})\n  message(\n    FATAL_ERROR\n    "Too old.")\nendif()\n'
    return f"if({inside})\n{check}endif()\n" if inside else check


GCC = "CMAKE_COMPILER_IS_GNUCXX AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS"
CLANG = 'CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS'
COMPILERS = refusing(f"{GCC} 11.3") + refusing(f"{CLANG} 16")
CUDA = "cmake/public/cuda.cmake"


@pytest.mark.parametrize(
    ("tool", "file", "text", "expected"),
    [
        ("GCC", "CMakeLists.txt", COMPILERS, ("11.3", 1)),
        ("Clang", "CMakeLists.txt", COMPILERS, ("16", 6)),
        (
            "CMake",
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.27 FATAL_ERROR)",
            ("3.27", 1),
        ),
        ("CUDA", CUDA, refusing("CUDA_VERSION VERSION_LESS 12.6"), ("12.6", 1)),
        ("CUDA", CUDA, refusing("CUDA_VERSION VERSION_LESS 13", inside="USE_CUFILE"), None),
        ("CUDA", CUDA, refusing("CUDA_VERSION VERSION_LESS 13").replace("FATAL_", "NO_"), None),
        ("CUDA", CUDA, refusing("CUDA_VERSION VERSION_LESS 13)\nelse("), None),
        (
            "ROCm",
            "cmake/public/LoadHIP.cmake",
            refusing('${ROCM_VERSION_DEV} VERSION_LESS "6.4"', inside="HIP_FOUND"),
            ("6.4", 2),
        ),
        ("NCCL", NCCL_HEADER, OLD_NCCL, ("2.7", 1)),
        ("NCCL", NCCL_HEADER, NEW_NCCL, ("2.23", 2)),
        ("Python", "setup.py", "python_min_version = (3, 9, 0)", ("3.9", 1)),
        ("Python", "pyproject.toml", '[project]\nrequires-python = ">=3.10"', ("3.10", 2)),
    ],
)
def test_a_minimum_is_read_with_its_place(tool, file, text, expected):
    found = read_minimum(Project({file: text}.get), tool)
    assert (found and (str(found.version), found.line)) == expected


def test_old_tools_are_refused_before_any_package_is_fetched(kit, manifest, project):
    components.lmod()
    for version in ("1.0", "98.1", "99.2"):
        (kit.sites / "modules/gcc").mkdir(parents=True, exist_ok=True)
        (kit.sites / f"modules/gcc/{version}").write_text("#%Module\n")
    project.edit(
        "CMakeLists.txt", "\nset(CMAKE_INSTALL", f"\n{refusing(f'{GCC} 99')}set(CMAKE_INSTALL"
    )
    project.edit("setup.py", "\nroot =", "\npython_min_version = (3, 99, 0)\nroot =")
    kit.site(manifest, modules=["use modules", "gcc/1.0"])
    result = kit.build("--until", "fetch", code=3)
    said = " ".join(result.text.split())
    assert "needs GCC 99 or later (CMakeLists.txt:3)" in said and "load gcc/99.2." in said
    assert "needs Python 3.99 or later (setup.py:7)" in said
    assert "pip" not in max(kit.home.glob("test/runs/*/fetch.log")).read_text()
