"""The oldest versions that a PyTorch tree accepts, read from the checks in its own files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.version import Version

from buildkit.source.project import Project

_NUMBER = r"\d+(?:\.\d+)*"
_NCCL_HEADER = "torch/csrc/distributed/c10d/NCCLUtils.hpp"
_COMPILER = "CMAKE_CXX_COMPILER_VERSION"
#: For each tool: the CMake files that check it, the variable that holds its version, and the
#: other conditions that are true in every build that uses the tool.
_CMAKE_CHECKS = {
    "CUDA": (["cmake/public/cuda.cmake"], "CUDA_VERSION", {"USE_CUDA"}),
    "ROCm": (
        ["cmake/public/LoadHIP.cmake", "cmake/Dependencies.cmake"],
        "ROCM_VERSION_DEV",
        {"USE_ROCM", "HIP_FOUND", "PYTORCH_FOUND_HIP", "UNIX"},
    ),
    "GCC": (
        ["CMakeLists.txt"],
        _COMPILER,
        {"CMAKE_COMPILER_IS_GNUCXX", "CMAKE_CXX_COMPILER_ID STREQUAL GNU"},
    ),
    "Clang": (["CMakeLists.txt"], _COMPILER, {"CMAKE_CXX_COMPILER_ID STREQUAL Clang"}),
}
#: For each tool: files, each with a pattern whose groups are the parts of the version.
_STATED = {
    "CMake": [("CMakeLists.txt", rf"^cmake_minimum_required\(\s*VERSION\s+({_NUMBER})")],
    "Python": [
        ("pyproject.toml", rf"^requires-python\s*=\s*[\"']>=\s*({_NUMBER})"),
        ("setup.py", r"^python_min_version\s*=\s*\((\d+), (\d+), (\d+)\)"),
    ],
    "NCCL": [
        (
            _NCCL_HEADER,
            r"^static_assert\(\s*NCCL_VERSION_CODE >= NCCL_VERSION\((\d+), (\d+), (\d+)",
        ),
        (_NCCL_HEADER, r"^static_assert\(\s*\(NCCL_MAJOR == (\d+) && NCCL_MINOR >= (\d+)\)"),
    ],
}


@dataclass(frozen=True)
class Minimum:
    version: Version
    file: str
    line: int


def read_minimum(project: Project, tool: str) -> Minimum | None:
    """The highest version of `tool` below which the tree stops its own build."""
    found = []
    for file, pattern in _STATED.get(tool, ()):
        if match := re.search(pattern, text := project.read(file) or "", re.MULTILINE):
            line = text.count("\n", 0, match.start()) + 1
            found.append(Minimum(Version(".".join(match.groups()).removesuffix(".0")), file, line))
    if tool in _CMAKE_CHECKS:
        files, variable, always_true = _CMAKE_CHECKS[tool]
        for file in files:
            for conditions, line in _fatal_errors(project.read(file) or ""):
                # An error that also depends on an option, such as flash attention, is no minimum.
                rest = " AND ".join(term for term in conditions if term not in always_true)
                if match := re.fullmatch(rf"{variable} VERSION_LESS ({_NUMBER})", rest):
                    found.append(Minimum(Version(match[1]), file, line))
    return max(found, key=lambda minimum: minimum.version, default=None)


def _fatal_errors(cmake: str) -> Iterator[tuple[list[str], int]]:
    """Each `message(FATAL_ERROR`, as the conditions that lead to it and the line of the last."""
    code = re.sub(r"(?m)^[ \t]*#.*", "", cmake)
    commands = r"(?im)^[ \t]*(if|elseif|else|endif|function|endfunction|message)\s*\(([^)]*)"
    blocks: list[tuple[str, int]] = []
    for match in re.finditer(commands, code):
        command, arguments = match[1].lower(), " ".join(re.sub(r'[${}"]', "", match[2]).split())
        if command in ("if", "function"):
            blocks.append((arguments, match.start()))
        elif command.startswith("end"):
            del blocks[-1:]
        elif command.startswith("else"):
            blocks[-1:] = [(command, match.start())]
        elif blocks and arguments.startswith("FATAL_ERROR"):
            terms = [term for condition, _ in blocks for term in condition.split(" AND ")]
            yield terms, code.count("\n", 0, blocks[-1][1]) + 1
