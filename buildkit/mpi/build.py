"""Compiles Open MPI from its unpacked source, and asks the result what it supports."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import CompileError
from buildkit.files import remove
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import join_paths
from buildkit.mpi.recipe import MpiRecipe
from buildkit.process import Runner

_CUDA_ERROR_STUB_LIBRARY = 34


@dataclass(frozen=True)
class OpenMpiBuild:
    recipe: MpiRecipe
    home: Path
    cc: str
    cxx: str
    toolkit: Toolkit | None
    #: Its working folder is the source.
    runner: Runner
    #: An empty folder for the stub of NVIDIA's driver.
    stubs: Path

    def compile(self, jobs: int, launcher: Sequence[str]) -> None:
        """`launcher` is ccache, if there is one. configure would write it into mpicc."""
        options = [f"--prefix={self.home}", f"CC={self.cc}", f"CXX={self.cxx}"]
        if self.toolkit and self.toolkit.vendor == "cuda":
            self._write_driver_stub(Path(self.toolkit.sysroot, "include/cuda.h"))
            options.append(f"--with-cuda-libdir={self.stubs}")
        self.runner.run(["./configure", *options, *self.recipe.options])
        cached = [f"CC={shlex.join([*launcher, self.cc])}"] if launcher else []
        self.runner.run(["make", f"-j{jobs}", *cached])

    def _write_driver_stub(self, header: Path) -> None:
        """Open MPI links the driver's library, which login nodes and some toolkits lack.

        Only its CUDA plugins need the library, and they load the real one at run time.
        """
        names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header.read_text(errors="replace"))))
        code, library = self.stubs / "stub.c", self.stubs / "libcuda.so.1"
        body = f"(void) {{ return {_CUDA_ERROR_STUB_LIBRARY}; }}"
        code.write_text("".join(f"int {name}{body}\n" for name in names))
        soname = f"-Wl,-soname,{library.name}"
        self.runner.run([self.cc, "-shared", "-fPIC", soname, code, "-o", library])
        library.with_suffix("").symlink_to(library.name)

    def install(self, jobs: int) -> None:
        self.runner.run(["make", f"-j{jobs}", "install"])
        remove(self.home / "share/doc")  # The HTML manuals are most of the prefix.

    def verify(self) -> None:
        """ompi_info lists a plugin only if it loads, so the driver's stub must be in reach."""
        libraries = [self.home / "lib", self.stubs, self.runner.env.get("LD_LIBRARY_PATH")]
        runner = self.runner.with_env({"LD_LIBRARY_PATH": join_paths(*libraries)})
        answer = runner.capture([self.home / "bin/ompi_info", "--parsable", "--all"]).stdout
        lacks = [name for name in self.recipe.components if f"mca:{name}:version:" not in answer]
        is_for_cuda = self.toolkit and self.toolkit.vendor == "cuda"
        if is_for_cuda and ":mpi_built_with_cuda_support:value:true" not in answer:
            lacks.append("CUDA support")
        if lacks:
            raise CompileError(
                f"Open MPI compiled, but its ompi_info reports no {' and no '.join(lacks)}.",
                fix="Read in the log why configure left it out. Then correct `modules`, gpu.home "
                "or mpi.configure.",
            )
