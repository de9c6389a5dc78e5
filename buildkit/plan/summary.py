"""A plan as plain data without secrets: what `plan --json` prints, and what its table shows."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from buildkit.launch.detection import presumed_launcher
from buildkit.launch.launchers import RankRequest
from buildkit.launch.options import LaunchOptions
from buildkit.launch.runtime import open_runtime
from buildkit.machine.environment import Environment
from buildkit.payload.redactor import Redactor
from buildkit.pipeline.jobs.scripts import refuse_secret_options
from buildkit.plan.plan import Plan
from buildkit.schedulers import SCHEDULERS, batch_system
from buildkit.schedulers.base import JobShape, clock
from buildkit.site.manifest import Manifest
from buildkit.site.source import NO_SOURCE
from buildkit.source.addresses import without_credentials


def summarize_plan(plan: Plan, manifest: Manifest, environ: Mapping[str, str]) -> dict[str, Any]:
    site, source = plan.site, plan.site.source if plan.site.needs_source else NO_SOURCE
    redactor = Redactor(environ, *site.variable_sections)
    place = {source.kind: without_credentials(source.location)} if source.location else {}
    located = {"git": None, **place, "ref": source.ref}
    summary: dict[str, Any] = redactor.data(
        {
            "site": plan.name,
            "strategy": site.build.strategy,
            "backend": plan.backend,
            "source": located,
            "ref_fallbacks": source.ref_fallbacks,
            "torch": plan.torch,
            "extras": list(site.extras),
            "modules": site.modules,
            "env": plan.env,
            "unset": sorted({variable.name for variable in plan.unset}),
            "steps": [{"name": name, "detail": text} for name, text in plan.steps.items()],
            "jobs": _charges(plan, environ),
            "launch": {"command": _launch_line(plan, manifest, environ), "env": site.launch.env},
            "workspace": str(plan.layout.workspace),
            "releases": str(plan.layout.releases),
        }
    )
    return summary


def _charges(plan: Plan, environ: Mapping[str, str]) -> list[dict[str, object]]:
    """Returns each job's charge. It also raises if a job's script could not be generated."""
    if not (scheduler := plan.site.scheduler):
        return []
    batch = batch_system(scheduler.kind, Environment(environ).runner())
    for shape in plan.jobs:
        refuse_secret_options(shape, environ)
        batch.header(shape)
    return [charge_of(shape, scheduler.kind, environ) for shape in plan.jobs]


def _launch_line(plan: Plan, manifest: Manifest, environ: Mapping[str, str]) -> list[str]:
    """Returns a sample command with a rank per GPU, on two nodes if the site has a scheduler."""
    site = plan.site
    options = LaunchOptions(dry_run=True, ignores_active=True)
    family = open_runtime(manifest, environ, options).family
    launcher = presumed_launcher(site.launch, family, site.mpi.home)
    nodes, per_node = 2 if site.scheduler else 1, site.gpu.per_node
    hostfile = None if launcher.kind == "srun" else Path("HOSTS")
    return [*launcher.command(RankRequest(nodes * per_node, nodes, per_node, hostfile)), "PROGRAM"]


def charge_of(shape: JobShape, kind: str, environ: Mapping[str, str]) -> dict[str, object]:
    """What the scheduler will read from the job's script. None stands for its default."""
    system = SCHEDULERS[kind]
    options = [" ".join(words) for words in system.options(shape)]
    # The site's own options come last in a script, so they override the manifest's keys.
    given = {
        key: match[1]
        for key, pattern in system.option_patterns.items()
        for option in options
        if (match := re.search(pattern, option))
    }

    def chosen(key: str) -> str | None:
        own: str | None = getattr(shape.settings, key)
        # An exported variable overrides the script, but submission unsets it if the manifest sets
        # the key.
        exported = None if own else system.exported_setting(key, environ)
        return exported or given.get(key) or own

    return {
        "name": shape.name.removeprefix("buildkit-"),
        **{key: chosen(key) for key in ("partition", "account", "qos")},
        "nodes": int(given.get("nodes", shape.nodes)),
        "time": given.get("time") or clock(shape.seconds),
        "options": options,
    }
