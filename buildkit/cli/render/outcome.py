"""Runs a build or a proof with a progress display, and prints its outcome."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from invoke.exceptions import Exit

from buildkit.bench.cell import Cell
from buildkit.cli.render.output import console, own_command, print_json
from buildkit.cli.render.progress import ConsoleReporter
from buildkit.errors import ProofError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.outcome import Outcome
from buildkit.pipeline.runner import UnprovedError


def run_and_show(
    operation: Callable[[Reporter], Outcome],
    site: str,
    overrides: Sequence[str],
    as_json: bool,
    cells: Sequence[Cell] = (),
) -> None:
    """`cells` is filled while the operation runs, by `smoke --full`."""
    site_flags = [
        *(["--site", site] if site else []),
        *(w for o in overrides for w in ("--set", o)),
    ]
    try:
        outcome = operation(ConsoleReporter(console(stderr=as_json)))
    except UnprovedError as error:
        request = error.request
        promote = [] if request.keep_current else ["--promote"]
        where = "In a job on two GPU nodes" if request.site.scheduler else "Where the ranks can run"
        finish = own_command("smoke", *site_flags, "--build", request.build.id, *promote)
        error.fix = f"{where}, finish the proof with: {finish}"
        raise
    if as_json:
        _print_outcome_json(outcome, cells)
    else:
        _print_outcome(outcome, cells, site_flags)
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
            "cells": [dataclasses.asdict(cell) for cell in cells],
        }
    )


def _print_outcome(outcome: Outcome, cells: Sequence[Cell], site_flags: list[str]) -> None:
    out, build = console(), outcome.build
    if not build:
        out.print(f"\nLogs: {outcome.logs}")
        if outcome.chain and not outcome.chain.result(outcome.chain.spec.jobs[0]):
            out.print(f"Job scripts and their output: {outcome.chain.folder}")
            out.print(f"Follow the jobs: {own_command('status', *site_flags, '--follow')}")
            out.print(f"Or end them: {own_command('cancel', *site_flags)}")
        return
    if cells:
        from buildkit.cli.render.bench import print_matrix

        print_matrix(cells)
        return
    state = "proved" if outcome.proof else "installed, and not proved"
    out.print(f"\nBuild {build.id} is {state}: {build.prefix}", style="bold")
    if build.record.lacks:
        out.print(
            f"It lacks {', '.join(build.record.lacks)}: name them in the manifest to add them."
        )
    if outcome.proof:
        chosen = [] if outcome.is_current else ["--build", build.id]
        launch = own_command("launch", *site_flags, *chosen, "--per-node", "2")
        out.print(f"Run a program on two ranks:\n  {launch} -- python train.py")
        out.print(
            f'Or use it in this shell:\n  eval "$({own_command("env", *site_flags, *chosen)})"'
        )
