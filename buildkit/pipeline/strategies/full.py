"""The `full` strategy: all of PyTorch, through setup.py or scikit-build-core."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from buildkit.compile.backend_syntax import check_backend_syntax
from buildkit.compile.build_folder import BuildFolder
from buildkit.compile.cmake_check import Configuration, configuration_faults, missing_libraries
from buildkit.compile.cmake_inputs import toolchain_file, write_cmake_inputs
from buildkit.compile.context import BuildContext
from buildkit.compile.first_objects import compile_first_objects
from buildkit.compile.progress import TimeLeft, follow_ninja
from buildkit.compile.second_mpi import refuse_second_mpi
from buildkit.compile.stale_objects import StaleObjects
from buildkit.errors import CompileError, InputError
from buildkit.files import remove
from buildkit.formats import Stored
from buildkit.lock.lockfile import LockFile
from buildkit.pipeline.backend_wheel import shell_make_wheel
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.strategies.base import PackageContext, Packages, Strategy
from buildkit.process import Runner
from buildkit.site.model import Site
from buildkit.source.backend_choice import (
    C10D_HEADER,
    OLDEST_TORCH,
    readable_patches,
    wanted_backend,
)
from buildkit.source.project import Project
from buildkit.source.tree import Tree
from buildkit.store.outside_files import OutsideFiles
from buildkit.store.packages import pip, without_pip_settings
from buildkit.toolchain.build_variables import overlay

#: Where CMake installs into the tree. It never removes what an earlier commit put there.
_INSTALL_FOLDERS = ("torch/lib/", "torch/include/", "torch/bin/", "torch/share/", "torch/test/")
_SUPPORTS_SECOND_WHEEL = f"""[ -f pytorch/{C10D_HEADER} ] &&
    echo {OLDEST_TORCH} | cat - pytorch/version.txt | sort --version-sort --check=quiet"""


class _Configured(Stored):
    FORMAT = "buildkit-configured"

    toolchain_key: str
    #: None until the configuration has passed its checks.
    tree_state: str | None = None
    launcher: str | None = None
    lacks: list[str] = []


class _ConfigureFinishedError(Exception):
    """Stops scikit-build-core, which cannot be asked to configure only."""


class Full(Strategy):
    configures = "run CMake, and stop unless it found what was asked for"
    compiles = "all of PyTorch"
    shell_configure = (
        """printf 'set(MPI_%s_COMPILER [[%s]] CACHE STRING "")\\n' """
        'C "$mpicc" CXX "$mpicxx" >mpi.cmake',
        "export CMAKE_TOOLCHAIN_FILE=$PWD/mpi.cmake CMAKE_REQUIRE_FIND_PACKAGE_MPI=ON",
    )

    def fetches(self, site: Site) -> str:
        return "pin the source with its submodules, and the Python packages"

    def shell_packages(self, script: ScriptWriter) -> str:
        return (
            "if [ -f requirements.txt ]; then python -m pip install -r requirements.txt; fi\n"
            "python -m pip install build setuptools wheel"
        )

    def shell_hipify(self, site: Site) -> list[str]:
        return ["python tools/amd_build/build_amd.py"]

    def shell_compile(self, site: Site) -> list[str]:
        options = "--wheel --no-isolation --skip-dependency-check"
        return [f"python -m build {options} --outdir ../wheel", "cd .."]

    def shell_install(self, site: Site) -> list[str]:
        backend = wanted_backend(site, readable_patches(site))
        second = shell_make_wheel(backend, "", site.gpu.vendor)
        second.append("python -m pip install backend-wheel/*.whl")
        if site.build.backend != "buildkit":
            second = [f"if {_SUPPORTS_SECOND_WHEEL}; then", *second, "fi"]
        return ["python -m pip install wheel/*.whl", *second]

    def pin_packages(self, ctx: PackageContext) -> Packages:
        build, run = ctx.project.pin_packages(ctx.site.build.requires, ctx.resolve)
        return Packages(build, run)

    def hipify(self, ctx: BuildContext, log: Path) -> None:
        runner = ctx.compile_runner(log).with_env({"PYTHONDONTWRITEBYTECODE": "1"})
        runner.with_cwd(ctx.tree.staging).run(["python", "tools/amd_build/build_amd.py"])

    def is_configured(self, ctx: BuildContext) -> bool:
        mark = _Configured.load_if_intact(ctx.tree.configured_mark)
        folder = BuildFolder(ctx.tree, ctx.lock)
        wanted = (ctx.lock.toolchain_key, ctx.tree.state, ctx.ccache)
        if not mark or (mark.toolchain_key, mark.tree_state, mark.launcher) != wanted:
            return False
        has_rules = any((folder.path / name).is_file() for name in ("build.ninja", "Makefile"))
        is_whole = has_rules and (folder.path / "CMakeCache.txt").is_file() and folder.is_whole()
        return is_whole and not StaleObjects(ctx).outside_files_changed()

    def configure(self, ctx: BuildContext, log: Path) -> None:
        lock, runner = ctx.lock, self.runner(ctx, log)
        folder = BuildFolder(ctx.tree, lock)
        _Configured(toolchain_key=lock.toolchain_key).save(ctx.tree.configured_mark)
        _remove_installed_files(ctx)
        folder.clear_if_untrusted(runner, StaleObjects(ctx))
        mpi_headers = write_cmake_inputs(ctx)
        # In a develop tree, a new file may be the user's.
        regenerating = (
            contextlib.nullcontext()
            if ctx.is_develop
            else ctx.tree.removing_stale_generated_files()
        )
        with folder.in_use(), regenerating:
            # PyTorch's build ignores changed variables while CMakeCache.txt exists.
            remove(folder.path / "CMakeCache.txt")
            _run_cmake(ctx, runner)
        configuration = Configuration.read(folder.path / "CMakeCache.txt", log)
        if faults := configuration_faults(
            configuration, lock.site, lock.toolchain, lock.variables, mpi_headers
        ):
            raise CompileError(
                "CMake did not find what the manifest asks for:\n"
                + "\n".join(f"  {fault}" for fault in faults),
                fix="The log shows what CMake tried. Correct those manifest keys or modules.",
            )
        refuse_second_mpi(folder.path, configuration, lock.toolchain.mpi, runner)
        folder.drop_another_mpis_work(configuration.path("CMAKE_MAKE_PROGRAM") or "ninja", runner)
        _Configured(
            toolchain_key=lock.toolchain_key,
            tree_state=ctx.tree.state,
            launcher=ctx.ccache,
            lacks=missing_libraries(configuration, lock.site),
        ).save(ctx.tree.configured_mark)

    def lacks(self, ctx: BuildContext) -> list[str]:
        return _Configured.load(ctx.tree.configured_mark).lacks

    def runner(self, ctx: BuildContext, log: Path) -> Runner:
        runner = ctx.compile_runner(log)
        defaults = {"SKBUILD_BUILD_DIR": "build"}
        defaults |= {
            f"CMAKE_{name}_COMPILER_LAUNCHER": path for name, path in ctx.launchers.items()
        }
        pins = {"CMAKE_TOOLCHAIN_FILE": str(toolchain_file(ctx))}
        return Runner(overlay(defaults, dict(runner.env)) | pins, runner.log, runner.cwd)

    def compile(
        self, ctx: BuildContext, log: Path, reporter: Reporter, output: Path
    ) -> OutsideFiles:
        runner, folder = self.runner(ctx, log), BuildFolder(ctx.tree, ctx.lock)
        write_cmake_inputs(ctx)  # A scratch purge may have deleted these files.
        for packed in [*folder.path.glob("lib.*"), *folder.path.glob("bdist.*")]:
            remove(packed)  # setuptools would pack files that the source no longer has.
        command: list[str | Path]
        if ctx.is_develop:
            runner = without_pip_settings(runner)
            command = [*pip(ctx.build.python), "install", "--verbose", "--no-index", "--no-deps"]
            command += ["--no-build-isolation", "--editable", "."]
        else:
            command = _wheel_command(ctx, output)
        stale, time_left = StaleObjects(ctx), TimeLeft(folder.compile_times(), ctx.jobs)
        with folder.in_use(), stale.removed_for_compile(runner) as start_scan:
            binding = compile_first_objects(folder.path, ctx.lock.toolchain.mpi, runner)
            if binding and ctx.lock.has_second_wheel:
                check_backend_syntax(ctx, binding, runner.with_cwd(folder.path))
            follow = follow_ninja(reporter, time_left)

            def on_line(line: str) -> None:
                follow(line)
                if line.startswith("running bdist_wheel"):  # setup.py runs ninja before this.
                    start_scan()

            # setup.py appends to LICENSE and restores it. A new time would make CMake run again.
            with _keeping_time_if_unchanged(ctx.tree.source / "LICENSE"):
                runner.run(command, on_line=on_line)
        return stale.outside_files


@contextlib.contextmanager
def _keeping_time_if_unchanged(path: Path) -> Iterator[None]:
    before = (path.stat(), path.read_bytes()) if path.is_file() else None
    yield
    if before and path.is_file() and path.read_bytes() == before[1]:
        os.utime(path, ns=(before[0].st_atime_ns, before[0].st_mtime_ns))


def is_configured_for(tree: Tree, lock: LockFile) -> bool:
    """The site's builds share a tree, so its CMake cache may be a later build's."""
    try:
        return _Configured.load(tree.configured_mark).toolchain_key == lock.toolchain_key
    except (InputError, OSError):
        return False


def _project(ctx: BuildContext) -> Project:
    return Project.in_folder(ctx.tree.source)


def _wheel_command(ctx: BuildContext, output: Path) -> list[str | Path]:
    if _project(ctx).uses_scikit_build:
        options = ["--wheel", "--no-isolation", "--skip-dependency-check"]
        return ["python", "-m", "build", *options, "--outdir", output]
    # Deflating libtorch takes longer than compiling a changed file and linking it.
    return ["python", "setup.py", "bdist_wheel", "--compression=stored", "--dist-dir", output]


def _run_cmake(ctx: BuildContext, runner: Runner) -> None:
    project = _project(ctx)
    if not project.uses_scikit_build:
        flag = ["--cmake-only"] if "--cmake-only" in (project.read("setup.py") or "") else []
        runner = runner if flag else runner.with_env({"CMAKE_ONLY": "1"})
        command: list[str | Path] = ["python", "setup.py", "build", *flag]
    else:
        command = _wheel_command(ctx, ctx.tree.home / "unused")
    build = (ctx.tree.source / "build").resolve()

    def stop_after_configure(line: str) -> None:
        folder = line.partition("Build files have been written to: ")[2].strip()
        if folder and Path(folder).resolve() == build:
            raise _ConfigureFinishedError

    with contextlib.suppress(_ConfigureFinishedError):
        runner.run(command, on_line=stop_after_configure)


def _remove_installed_files(ctx: BuildContext) -> None:
    tree, sources = ctx.tree.source, ctx.tree.source_files()
    listing = tree / "build" / "install_manifest.txt"
    for line in listing.read_text().splitlines() if listing.is_file() else ():
        name = line.removeprefix(f"{tree.resolve()}/").removeprefix(f"{tree}/")
        if name.startswith(_INSTALL_FOLDERS) and name not in sources:
            remove(tree / name)
