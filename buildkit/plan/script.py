"""A plan as a bash script: the same commands and variables, without the caches and the store."""

from collections.abc import Mapping, Sequence

from buildkit import shipped
from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED
from buildkit.pipeline.script_writer import ScriptWriter
from buildkit.pipeline.steps import STEPS
from buildkit.plan.plan import make_plan
from buildkit.site.manifest import Manifest
from buildkit.source.patches import PatchSeries


def as_script(manifest: Manifest, environ: Mapping[str, str], series: Sequence[PatchSeries]) -> str:
    """The script holds no secret. It reads each from its environment, and stops without it."""
    redactor = Redactor(environ, *manifest.resolve(environ)[0].variable_sections)
    # Each secret variable expands to its own ${NAME}, so the script never holds its value.
    secrets = {name for name, value in redactor.variables(environ).items() if REMOVED in value}
    plan = make_plan(manifest, {**environ, **{name: f"${{{name}}}" for name in secrets}})
    site = plan.site
    writer = ScriptWriter(site, series, plan.env, plan.unset, secrets, redactor)
    lines = ["#!/bin/bash", f"# Builds {plan.name!r} in a new folder below the current one."]
    lines += [
        "# It submits no job, and ends by starting two ranks. On a cluster, run it inside a job.",
        "# It needs a network, the site's compilers and MPI, and buildkit's files in this folder:",
        f"#   {str(shipped.PAYLOAD)!r}",
    ]
    lines += [f"# build.backend: {plan.backend}"]
    lines += [f"# It leaves out the extras: {', '.join(site.extras)}."] if site.extras else []
    steps = (line for step in STEPS if step.applies_to(site) for line in step.shell(writer))
    return "\n".join([*lines, "set -eo pipefail", *steps, ""])
