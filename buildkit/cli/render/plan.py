"""The table that `plan` prints."""

import itertools
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from buildkit.cli.render.output import console
from buildkit.plan.plan import Plan

_LABEL_WIDTH = 10
_BACKENDS = {
    "buildkit": "buildkit's own MPI backend",
    "source": "the source's own MPI backend, with buildkit's safety checks (the guard)",
}


def print_plan(plan: Plan, summary: Mapping[str, Any]) -> None:
    """Whatever may hold a secret is taken from `summary`, which has none."""
    site, out, unset = plan.site, console(), summary["unset"]
    gpu = " ".join([site.gpu.vendor, *site.gpu.archs])
    layout = dict.fromkeys([summary["workspace"], summary["releases"]])
    modules = "; ".join(command.removeprefix("load ") for command in summary["modules"])
    lacks_mpi = any(variable.key.startswith("mpi.") for variable in plan.unset)
    fallbacks = [f"(else {ref})" for ref in summary["ref_fallbacks"]]
    rows: list[tuple[str, list[str]]] = [
        ("source", [*summary["source"].values(), *fallbacks]),
        ("patches", [name.rpartition("/")[2] for name in site.patches if site.compiles_source]),
        ("torch", (summary["torch"] or "").split()),
        ("backend", f"{plan.backend}: {_BACKENDS[plan.backend]}".split()),
        ("extras", summary["extras"]),
        ("modules", modules.split()),
        ("build", f"{site.build.strategy}, gpu {gpu}, in {' and '.join(layout)}".split()),
        ("python", [site.python or ""]),
        ("steps", list(plan.steps)),
        ("proof", plan.steps["smoke"].split()),
        ("variables", _assignments(summary["env"])),
        *_job_rows(summary["jobs"]),
        ("launch", [_shown(word) for word in summary["launch"]["command"]]),
        ("  with", _assignments(summary["launch"]["env"])),
        ("not set", [*unset, "(modules may set some)" if unset and site.modules else ""]),
        ("get MPI", site.mpi.obtain.split() if lacks_mpi else []),
    ]
    out.print(": ".join(filter(None, [plan.name, site.description])), style="bold")
    for label, words in rows:
        for index, line in enumerate(_fill(words, min(out.width, 120) - _LABEL_WIDTH)):
            out.print(f"{'' if index else label:<{_LABEL_WIDTH}}{line}")


def _job_rows(jobs: list[dict[str, Any]]) -> Iterator[tuple[str, list[str]]]:
    """One row for each kind of job, so a compile's spare jobs share the first one's."""
    kinds = itertools.groupby(jobs, key=lambda job: job["name"].partition("-")[0])
    for index, (kind, alike) in enumerate(kinds):
        job, *spares = alike
        facts = [
            f"{job['nodes']} node{'s' * (job['nodes'] != 1)} for {job['time']}",
            f"partition {job['partition']}" if job["partition"] else "default partition",
            *([f"QOS {job['qos']}"] if job["qos"] else []),
            f"account {job['account']}" if job["account"] else "default account",
            *job["options"],
        ]
        words = [f"{'launch --submit' if kind == 'launch' else kind}:"]
        words += [*(f"{fact}," for fact in facts[:-1]), facts[-1]]
        words += [f"(and up to {len(spares)} more if it runs out of time)"] if spares else []
        yield "" if index else "jobs", words


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={_shown(value)}" for name, value in variables.items()]


def _shown(value: str) -> str:
    return shlex.quote(value) if " " in value else value


def _fill(words: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for word in filter(None, words):
        if lines and len(lines[-1]) + len(word) < width:
            lines[-1] += " " + word
        else:
            lines.append(word)
    return lines
