"""The `torch-mpi-backend` wheel: the backend strategy's only wheel, and a full build's second."""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from buildkit import shipped
from buildkit.compile.compile_watcher import CompileWatcher
from buildkit.compile.context import BuildContext
from buildkit.compile.progress import follow_ninja
from buildkit.errors import CommandError
from buildkit.files import digest_of, list_files, remove, scratch_beside, write_atomically
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import join_paths
from buildkit.pipeline.contexts import CompileContext
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.reuse import find_wheel, share_wheel
from buildkit.process import Runner
from buildkit.redaction import restored
from buildkit.site.model import BackendName
from buildkit.source.snapshots import content_digest
from buildkit.store.outside_files import OutsideFiles
from buildkit.store.wheel_install import site_packages
from buildkit.store.wheels import Compiled, keep_compiled

PAYLOAD = shipped.PAYLOAD / "backend"
MAKE_WHEEL = PAYLOAD / "make_wheel.py"
_SHELL_SETTINGS = """\
python -c 'import json, sys; json.dump(dict(backend=sys.argv[1], source=sys.argv[2] or None,
    gpu=sys.argv[3], cxx=[sys.argv[4]], jobs=int(sys.argv[5]), build="backend",
    output="backend-wheel", compile_flags=[], mpi_flags=[], link_flags=[], version="0"),
    open("settings.json", "w"))'"""


def payload_digest() -> str:
    return content_digest(PAYLOAD, [name for name in list_files(PAYLOAD) if ".pyc" not in name])


def shell_make_wheel(backend: BackendName, source: str, gpu: str, *options: str) -> list[str]:
    """The commands in `plan --script`, for the folder that holds the source's."""
    settings = shlex.join([backend, source, "none" if gpu == "auto" else gpu])
    return [
        f'{_SHELL_SETTINGS} {settings} "$mpicxx" "$MAX_JOBS"',
        shlex.join(["python", str(MAKE_WHEEL), *options, "settings.json"]),
    ]


def write_settings(ctx: BuildContext, source: Path | None, output: Path) -> Path:
    """`source` is a tree whose own backend is compiled into the wheel."""
    lock, mpi = ctx.lock, ctx.lock.toolchain.mpi
    variables = restored(lock.variables, ctx.environ)
    key = lock.backend_key if lock.site.build.is_full else lock.compile_key
    toolkit = [f"-I{lock.toolchain.toolkit.sysroot}/include"] if lock.toolchain.toolkit else []
    settings = {
        "backend": lock.backend,
        "source": source and str(source),
        "build": str(_build_folder(ctx)),
        "output": str(output),
        "cxx": [*filter(None, [ctx.ccache]), lock.toolchain.cxx.path],
        "compile_flags": [*toolkit, *shlex.split(variables.get("CXXFLAGS", ""))],
        "mpi_flags": mpi.include_flags,
        "link_flags": [*mpi.link_flags(mpi.c), *shlex.split(variables.get("LDFLAGS", ""))],
        "jobs": ctx.jobs,
        "gpu": lock.site.gpu.vendor,
        "version": f"{lock.release}+{key[:8]}",
    }
    path = ctx.tree.home / "settings.json"
    write_atomically(path, json.dumps(settings, indent=1), private=bool(lock.secrets))
    return path


def _build_folder(ctx: BuildContext) -> Path:
    return ctx.tree.home / "backend"


def make_wheel(
    ctx: BuildContext, source: Path | None, output: Path, runner: Runner, reporter: Reporter
) -> OutsideFiles:
    """Compiles against the torch in the build's prefix. Returns what the compile read."""
    remove(_build_folder(ctx))  # An earlier compile's depfiles would count as this one's.
    settings, runner = write_settings(ctx, source, output), runner.with_cwd(ctx.tree.home)
    watcher = CompileWatcher(ctx, _build_folder(ctx), follow_ninja(reporter))
    runner.run([ctx.build.python, "-B", MAKE_WHEEL, settings], on_line=watcher.on_line)
    return watcher.outside_files(runner)


@dataclass(frozen=True)
class SecondWheel:
    compiled: Compiled
    #: A few words for the step's summary.
    summary: str


def install_second_wheel(ctx: CompileContext, log: Path) -> SecondWheel | None:
    """Adds the backend, or the guard alone, to a full build whose torch is installed."""
    lock = ctx.lock
    if not lock.has_second_wheel:
        return None
    # A torch that was compiled again under the same key may have found other libraries.
    key = digest_of([lock.backend_key, ctx.compiled and ctx.compiled.wheel.sha256])
    found = find_wheel(ctx, key)
    compiled = found.compiled or _compile_second_wheel(ctx, key, log)
    share_wheel(ctx, key, replaces=found.replaces_shared)
    for earlier in site_packages(ctx.build.prefix).glob("torch_mpi_backend*"):
        remove(earlier)  # A develop build gets a new one in the same prefix.
    ctx.wheelhouse(log).install(ctx.build.prefix, [compiled.wheel])
    what = "MPI backend" if lock.backend == "buildkit" else "MPI guard"
    return SecondWheel(compiled, f"{what} {'reused' if found.compiled else 'compiled'}")


def _compile_second_wheel(ctx: CompileContext, key: str, log: Path) -> Compiled:
    ctx.make_tree_home()
    runner = ctx.compile_runner(log, in_prefix=True)
    if toolkit := ctx.lock.toolchain.toolkit:
        runner = with_driver_stubs(runner, toolkit, ctx.tree.home / "driver-stubs")
    with (
        scratch_beside(ctx.layout.cache / "compiled" / "wheel") as output,
        ctx.caching_compilers(log, in_prefix=True),
    ):
        try:
            outside = make_wheel(ctx, None, output, runner, ctx.reporter)
        except CommandError as error:
            raise CommandError(
                "torch-mpi-backend did not compile against this PyTorch.",
                fix="Read the log. PyTorch is kept, so the next `build` compiles only this wheel.",
                output=error.output,
            ) from error
        (wheel,) = output.glob("*.whl")
        return keep_compiled(ctx.wheelhouse(log), key, wheel, [], outside)


def with_driver_stubs(runner: Runner, toolkit: Toolkit, folder: Path) -> Runner:
    """Lets torch be imported on a node without a GPU driver, which the MPI may be linked with."""
    remove(folder)
    folder.mkdir()
    for stub in toolkit.driver_stubs:
        (folder / f"{stub.name}.1").symlink_to(stub)
    path = join_paths(runner.env.get("LD_LIBRARY_PATH"), folder)
    return Runner({**runner.env, "LD_LIBRARY_PATH": path}, runner.log, runner.cwd)
