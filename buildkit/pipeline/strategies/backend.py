"""The `backend` strategy: only the MPI backend, as a small wheel on a stock torch."""

from __future__ import annotations

from pathlib import Path

from buildkit.checks.installed_torch import describe_torch, gpu_faults
from buildkit.compile.context import BuildContext
from buildkit.errors import CompileError
from buildkit.pipeline.backend_wheel import MAKE_WHEEL, make_wheel, shell_make_wheel, write_settings
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.strategies.base import PackageContext, Packages, Strategy
from buildkit.pipeline.strategies.stock_torch import installed_torch, pin_stock_torch
from buildkit.site.model import Site
from buildkit.store.outside_files import OutsideFiles

_PRINT_VERSION = "import importlib.metadata as m; print(m.version('torch').partition('+')[0])"


class Backend(Strategy):
    configures = "install that torch to compile against"
    compiles = "the MPI backend"

    def fetches(self, site: Site) -> str:
        sources = "the backend's sources and " if site.compiles_source else ""
        return f"pin {sources}a stock torch wheel"

    def shell_packages(self, script: ScriptWriter) -> str:
        site = script.site
        if not (wanted := site.build.torch):
            torch = '"torch==$(sed s/a0// version.txt)"'
        elif wanted == "installed":
            python = script.word(site.python or "python3")
            torch = f'"torch==$(deactivate; {python} -c "{_PRINT_VERSION}")"'
        else:
            torch = script.word(wanted if wanted.endswith(".whl") else f"torch=={wanted}")
        return f"python -m pip install numpy {torch}"

    def shell_hipify(self, site: Site) -> list[str]:
        return ["cd ..", *_shell_make_wheel(site, "--hipify"), "cd pytorch"]

    def shell_compile(self, site: Site) -> list[str]:
        return ["cd ..", *_shell_make_wheel(site)]

    def shell_install(self, site: Site) -> list[str]:
        return ["python -m pip install backend-wheel/*.whl"]

    def pin_packages(self, ctx: PackageContext) -> Packages:
        if ctx.site.build.torch == "installed":
            nothing = ctx.resolve([], ())
            return Packages(nothing, nothing, installed_torch(ctx))
        stock = pin_stock_torch(ctx)
        return Packages(stock, stock)

    def hipify(self, ctx: BuildContext, log: Path) -> None:
        settings = write_settings(ctx, ctx.tree.staging, ctx.tree.home)
        runner = ctx.compile_runner(log).with_cwd(ctx.tree.home)
        runner.run(["python", "-B", MAKE_WHEEL, "--hipify", settings])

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
        source = ctx.tree.source if ctx.lock.compiles_source else None
        return make_wheel(ctx, source, output, ctx.compile_runner(log), reporter)


def _shell_make_wheel(site: Site, *options: str) -> list[str]:
    source = "pytorch" if site.compiles_source else ""
    return shell_make_wheel(site.backend, source, site.gpu.vendor, *options)
