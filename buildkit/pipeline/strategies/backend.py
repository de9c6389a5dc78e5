"""The `backend` strategy: only PyTorch's MPI backend, as a small wheel on a stock torch."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from buildkit import shipped
from buildkit.checks.installed_torch import describe_torch, gpu_faults
from buildkit.compile.compile_watcher import CompileWatcher
from buildkit.compile.context import BuildContext
from buildkit.compile.progress import follow_ninja
from buildkit.errors import CompileError
from buildkit.files import list_files, write_atomically
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.strategies.base import PackageContext, Packages, Strategy
from buildkit.pipeline.strategies.stock_torch import installed_torch, pin_stock_torch
from buildkit.redaction import restored
from buildkit.source.snapshots import content_digest
from buildkit.store.outside_files import OutsideFiles

PAYLOAD = shipped.PAYLOAD / "backend"
_MAKE_WHEEL = shlex.quote(str(PAYLOAD / "make_wheel.py"))
_SHELL_SETTINGS = """\
python -c 'import json, sys; json.dump(dict(source=".", build="../build", output="../wheel",
    cxx=[sys.argv[1]], compile_flags=[], link_flags=[], jobs=int(sys.argv[2]), gpu=sys.argv[3],
    version="0"), open("../settings.json", "w"))' "$mpicxx" "$MAX_JOBS\""""


class Backend(Strategy):
    source_files = (
        "version.txt",
        "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp",
        "torch/csrc/distributed/c10d/ProcessGroupMPI.hpp",
    )
    fetches = "pin the backend's sources and a stock torch wheel"
    configures = "install that torch to compile against"
    compiles = "the MPI backend"
    shell_hipify = f"python {_MAKE_WHEEL} --hipify ../settings.json"
    shell_compile = f"python {_MAKE_WHEEL} ../settings.json"

    def shell_packages(self, script: ScriptWriter) -> str:
        wanted = script.site.build.torch or "installed"
        if wanted == "installed":
            torch = '"torch==$(sed s/a0// version.txt)"'
        else:
            torch = script.word(wanted if wanted.endswith(".whl") else f"torch=={wanted}")
        return f"python -m pip install numpy {torch}\n{_SHELL_SETTINGS} {script.site.gpu.vendor}"

    def pin_packages(self, ctx: PackageContext) -> Packages:
        payload = content_digest(PAYLOAD, [n for n in list_files(PAYLOAD) if ".pyc" not in n])
        if ctx.site.build.torch == "installed":
            nothing = ctx.resolve([], ())
            return Packages(nothing, nothing, installed_torch(ctx), payload)
        stock = pin_stock_torch(ctx)
        return Packages(stock, stock, payload=payload)

    def hipify(self, ctx: BuildContext, log: Path) -> None:
        settings = _write_settings(ctx, ctx.tree.staging, ctx.tree.home)
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        runner.run(["python", "-B", PAYLOAD / "make_wheel.py", "--hipify", settings])

    def configure(self, ctx: BuildContext, log: Path) -> None:
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        ctx.write_bytecode(log)  # Do this before the compile, which imports torch.
        if ctx.lock.site.gpu.vendor == "none":
            return
        if faults := list(gpu_faults(describe_torch(ctx.build, runner), ctx.lock)):
            raise CompileError(
                "\n".join(faults),
                fix="Set build.torch to a wheel for this GPU, or use --strategy full.",
            )

    def compile(
        self, ctx: BuildContext, log: Path, reporter: Reporter, output: Path
    ) -> OutsideFiles:
        settings = _write_settings(ctx, ctx.tree.source, output)
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        watcher = CompileWatcher(ctx, ctx.tree.home / "build", follow_ninja(reporter))
        runner.run(["python", "-B", PAYLOAD / "make_wheel.py", settings], on_line=watcher.on_line)
        return watcher.outside_files(runner)


def _write_settings(ctx: BuildContext, source: Path, output: Path) -> Path:
    lock = ctx.lock
    mpi, toolkit = lock.toolchain.mpi, lock.toolchain.toolkit
    variables = restored(lock.variables, ctx.environ)
    includes = [str(Path(mpi.header).parent), *mpi.c.include_dirs]
    includes += [f"{toolkit.sysroot}/include"] if toolkit else []
    settings = {
        "source": str(source),
        "build": str(ctx.tree.home / "build"),
        "output": str(output),
        "cxx": [*filter(None, [ctx.ccache]), lock.toolchain.cxx.path],
        "compile_flags": [
            *(f"-I{folder}" for folder in dict.fromkeys(includes)),
            *shlex.split(variables.get("CXXFLAGS", "")),
        ],
        "link_flags": [*mpi.link_flags(mpi.c), *shlex.split(variables.get("LDFLAGS", ""))],
        "jobs": ctx.jobs,
        "gpu": lock.site.gpu.vendor,
        "version": f"{lock.release}+{lock.compile_key[:8]}",
    }
    path = ctx.tree.home / "settings.json"
    write_atomically(path, json.dumps(settings, indent=1), private=bool(lock.secrets))
    return path
