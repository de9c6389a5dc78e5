"""The `mpi` step: compile the Open MPI that `mpi.build` asks for, unless the site has it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from buildkit.errors import CompileError
from buildkit.files import remove, scratch_beside
from buildkit.gpu import gpu_vendor
from buildkit.machine.environment import SYSTEM_PATH, join_paths, pass_through
from buildkit.mpi.build import OpenMpiBuild
from buildkit.mpi.recipe import (
    BASE_OPTIONS,
    UPSTREAM_SHA256,
    UPSTREAM_URL,
    VERSION,
    BuiltMpi,
    MpiRecipe,
)
from buildkit.pipeline.contexts import LockContext
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.step_log import StepReport
from buildkit.pipeline.steps.base import Step
from buildkit.pipeline.steps.preflight import check_host
from buildkit.process import Runner
from buildkit.schedulers.allocation import current_allocation
from buildkit.schedulers.capacity import measure_capacity
from buildkit.site.model import Site
from buildkit.source.access import Access
from buildkit.source.additions import kept_download
from buildkit.source.addresses import without_credentials
from buildkit.source.archive import unpack
from buildkit.source.offline_folder import open_offline_folder
from buildkit.source.openmpi import fetch_openmpi
from buildkit.store.inventory import Inventory
from buildkit.store.permissions import make_shared_folder, share, share_tree
from buildkit.toolchain.built_mpi import RECORD, home_of, with_built_mpi

#: Some login nodes allow a user only 100 processes, and each job of libtool takes several.
_LOGIN_NODE_JOBS = 4


class BuildMpi(Step[LockContext]):
    """It comes before `fetch`, because the lock file describes the MPI."""

    name, exit_code = "mpi", CompileError.exit_code

    def applies_to(self, site: Site) -> bool:
        return site.mpi.build == "openmpi"

    def describe(self, site: Site, jobs: int) -> str:
        vendor, archive = gpu_vendor(site), site.mpi.archive
        source = f"from {without_credentials(archive)}" if archive else VERSION
        return f"compile Open MPI {source}" + (f" for {vendor.title}" if vendor else "")

    def shell(self, script: ScriptWriter) -> list[str]:
        site, word = script.site, script.word
        location = without_credentials(site.mpi.archive or UPSTREAM_URL)
        options = [*BASE_OPTIONS]
        lines = ['mpi=$(mktemp -d "$PWD/openmpi.XXXXXX")']
        if vendor := gpu_vendor(site):
            found = f'$(dirname "$(dirname "$(command -v {vendor.compiler})")")'
            lines.append(f"toolkit={word(site.gpu.home) if site.gpu.home else found}")
            options.append(f'--with-{vendor}="$toolkit"')
        options += map(word, site.mpi.configure or ())
        get = "cp" if location.startswith("/") else "curl -fL"
        return [
            *lines,
            f'{get} {word(location)} {"" if get == "cp" else "-o "}"$mpi/archive"',
            f'echo "{site.mpi.sha256 or UPSTREAM_SHA256}  $mpi/archive" | sha256sum --check',
            'mkdir "$mpi/source"',
            'tar -xf "$mpi/archive" -C "$mpi/source" --strip-components=1',
            f'(cd "$mpi/source"; ./configure --prefix="$mpi" {" ".join(options)}',
            '    make -j "$MAX_JOBS"; make install)',
            "export MPI_HOME=$mpi PATH=$mpi/bin:$PATH",
            "export LD_LIBRARY_PATH=$mpi/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}",
            "mpicc=$mpi/bin/mpicc mpicxx=$mpi/bin/mpicxx",
        ]

    def run(self, ctx: LockContext, report: StepReport) -> LockContext:
        recipe = ctx.host.mpi_recipe
        assert recipe  # Otherwise preflight has failed.
        if ctx.host.mpi:
            report.status = "reused"
        else:
            home = home_of(recipe, ctx.layout)
            _build(ctx, recipe, home, report.log)
            ctx = replace(ctx, host=with_built_mpi(ctx.host, home))
            check_host(ctx, ctx.run.logs / "preflight.log")  # Now with the checks of the MPI.
        mpi = ctx.host.toolchain().mpi
        parts = ", ".join(component.partition(":")[2] for component in recipe.components)
        report.detail = f"Open MPI {mpi.version}{f' with {parts}' * bool(parts)} in {mpi.home}"
        return ctx


def _build(ctx: LockContext, recipe: MpiRecipe, home: Path, log: Path) -> None:
    host, layout, options = ctx.host, ctx.layout, ctx.options
    assert host.c and host.cxx
    runner, timeout = Runner(host.environment.runner().env, log), host.site.source.timeout
    access = Access(layout.cache, runner, timeout, options.offline, ctx.prior.fallback_caches)
    folder = open_offline_folder(options.carried, layout, offline=options.offline)
    archive = fetch_openmpi(host.site.mpi, access, folder.folder if folder else None)
    jobs, mark = _count_jobs(ctx), home.with_suffix(".json")
    for text in (f"Compiling Open MPI with {jobs} jobs. This takes minutes, once.", *recipe.notes):
        ctx.reporter.note(text)
    with scratch_beside(layout.trees / "openmpi") as scratch:
        source, stubs = scratch / "source", scratch / "stubs"
        stubs.mkdir()
        unpack(kept_download(archive, layout.cache), (), access, source)
        ccache, variables = _compile_settings(ctx, source)
        compiling = Runner(variables, log, source)
        build = OpenMpiBuild(
            recipe, home, host.c.path, host.cxx.path, host.toolkit, compiling, stubs
        )
        build.compile(jobs, ccache)
        # Without its inventory, a prefix counts as unfinished.
        for damaged in (mark, home):
            remove(damaged)
        make_shared_folder(home.parent)
        build.install(jobs)
        build.verify()
    BuiltMpi(recipe=recipe, source_sha256=archive.sha256).save(home / RECORD)
    share_tree(home)
    Inventory.take(home, recipe.key).save(mark)
    share(mark)


def _count_jobs(ctx: LockContext) -> int:
    site, environ = ctx.host.site, ctx.host.environment.environ
    jobs = measure_capacity(environ).cores if site.build.jobs == "auto" else site.build.jobs
    is_login_node = site.scheduler and not current_allocation(environ)
    return min(jobs, _LOGIN_NODE_JOBS) if is_login_node else jobs


def _compile_settings(ctx: LockContext, source: Path) -> tuple[list[str], dict[str, str]]:
    """Returns the compiler's launcher, and the variables. Those of the user's shell stay out."""
    environment, cache = ctx.host.environment, ctx.host.site.cache
    tools = (Path(environment.require(name, "modules")).parent for name in ("make", "perl"))
    path = join_paths(environment.from_modules.get("PATH"), SYSTEM_PATH, *tools)
    variables = {**environment.from_modules, **pass_through(environment.environ), "PATH": path}
    ccache = environment.which("ccache") if cache.compiler in ("auto", "ccache") else None
    caching = {"CCACHE_DIR": str(ctx.layout.cache / "ccache"), "CCACHE_BASEDIR": str(source)}
    caching |= {"CCACHE_NOHASHDIR": "1", "CCACHE_NODIRECT": "1", "CCACHE_COMPILERCHECK": "content"}
    if "CCACHE_DIR" not in {**cache.env, **variables}:
        caching["CCACHE_MAXSIZE"] = "20G"  # Otherwise ccache would evict PyTorch's objects.
    return [ccache] if ccache else [], caching | cache.env | variables | {"LC_ALL": "C"}
