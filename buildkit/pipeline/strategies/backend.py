"""The `backend` strategy: only PyTorch's MPI backend, as a small wheel on a stock torch."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from buildkit import shipped
from buildkit.compile.compile_watcher import CompileWatcher
from buildkit.compile.context import BuildContext
from buildkit.errors import CompileError
from buildkit.files import list_files, write_atomically
from buildkit.pipeline.events import Reporter, follow_ninja
from buildkit.pipeline.strategies.base import Packages, Sourcing
from buildkit.pipeline.strategies.stock_torch import installed_torch, pin_stock_torch
from buildkit.pipeline.verify import describe_torch, gpu_faults
from buildkit.redaction import restored
from buildkit.source.snapshots import content_digest
from buildkit.store.outside_files import OutsideFiles

PAYLOAD = shipped.PAYLOAD / "backend"


class Backend:
    source_files = (
        "version.txt",
        "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp",
        "torch/csrc/distributed/c10d/ProcessGroupMPI.hpp",
    )

    def pin_packages(self, sourcing: Sourcing) -> Packages:
        payload = content_digest(PAYLOAD, [n for n in list_files(PAYLOAD) if ".pyc" not in n])
        if sourcing.site.build.torch == "installed":
            nothing = sourcing.resolve([], ())
            return Packages(nothing, nothing, installed_torch(sourcing), payload)
        stock = pin_stock_torch(sourcing)
        return Packages(stock, stock, payload=payload)

    def hipify(self, ctx: BuildContext, log: Path) -> None:
        settings = _write_settings(ctx, ctx.tree.staging, ctx.tree.home)
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        runner.run(["python", "-B", PAYLOAD / "make_wheel.py", "--hipify", settings])

    def is_configured(self, ctx: BuildContext) -> bool:
        return False  # Its one slow part, the environment, has a mark of its own.

    def configure(self, ctx: BuildContext, log: Path) -> None:
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        ctx.write_bytecode(log)  # Now, because the compile imports torch.
        if ctx.lock.site.gpu.vendor == "none":
            return
        if faults := list(gpu_faults(describe_torch(ctx.build, runner), ctx.lock)):
            raise CompileError(
                "\n".join(faults),
                fix="Set build.torch to a wheel for this GPU, or use --strategy full.",
            )

    def lacks(self, ctx: BuildContext) -> list[str]:
        return []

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
