"""Compiling and running the small programs in payload/probes, and wording their failures."""

import io
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

from buildkit import shipped
from buildkit.checks.diagnose import diagnose
from buildkit.checks.diagnose.finding import UNKNOWN
from buildkit.checks.doctor.context import (
    CheckContext,
    compile_runner,
    gpus_here,
    once,
    rank_runner,
)
from buildkit.checks.doctor.verdict import Status, Verdict, VerdictError, not_tested
from buildkit.gpu.health import missing_driver
from buildkit.process import Argv, Completed, Runner

PROBES = shipped.PAYLOAD / "probes"
#: Far more than a probe takes, because a shared file system can be slow to start a compiler.
COMPILE_SECONDS = 45
RUN_SECONDS = 20
_SCRATCH_BYTES = 32 * 1024**2
_SCRATCH_FILES = 100
_QUOTED_CHARACTERS = 400


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110


def temporary_folder(ctx: CheckContext) -> Path:
    return Path(ctx.host_probe.environment.environ.get("TMPDIR") or "/tmp").absolute()


def spans_nodes(ctx: CheckContext) -> bool:
    return ctx.allocation is not None and ctx.allocation.nodes > 1


@once
def scratch(ctx: CheckContext) -> Path:
    """A folder with room, in which programs may run, and which a job's other nodes see."""
    layout = (ctx.layout.releases, ctx.layout.workspace)
    shared = [nearest_existing(folder) for folder in layout if folder.is_absolute()]
    local = [temporary_folder(ctx), Path("/tmp")]
    for folder in shared if spans_nodes(ctx) else [*local, *shared]:
        try:
            space = os.statvfs(folder)
            has_files = space.f_favail >= _SCRATCH_FILES or not space.f_files
            has_room = has_files and space.f_bavail * space.f_frsize >= _SCRATCH_BYTES
            if has_room and not space.f_flag & os.ST_NOEXEC:
                made = tempfile.TemporaryDirectory(
                    prefix=".buildkit-", dir=folder, ignore_cleanup_errors=True
                )
                return Path(ctx.cleanup.enter_context(made))
        except OSError:
            continue
    raise not_tested("No folder has room for a test program.")


def _run(ctx: CheckContext, runner: Runner, argv: Argv, seconds: float) -> Completed:
    if ctx.is_stopping:
        raise not_tested("It was interrupted.")
    folder = scratch(ctx)
    # This way, files that compilers and launchers leave in TMPDIR are removed too.
    runner = runner if spans_nodes(ctx) else runner.with_env({"TMPDIR": str(folder)})
    done = runner.with_cwd(folder).capture(argv, timeout=seconds, check=False)
    if done.timed_out:
        detail = f"{Path(argv[0]).name} did not finish within {seconds:.0f} s."
        fix = "Ignore this if the machine is just busy. Otherwise the build will hang too."
        raise VerdictError(Verdict("warn", detail, fix, _transcript(done)))
    return done


def run_compiler(ctx: CheckContext, argv: Argv) -> Completed:
    return _run(ctx, compile_runner(ctx), argv, COMPILE_SECONDS)


def run_as_rank(ctx: CheckContext, argv: Argv) -> Completed:
    return _run(ctx, rank_runner(ctx), argv, min(RUN_SECONDS, ctx.site.launch.timeout))


def flags(ctx: CheckContext, variable: str) -> list[str]:
    """Splits a variable such as CFLAGS, with the value that the compile will see."""
    try:
        words = shlex.split(compile_runner(ctx).env.get(variable, ""))
    except ValueError as error:
        detail = f"{variable} cannot be split into words: {error}."
        raise VerdictError(Verdict("fail", detail, "Correct it in build.env.")) from None
    # Cray's transport library may need a GPU's driver, and only the MPI's probes need it.
    transport = ctx.host_probe.mpi.gtl_link_flags if ctx.host_probe.mpi else []
    return [word for word in words if word not in transport]


def c_compiler(ctx: CheckContext) -> list[str]:
    return [ctx.need(ctx.host_probe.c, "the C compiler").path, *flags(ctx, "CFLAGS"), "-w"]


def cxx_compiler(ctx: CheckContext) -> list[str]:
    return [ctx.need(ctx.host_probe.cxx, "the C++ compiler").path, *flags(ctx, "CXXFLAGS"), "-w"]


def include_flags(folders: Sequence[str | Path]) -> list[str]:
    # Naming /usr/include breaks the C++ library's #include_next.
    return [
        f"-I{folder}" for folder in dict.fromkeys(map(str, folders)) if folder != "/usr/include"
    ]


def failure(
    ctx: CheckContext, done: Completed, what: str, fix: str, status: Status = "fail"
) -> Verdict:
    """Quotes the most relevant line of the output, and adds what `diagnose` knows about it."""
    if ctx.vendor and (driver := missing_driver(done.output)) and not gpus_here(ctx):
        detail = f"It needs the GPU's driver, which this host lacks ({driver})."
        return Verdict("not tested", detail, "Run `doctor` on a GPU node.", _transcript(done))
    rules = [Path(name) for name in ctx.site.rules if Path(name).is_file()]
    findings = diagnose(io.BytesIO(os.fsencode(done.output)), rules)
    said = done.output
    if findings and findings[0].cause != UNKNOWN:
        said = findings[0].text
        fix += f" {findings[0].explanation} {findings[0].fix}"
    elif findings and len(said) > _QUOTED_CHARACTERS:
        said = said[max(0, said.find(findings[0].text)) :]
    said = said.replace(f"{PROBES}/", "").replace(f"{scratch(ctx)}/", "")
    quote = " ".join(said.split())[:_QUOTED_CHARACTERS] or f"it {done.ending}"
    return Verdict(status, f"{what}: {quote}", fix, _transcript(done))


def _transcript(done: Completed) -> str:
    return f"$ {shlex.join(done.argv)}\n{done.output}"
