"""`cancel` and `job`, and what `status` and `launch` show of a scheduler's jobs."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context

from buildkit.cli.command import command, open_site
from buildkit.cli.outcomes import run_and_show
from buildkit.cli.output import console, print_json, print_rows
from buildkit.errors import CommandError, InputError

if TYPE_CHECKING:
    from buildkit.launch.options import LaunchOptions
    from buildkit.pipeline.jobs.launch_job import Submission
    from buildkit.site.layout import Layout
    from buildkit.site.manifest import Manifest


@command()
def cancel(_: Context, site: str = "", set_: Sequence[str] = (), json_: bool = False) -> None:
    """End the jobs that `build` or `nightly` submitted. What they compiled is kept.

    Example: buildkit cancel --site vista
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.jobs.follow import cancel as cancel_chain
    from buildkit.store.chains import Chain
    from buildkit.store.site_lookup import locate_site

    chain = Chain.latest(locate_site(open_site(site, set_), os.environ)[1])
    jobs = cancel_chain(chain, os.environ, ConsoleReporter(console(stderr=True))) if chain else []
    if json_:
        print_json({"cancelled": jobs})
    else:
        console().print(f"Cancelled {', '.join(jobs)}." if jobs else "The site has no live jobs.")


@command(chain="The chain's folder.", name="The job: check, compile-1 and so on, or prove.")
def job(_: Context, chain: str = "", name: str = "") -> None:
    """Do one job of a submitted build. The job scripts call this.

    Example: buildkit job --chain $WORK/buildkit/vista/jobs/ID --name prove
    """
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.jobs.worker import run_job

    if not chain:
        raise InputError("No chain was given.", fix="Run a script from the site's jobs/ folder.")
    run_job(Path(chain).absolute(), name, os.environ, ConsoleReporter(console()))


def follow_jobs(site: str, overrides: Sequence[str], as_json: bool) -> None:
    """Shows the site's latest chain from its start, and ends as `build` would."""
    from buildkit.pipeline.jobs.follow import follow
    from buildkit.store.chains import Chain
    from buildkit.store.site_lookup import locate_site

    settings, layout = locate_site(open_site(site, overrides), os.environ)
    if not (chain := Chain.latest(layout)):
        raise InputError(f"{layout.site} has no jobs to follow.", fix="Leave out --follow.")
    run_and_show(
        lambda reporter: follow(chain, os.environ, reporter, rules=settings.rules),
        site,
        overrides,
        as_json,
    )


def describe_jobs(layout: Layout) -> list[dict[str, str]]:
    """The jobs of the site's latest chain."""
    from buildkit.store.chains import Chain

    if not (chain := Chain.latest(layout)):
        return []
    from buildkit.pipeline.jobs.status import batch_of, job_states, standing

    try:
        is_over = standing(chain, {}).is_over
        states = {} if is_over else batch_of(chain, os.environ).states(chain.ids)
    except CommandError:
        states = {}
    return [
        {
            "name": job.name,
            "id": job.id,
            "state": state.state,
            "detail": state.reason,
            "script": str(chain.file(job, "sh")),
            "output": str(chain.file(job, "out")),
        }
        for job, state in job_states(chain, states)
    ]


def print_jobs(jobs: Sequence[dict[str, str]]) -> None:
    if any(job["state"] not in ("completed", "not needed") for job in jobs):
        keys = ("name", "id", "state", "detail")
        print_rows([["job", *keys[1:]], *([job[key] for key in keys] for job in jobs)], header=True)
        console().print(f"Their scripts and output are in {Path(jobs[0]['script']).parent}")


def submit_launch(
    manifest: Manifest, options: LaunchOptions, submission: Submission, *, detach: bool
) -> int:
    """Returns the program's status."""
    from buildkit.cli.progress import ConsoleReporter
    from buildkit.pipeline.jobs.launch_job import prepare_job
    from buildkit.redaction import Redactor

    def show(chunk: bytes) -> None:
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()

    ready = prepare_job(manifest, os.environ, options, submission)
    if options.dry_run:
        show(os.fsencode(Redactor(os.environ, options.variables).text(ready.text)))
        return 0
    job_id, out = ready.submit(), console(stderr=True)
    out.print(f"Job {job_id} is submitted. Its output goes to {ready.shape.output}")
    if ready.selection and (ready.selection.is_explicit or not options.container):
        out.print(f"It will use {ready.selection}.")
    if detach:
        print(job_id)
        return 0
    return ready.follow(job_id, ConsoleReporter(out), show)


def arguments_in_the_job() -> list[str]:
    """This command line, without the flags that the job does not need or gets in another way."""
    with_value = ("--site", "--time", "--account", "--partition", "--set", "--flags-file", "-x")
    words = iter(sys.argv[sys.argv.index("launch") + 1 :])
    kept: list[str] = []
    for word in words:
        flag, equals, _ = word.partition("=")
        if word == "--":
            return [*kept, word, *words]
        if flag in with_value and not equals:
            next(words)
        elif flag not in (*with_value, "--submit", "--detach", "--dry-run") and word[:2] != "-x":
            kept.append(word)
            if word == "--mpiarg":  # Its value may look like one of our flags.
                kept.append(next(words))
    raise InputError("No program was given.", fix="Write it after `--`: -- python train.py")
