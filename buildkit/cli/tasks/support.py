"""`bundle` and `diff`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from invoke.context import Context
from invoke.exceptions import Exit

from buildkit import shipped
from buildkit.cli.command import command
from buildkit.cli.output import console, print_json
from buildkit.errors import InputError

if TYPE_CHECKING:
    from buildkit.support.comparison import Difference

_OTHERS_SHOWN = 12
_SHOWN_WIDTH = 300


@command(
    build="This build. Default: the active one, else a last attempt that failed, else `current`.",
    python="Inspect this Python's torch instead of a site, also one that fails on import.",
    script="A job or install script, with the Python files that it starts. Repeatable.",
    log="A log, or a folder of logs. Repeatable.",
    source="The checkout that torch was built in by hand.",
    job="A job's id, for its record, script and output. Default: the job that this runs in.",
    note="Your own words: the smallest case that fails, when it last worked, what changed.",
    output="The .tar.gz to write. Default: a new name in this folder.",
    seconds="How long to wait for programs, such as a slow import. Default: 20.",
    collector="Instead, write the single-file collector here, for a user who lacks this tool.",
)
def bundle(
    _: Context,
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
    """Collect all that support staff ask for in one small archive, without secrets.

    Example: buildkit bundle --python ~/env/bin/python --script job.sh --log slurm-4211.out
    """
    from buildkit.payload.collector import SECONDS, Request
    from buildkit.support.collection import collect_install, collect_site

    if collector:
        _hand_over_collector(Path(collector).expanduser(), json_)
        return
    if python and (site or build or set_):
        raise InputError("--python does not go with --site, --build or --set.", fix="Use either.")
    if seconds and not seconds.isdecimal():
        raise InputError(f"--seconds {seconds} is no whole number.", fix="Give one such as 120.")
    request = Request(python, script, log, source, job, note, output, int(seconds or SECONDS))
    if python:
        made = collect_install(request, os.environ)
    else:
        made = collect_site(
            site or _this_site(), request, os.environ, overrides=set_, build_id=build
        )
    out = console(stderr=json_)
    if attempt := made.contents.attempt:
        about = f"Build {attempt.build}" if attempt.build else "The last attempt"
        out.print(f"{about} of {attempt.site}: {attempt.state}.", style="bold")
    for line in made.listing:
        out.print(line)
    for finding in made.findings[:1]:
        out.print(f"\nLikely cause: {finding.explanation}\nfix: {finding.fix}")
    if json_:
        index = made.contents.model_dump(mode="json", include={"files", "notes", "attempt"})
        findings = [dataclasses.asdict(finding) for finding in made.findings]
        print_json({"path": made.archive, **index, "findings": findings})


def _this_site() -> str:
    from buildkit.site.search import default_site

    try:
        return default_site(os.environ)
    except InputError as error:
        fix = f"{error.fix} For a torch that this tool did not make, add --python PATH."
        raise InputError(error.message, fix=fix) from None


def _hand_over_collector(path: Path, json_: bool) -> None:
    path = path / "collector.py" if path.is_dir() else path
    text = (shipped.PAYLOAD / "collector.py").read_text()
    try:
        if not path.exists():
            path.write_text(text)
        elif path.read_text(errors="replace") != text:
            raise InputError(f"{path} exists already.", fix="Remove it, or name another file.")
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}.", fix="Check the path."
        ) from error
    console(stderr=json_).print(
        f"Wrote {path}. Send it with this line, which needs only Python 3.6:\n"
        f"  python3 {path.name} --python PATH/TO/YOUR/python --script JOB.sh --log JOB.out"
    )
    if json_:
        print_json({"path": path.absolute()})


@command(
    a="A bundle, a record, a build (its folder, its id, `current` or SITE:ID), or a site.",
    b="Another of those.",
    site="The site whose builds are named by their id alone.",
    all_="List every difference, the noise too.",
)
def diff(
    _: Context, a: str, b: str, site: str = "", all_: bool = False, json_: bool = False
) -> None:
    """Compare two builds, records, bundles or sites. Returns 1 if they differ.

    Example: buildkit diff ticket-4211.tar.gz vista
    """
    from buildkit.support.archive import printable
    from buildkit.support.comparison import compare
    from buildkit.support.views import open_view

    views = [open_view(name, os.environ, site) for name in (a, b)]
    found = compare(*views)
    real = [difference for difference in found if difference.weight != "noise"]
    titles = [printable(view.title) for view in views]
    if json_:
        listed = [dataclasses.asdict(difference) for difference in found]
        sides = {"a": titles[0], "b": titles[1], "same": not real}
        print_json(sides | {"differences": listed[: len(real)], "noise": listed[len(real) :]})
    else:
        console().print(f"A: {titles[0]}\nB: {titles[1]}")
        print_differences(found, everything=all_)
    if real:
        raise Exit(code=1)


def print_differences(found: Sequence[Difference], *, everything: bool = False) -> None:
    out = console()
    limits = {"likely": len(found), "other": _OTHERS_SHOWN, "noise": 0}
    headings = {"likely": "Likely to matter", "other": "Also different", "noise": "Noise"}
    if all(difference.weight == "noise" for difference in found):
        out.print("\nNo difference that matters.", style="bold")
    for weight, heading in headings.items():
        group = [difference for difference in found if difference.weight == weight]
        shown = group if everything else group[: limits[weight]]
        if shown:
            out.print(f"\n{heading}:", style="bold")
        for difference in shown:
            out.print(f"  {difference.what}")
            for side, value in (("A", difference.a or "none"), ("B", difference.b or "none")):
                is_whole = everything or len(value) <= _SHOWN_WIDTH
                out.print(f"    {side}: {value if is_whole else value[:_SHOWN_WIDTH] + '...'}")
        if hidden := len(group) - len(shown):
            kind = "of users' names, folders, hosts and job ids" if weight == "noise" else "more"
            out.print(f"\nFolded away: {hidden} {kind}. diff --all lists them.", style="dim")
