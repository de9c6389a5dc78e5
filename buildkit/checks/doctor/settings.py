"""Checks of the manifest against its surroundings: modules, variables and tuning."""

from collections.abc import Iterator
from pathlib import Path

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.verdict import Verdict, combine, not_tested
from buildkit.checks.variable_names import corrected_name, is_build_switch, is_run_time_variable
from buildkit.machine.binaries import library_mentions
from buildkit.site.model import MANAGED_VARIABLES
from buildkit.site.variables import UNEXPANDED
from buildkit.toolchain.build_variables import intended_variables

_MPICH_FAMILY_PREFIXES = ("MPIR_CVAR_", "MVP_", "MV2_")


def modules(ctx: CheckContext) -> Verdict | None:
    ctx.report_missing("modules")
    if any(UNEXPANDED.search(command) for command in ctx.site.modules):
        raise not_tested("A variable in `modules` is not set.")
    loaded = ctx.host_probe.environment.from_modules.get("LOADEDMODULES", "").replace(":", " ")
    return Verdict("pass", f"Loaded: {loaded or 'none'}") if ctx.site.modules else None


def unset_variables(ctx: CheckContext) -> Verdict:
    ctx.report_missing("variables")
    return Verdict("pass", "Every ${NAME} that a build needs has a value.")


def build_variables(ctx: CheckContext) -> Verdict:
    return combine([*_misnamed(ctx), *_ignored_exports(ctx)], "No name is misspelt or misplaced.")


def _where_to_set(name: str) -> str:
    key = MANAGED_VARIABLES.get(name)
    return f"set `{key}`, which gives {name}" if key else f"set {name} in build.env"


def _misnamed(ctx: CheckContext) -> Iterator[Verdict]:
    for name in ctx.site.build.env:
        if meant := corrected_name(name):
            detail = f"PyTorch ignores {name} in build.env: the name is {meant}."
            yield Verdict("warn", detail, f"Remove {name}, and {_where_to_set(meant)}.")
        elif is_run_time_variable(name):
            detail = f"{name} is read at run time, but build.env applies only to the compile."
            yield Verdict("warn", detail, f"Move {name} to launch.env.")


def _ignored_exports(ctx: CheckContext) -> Iterator[Verdict]:
    """People export these out of habit, and the compile starts from a clean environment."""
    environment = ctx.host_probe.environment
    passed = {**environment.from_modules, **intended_variables(ctx.site)}
    for name, value in environment.environ.items() if ctx.is_full else ():
        meant = corrected_name(name) if "ARCH" in name or name.startswith("USE_") else None
        if meant and is_build_switch(meant):
            detail = f"PyTorch ignores the exported {name}: the name is {meant}."
            yield Verdict("warn", detail, f"Unset {name}, and {_where_to_set(meant)}.")
        elif is_build_switch(name) and value not in (passed.get(name), str(ctx.site.build.jobs)):
            detail = f"The exported {name}={value} is not passed to the compile."
            yield Verdict("warn", detail, f"To use it, {_where_to_set(name)}.")


def mpi_tuning(ctx: CheckContext) -> Verdict | None:
    env = ctx.site.launch.env
    tuning = {name: value for name, value in env.items() if name.startswith(_MPICH_FAMILY_PREFIXES)}
    if not tuning:
        return None
    mpi = ctx.mpi
    library, title = Path(mpi.library), f"{mpi.flavor} {mpi.version} in {mpi.home}"
    plus_only = [
        name
        for name, value in tuning.items()
        if value.startswith("osu_") and not library_mentions(library, value.encode())
    ]
    verdicts = []
    if plus_only:
        # An unknown name is ignored, but an unknown value of a known one aborts MPI_Init.
        is_read = library_mentions(library, *map(str.encode, plus_only))
        is_fatal = is_read and mpi.family.aborts_on_unknown_algorithm
        settings = ", ".join(f"{name}={tuning[name]}" for name in plus_only)
        effect = "would abort at start-up" if is_fatal else "does not have it"
        verdicts.append(
            Verdict(
                "fail" if is_fatal else "warn",
                f"{settings} is for MVAPICH-Plus, and {title} {effect}.",
                f"Remove {', '.join(plus_only)} from launch.env, or point mpi.home at "
                f"MVAPICH-Plus. {ctx.site.mpi.obtain}".strip(),
            )
        )
    others = [n for n in tuning if n not in plus_only and mpi.family.reports_unread_tuning]
    if ignored := [name for name in others if not library_mentions(library, name.encode())]:
        detail = f"{title} does not know {', '.join(ignored)}."
        fix = "Remove those from launch.env: they are misspelt, or for another MPI."
        verdicts.append(Verdict("warn", detail, fix))
    return combine(verdicts, f"launch.env suits {title}.")
