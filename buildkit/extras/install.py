"""At `install`: each extra is compiled, unless its wheel is kept, and put into the build."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.compile.compile_watcher import CompileWatcher
from buildkit.compile.context import BuildContext
from buildkit.compile.progress import Progress, follow_ninja
from buildkit.errors import CommandError, CompileError
from buildkit.extras.failures import about_extra
from buildkit.files import remove, scratch_beside, write_atomically
from buildkit.lock.keys import extra_wheel_key
from buildkit.lock.lockfile import ExtraPin, Package
from buildkit.process import Runner
from buildkit.redaction import restored
from buildkit.releases.user_venvs import add_search_folders
from buildkit.source.kinds import export_source
from buildkit.source.patches import apply_patches
from buildkit.store.packages import describe_wheel, pip, without_pip_settings
from buildkit.store.wheel_install import site_packages, unshare_package
from buildkit.store.wheels import Compiled, find_compiled, keep_compiled
from buildkit.toolchain.build_variables import overlay
from buildkit.toolchain.cmake_pins import mpi_pins


@dataclass(frozen=True)
class InstalledExtra:
    #: A few words for the step's summary.
    summary: str
    #: None if it came as a wheel.
    compiled: Compiled | None = None


def install_extras(
    ctx: BuildContext, torch: Package | None, log: Path, reporter: Progress, *, force: bool = False
) -> list[InstalledExtra]:
    """Installs the extras, after torch and before the build's record is written.

    `torch` is the wheel that was installed, or None for an editable install.
    """
    installed: dict[str, InstalledExtra] = {}
    for extra in ctx.lock.extras:
        earlier = (installed[name].compiled for name in extra.after if name in installed)
        compiled_against = [torch if extra.needs_torch else None, *(c.wheel for c in earlier if c)]
        key = extra_wheel_key(
            ctx.lock, extra, [wheel.sha256 for wheel in compiled_against if wheel]
        )
        with about_extra(extra.name):
            installed[extra.name] = _install(ctx, extra, key, log, reporter, force)
    return list(installed.values())


def _install(
    ctx: BuildContext, extra: ExtraPin, key: str, log: Path, reporter: Progress, force: bool
) -> InstalledExtra:
    lock, wheelhouse = ctx.lock, ctx.wheelhouse(log)
    ctx.prefix_mark.unlink(missing_ok=True)  # If this is cut short, the next run starts afresh.
    has_own = extra.source or extra.run_packages.version_of(extra.name)
    if has_own and lock.run_packages.version_of(extra.name):
        unshare_package(ctx.build.prefix, extra.name)
        command = [*pip(ctx.build.python), "uninstall", "--yes", extra.name]
        without_pip_settings(ctx.runner(log)).run(command)
    wheelhouse.install(ctx.build.prefix, extra.run_packages.packages)
    if not extra.source:
        return InstalledExtra(f"{extra.name} prebuilt")
    # If torch can change, a cached wheel may have been compiled against another one.
    may_reuse = not force and not (lock.is_mutable and extra.needs_torch)
    kept = find_compiled(wheelhouse, key) if may_reuse else None
    kept = kept if kept and not kept.outdated_by(wheelhouse.cache) else None
    compiled = kept or _compile(ctx, extra, key, log, reporter)
    wheelhouse.install(ctx.build.prefix, [compiled.wheel])
    how = "reused" if kept else "compiled"
    return InstalledExtra(f"{extra.name} {compiled.wheel.version} {how}", compiled)


def _compile(
    ctx: BuildContext, extra: ExtraPin, key: str, log: Path, reporter: Progress
) -> Compiled:
    assert extra.source
    reporter.note(f"Compiling {extra.name} ({extra.source}).")
    home, access = ctx.layout.trees / "extras" / extra.name, ctx.access(log)
    remove(home)  # A failed attempt leaves this folder for inspection.
    home.mkdir(0o700 if extra.secrets or ctx.lock.secrets else 0o777, parents=True)
    export_source(extra.source, access, home / "source")
    apply_patches(extra.patches, home / "source", access.runner)
    runner = _prepare(ctx, extra, home, log).with_cwd(home / "source" / extra.folder)
    with scratch_beside(ctx.layout.cache / "compiled" / "wheel") as output:
        options = ["--verbose", "--no-index", "--no-deps", "--no-build-isolation", "--use-pep517"]
        command = [*pip(home / "venv/bin/python"), "wheel", *options, "--no-cache-dir"]
        watcher = CompileWatcher(ctx, home / "source", follow_ninja(reporter))
        with watcher.listing_headers(runner) as listing:
            done = listing.run([*command, "-w", output, "."], on_line=watcher.on_line, check=False)
        if not done.ok:
            raise CommandError(
                f"Its compile {done.ending}, in {runner.cwd}.",
                fix="Adjust the extra's `env`, `requires` or `patches`, and build again. PyTorch "
                "will not be recompiled.",
                output=done.output,
            )
        (wheel,) = output.glob("*.whl")
        if (built := describe_wheel(wheel).name) != extra.name:
            raise CompileError(
                f"Its source builds the package {built}.", fix=f"Rename the extra to {built}."
            )
        kept = keep_compiled(ctx.wheelhouse(log), key, wheel, [], watcher.outside_files(runner))
    remove(home)
    return kept


def _prepare(ctx: BuildContext, extra: ExtraPin, home: Path, log: Path) -> Runner:
    """Creates the extra's build environment, set up so that it finds only the build's MPI."""
    venv, toolchain = home / "venv", ctx.lock.toolchain
    ctx.wheelhouse(log).make_venv(venv, extra.build_packages.packages)
    if extra.needs_torch:
        add_search_folders(venv, "build", [str(site_packages(ctx.build.prefix))])
    write_atomically(home / "mpi.cmake", mpi_pins(toolchain.mpi))
    own = {
        "MPICC": toolchain.mpi.c.path,
        "MPICXX": toolchain.mpi.cxx.path,
        # The wrappers would otherwise call the compiler that the MPI was built with.
        **{f"{mpi}_CC": toolchain.c.path for mpi in ("OMPI", "MPICH", "I_MPI")},
        **{f"{mpi}_CXX": toolchain.cxx.path for mpi in ("OMPI", "MPICH", "I_MPI")},
        "CMAKE_TOOLCHAIN_FILE": str(home / "mpi.cmake"),
        "MAX_JOBS": str(ctx.jobs),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(ctx.jobs),
        "MAKEFLAGS": f"-j{ctx.jobs}",
        "GIT_CEILING_DIRECTORIES": str(home),
        "LC_ALL": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
    }
    env = overlay(
        overlay(dict(without_pip_settings(ctx.runner(log)).env) | own, toolchain.mpi.search_paths),
        restored(extra.variables, ctx.environ),
    )
    return Runner(overlay(env, {"PATH": str(venv / "bin"), "VIRTUAL_ENV": str(venv)}), log)
