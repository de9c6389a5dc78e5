"""The stand-in with a toolchain that tests can change. Every change shows in the wheel."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

from buildkit.checks.doctor import CHECKS
from buildkit.lock.lockfile import LockFile
from tests import components
from tests.projects import git

_LONG_AGO = (10**9, 10**9)
_MPI_HEADER_START = '#define OMPI_SKIP_MPICXX\n#define MPICH_SKIP_MPICXX\n#include "mpi/site.h"\n'
#: As PyTorch does it.
_COMMIT_IN_A_HEADER = """\
execute_process(COMMAND git rev-parse HEAD OUTPUT_VARIABLE COMMIT_SHA
  WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_STRIP_TRAILING_WHITESPACE)
configure_file(caffe2/core/macros.h.in macros.h)
include_directories(${CMAKE_BINARY_DIR} first second)
file(GLOB more_sources more/*.c)
file(GLOB templates templates/*.h.in)
foreach(template IN LISTS templates)
  get_filename_component(name ${template} NAME_WLE)
  configure_file(${template} ${name})
endforeach()
link_libraries(-loutside)
add_library(torch_cpu"""
_REWRITE_LICENSE = 'Path("LICENSE").write_text(Path("LICENSE").read_text())\n'
_ADD_MORE_SOURCES = ("collectives.cpp)", "collectives.cpp ${more_sources})")
_SHOWN_IN_C = """
#include "macros.h"
#include "numbers.h"
#include "found.h"
#include <outside.h>
#if __has_include(<optional.h>)
int optional = 1;
#endif
int from_library(void);
int call_library(void) { return from_library(); }
int found = FOUND, outside = OUTSIDE;
const char *commit = COMMIT;
int source = 0, header = HEADER, patched = PATCHED, compiler = COMPILER, flag = FLAG;
"""


class World:
    def __init__(self, kit, project):
        self.kit, self.project = kit, project
        project.edit("CMakeLists.txt", "add_library(torch_cpu", _COMMIT_IN_A_HEADER)
        project.edit("CMakeLists.txt", *_ADD_MORE_SOURCES)
        project.edit("csrc/collectives.cpp", "#endif", "int mpi = SITE_MPI;\n#endif")
        self.commits = [
            project.commit(
                {
                    "caffe2/core/macros.h.in": '#define COMMIT "${COMMIT_SHA}"\n',
                    "csrc/numbers.h": '#define HEADER 0\n#include "patched.h"\n',
                    "LICENSE": "BSD\n",
                    "setup.py": (project.path / "setup.py").read_text() + _REWRITE_LICENSE,
                    "second/found.h": "#define FOUND 0\n",
                    "csrc/patched.h": "#define PATCHED 0\n",
                    "csrc/tensor.c": (project.path / "csrc/tensor.c").read_text() + _SHOWN_IN_C,
                }
            )
        ]
        self.manifest = {
            "source": {"git": project.url, "ref": "main"},
            "compilers": {"c": str(kit.folder / "compiler/gcc")},
            "build": {"env": {"CFLAGS": "-DFLAG=0", "LIBRARY_PATH": str(kit.folder / "module")}},
            # They have tests of their own, and would take a third of the time.
            "doctor": {"skip": [check.name for check in CHECKS]},
        }
        self.install_mpi("mpi", "mpich", 0)
        self.install_compiler(0)
        self.install_header("module/outside.h", "OUTSIDE", 0)
        self.install_library(0)

    def install_mpi(self, folder, name, number):
        """Debian's headers and library in a prefix of their own, dated long ago."""
        wrapper = components.mpi(name)["cc"]
        words = subprocess.check_output([wrapper, "-show"], text=True).split()
        include = next(word[2:] for word in words if word.startswith("-I"))
        library = next(
            Path("/usr/lib").glob(f"*/libmpi{'ch' if name == 'mpich' else ''}.so.[1-9]*")
        )
        home = self.kit.folder / folder
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(
            include, home / "include", ignore=shutil.ignore_patterns("*.mod", "openmpi")
        )
        header = home / "include/mpi.h"
        header.write_text(_MPI_HEADER_START + header.read_text())
        _write(home / "include/mpi/site.h", f"#define SITE_MPI {number}\n")
        (home / "lib").mkdir()
        shutil.copy(library, home / "lib/libmpi.so")
        for program in ("mpicc", "mpicxx"):
            _write(
                home / "bin" / program, f"#!/bin/sh\necho cc -I{home}/include -L{home}/lib -lmpi\n"
            )
        for file in home.rglob("*"):
            os.utime(file, _LONG_AGO)
        self.manifest["mpi"] = {"home": str(home)}
        folders = [home / "include", self.kit.folder / "other-module", self.kit.folder / "module"]
        self.manifest["build"]["env"]["CPATH"] = ":".join(map(str, folders))  # As modules would.

    def install_header(self, name, macro, number):
        """Outside the source, and dated long ago, as a package manager leaves it."""
        _write(self.kit.folder / name, f"#define {macro} {number}\n")

    def install_library(self, number):
        folder = self.kit.folder / "module"
        _write(folder / "outside.c", f"int from_library(void) {{ return {number}; }}\n")
        script = "gcc -fPIC -c outside.c && ar rc liboutside.a outside.o"
        subprocess.run(script, shell=True, cwd=folder, check=True)
        os.utime(folder / "liboutside.a", _LONG_AGO)

    def install_compiler(self, number):
        """GCC's driver and version stay, and the compiler proper behind it changes."""
        home = self.kit.folder / "compiler"
        proper = subprocess.check_output(["gcc", "-print-prog-name=cc1"], text=True).strip()
        _write(home / "gcc", f'#!/bin/sh\nexec {components.program("gcc")} -B{home}/ "$@"\n')
        _write(home / "cc1", f'#!/bin/sh\nexec {proper} -DCOMPILER={number} "$@"\n')

    def commit_number(self, file, name, number):
        text = (self.project.path / file).read_text()
        old = text[text.index(name) :].partition("," if "=" in name else "\n")[0]
        self.commits.append(self.project.edit(file, old, f"{name} {number}"))

    def go_back(self, commit):
        git(self.project.path, "reset", "--hard", commit)

    def compile_afresh(self):
        """In an empty workspace, without a compiler cache. Returns the wheel's files."""
        empty = self.kit.folder / "empty"
        wheel = self.compile(empty, cache={"compiler": "none"}).wheel
        shutil.rmtree(empty)
        return wheel

    def compile(self, home=None, *, until="compile", **changes):
        """Builds in the workspace `home`, by default the kit's."""
        home = home or self.kit.home
        for name in ("packages", "venvs"):
            link = home / "cache" / name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(self.kit.home / "cache" / name)
        self.kit.site(self.manifest, **changes)
        return Compile(home, self.kit.build("--until", until, env={"BUILDKIT_HOME": str(home)}))


class Compile:
    def __init__(self, home, result):
        self.text, self.step = result.text, result.step
        self._home = home
        self._run = max(home.glob("test/runs/*-build-*"), key=lambda run: run.stat().st_mtime_ns)

    @property
    def cache(self):
        steps = json.loads((self._run / "result.json").read_text())["steps"]
        return next(step["cache"] for step in steps if step["name"] == "compile")

    @property
    def built(self):
        """The sources that ninja made objects of."""
        lines = (self._run / "compile.log").read_text().splitlines()
        return sorted(Path(line.split()[-1]).stem for line in lines if "] Building " in line)

    @property
    def wheel(self):
        """Each file's bytes."""
        key = LockFile.load(self._run / "lock.json").compile_key
        entry = json.loads((self._home / f"cache/compiled/{key}.json").read_text())["wheel"]
        path = self._home / "cache/packages" / entry["sha256"][:16] / entry["file"]
        with zipfile.ZipFile(path) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    os.utime(path, _LONG_AGO)
