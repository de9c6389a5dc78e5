"""Runs a build or a proof with a progress display, and prints its outcome."""

import os
import sys
from collections.abc import Callable, Sequence

from invoke.exceptions import Exit

from buildkit.bench.cell import Cell
from buildkit.cli.render.output import console, own_command, print_json
from buildkit.cli.render.progress import ConsoleReporter
from buildkit.errors import ProofError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.outcome import Outcome
from buildkit.pipeline.runner import UnprovedError
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.manifest import Manifest


def run_and_show(
    operation: Callable[[Reporter], Outcome],
    manifest: Manifest,
    site: str,
    overrides: Sequence[str],
    as_json: bool,
    cells: Sequence[Cell] = (),
) -> None:
    """`cells` is filled while the operation runs, by `smoke --full`."""
    site_flags = ["--site", site] if site else []
    site_flags += [word for override in overrides for word in ("--set", override)]
    try:
        outcome = operation(ConsoleReporter(console(stderr=as_json)))
    except UnprovedError as error:
        request = error.request
        promote = [] if request.keep_current else ["--promote"]
        where = (
            "In a job on two GPU nodes"
            if request.site.scheduler
            else "On a host where the ranks can run"
        )
        finish = own_command("smoke", *site_flags, "--build", request.build.id, *promote)
        error.fix = f"{where}, finish the proof with: {finish}"
        raise
    if as_json:
        _print_outcome_json(outcome, cells)
    else:
        _print_outcome(outcome, manifest, cells, site_flags)
    if any(cell.is_fault for cell in cells):
        raise Exit(code=ProofError.exit_code)


def _print_outcome_json(outcome: Outcome, cells: Sequence[Cell]) -> None:
    build = outcome.build
    print_json(
        {
            "id": build and build.id,
            "prefix": build and build.prefix,
            "current": outcome.is_current,
            "lacks": build.record.lacks if build else [],
            "backend": build and (build.record.lock.backend or "unguarded"),
            "proof": outcome.proof and outcome.proof.model_dump(),
            "logs": outcome.logs,
            "jobs": [job.model_dump() for job in outcome.chain.spec.jobs] if outcome.chain else [],
            "cells": cells,
        }
    )


def _print_outcome(
    outcome: Outcome, manifest: Manifest, cells: Sequence[Cell], site_flags: list[str]
) -> None:
    out, build = console(), outcome.build
    if not build:
        out.print(f"\nLogs: {outcome.logs}")
        if outcome.chain and not outcome.chain.result(outcome.chain.spec.jobs[0]):
            out.print(f"Job scripts and their output: {outcome.chain.folder}")
            out.print(f"Follow the jobs: {own_command('status', *site_flags, '--follow')}")
            out.print(f"Or cancel them: {own_command('cancel', *site_flags)}")
        return
    if cells:
        from buildkit.cli.render.bench import print_matrix

        print_matrix(cells)
        return
    state = "proved" if outcome.proof else "installed, and not proved"
    out.print(f"\nBuild {build.id} is {state}: {build.prefix}", style="bold")
    if build.record.lacks:
        out.print(
            f"It was built without {', '.join(build.record.lacks)}. To add one, set its `home` in "
            "the manifest."
        )
    if outcome.proof:
        chosen = [] if outcome.is_current else ["--build", build.id]
        where, placement = first_launch(manifest)
        launch = own_command("launch", *site_flags, *chosen, *placement)
        out.print(f"Run a program {where}:\n  {launch} -- python train.py")
        out.print(
            f'Or use it in this shell:\n  eval "$({own_command("env", *site_flags, *chosen)})"'
        )


def first_launch(manifest: Manifest) -> tuple[str, list[str]]:
    """Where a first launch would run, and its flags. From a login node, it has to be a job."""
    scheduler = manifest.resolve(os.environ)[0].scheduler
    if not scheduler or current_allocation(os.environ) or "--here" in sys.argv:
        return "on two ranks", ["--per-node", "2"]
    has_account = any(each.startswith("scheduler.account=") for each in manifest.overrides)
    account = ["--account", scheduler.account] if has_account and scheduler.account else []
    return "as a job on two nodes", ["--submit", "--nodes", "2", *account]
