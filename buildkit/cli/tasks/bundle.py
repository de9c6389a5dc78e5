import os
from collections.abc import Sequence
from pathlib import Path

from buildkit.cli.command import command
from buildkit.cli.flags import parse_count, site_in_use
from buildkit.cli.render.output import console, fix_line, print_json
from buildkit.errors import InputError


@command(
    build="The build's id. Default: the active build, else the last attempt if it failed, else the "
    "current build.",
    python="Inspect this Python's torch instead of a site's build, even if it fails to import.",
    script="Include this job or install script, and the Python files that it starts. Repeatable.",
    log="A log, or a folder of logs. Repeatable.",
    source="The checkout that torch was built in by hand.",
    job="Include this job's record, script and output. Default: the job that this command runs in.",
    note="Your own words: the smallest case that fails, when it last worked, what changed.",
    output="The .tar.gz to write. Default: a new name in this folder.",
    seconds="How long to wait for programs, such as a slow import. Default: 20.",
    collector="Collect nothing, but write the single-file collector to this path, for a user who "
    "does not have buildkit.",
)
def bundle(
    site: str = "",
    set_: Sequence[str] = (),
    build: str = "",
    python: str = "",
    script: Sequence[str] = (),
    log: Sequence[str] = (),
    source: str = "",
    job: str = "",
    note: str = "",
    output: str = "",
    seconds: str = "",
    collector: str = "",
    json_: bool = False,
) -> None:
    """Collect what support staff need in one small archive, without secrets.

    Example: buildkit bundle --python ~/env/bin/python --script job.sh --log slurm-4211.out
    """
    from buildkit.payload.collector_parts.request import SECONDS, BundleRequest
    from buildkit.support.collection import collect_install, collect_site
    from buildkit.support.collector_file import write_collector

    out = console(stderr=json_)
    if collector:
        path = write_collector(Path(collector).expanduser())
        out.print(
            f"Wrote {path}. Send it with this line, which needs only Python 3.6:\n"
            f"  python3 {path.name} --python PATH/TO/YOUR/python --script JOB.sh --log JOB.out"
        )
        if json_:
            print_json({"path": path.absolute()})
        return
    if python and (site or build or set_):
        raise InputError(
            "--python cannot be combined with --site, --build or --set.",
            fix="Leave out --python, or the others.",
        )
    patience = parse_count(seconds, "--seconds", 999_999_999) or SECONDS
    if not python and not site:
        site, python = _in_use(needs_site=bool(build or set_))
    request = BundleRequest(python, script, log, source, job, note, output, patience)
    if python:
        made = collect_install(request, os.environ)
    else:
        made = collect_site(site, request, os.environ, overrides=set_, build_id=build)
    if attempt := made.contents.attempt:
        about = f"Build {attempt.build}" if attempt.build else "The last attempt"
        out.print(f"{about} of {attempt.site}: {attempt.state}.", style="bold")
    for line in made.listing:
        out.print(line)
    for finding in made.findings[:1]:
        out.print(f"\nLikely cause: {finding.explanation}\n{fix_line(finding.fix)}")
    if json_:
        index = made.contents.model_dump(mode="json", include={"files", "notes", "attempt"})
        print_json({"path": made.archive, **index, "findings": made.findings})


def _in_use(*, needs_site: bool) -> tuple[str, str]:
    """The site in use or, where there is none, the Python of the active environment."""
    from buildkit.support.active_python import active_python

    try:
        return site_in_use(), ""
    except InputError as error:
        if not needs_site and (python := active_python(os.environ)):
            return "", python
        fix = f"{error.fix} For a torch that buildkit did not build, add --python PATH."
        raise InputError(error.message, fix=fix) from None
