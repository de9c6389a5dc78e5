"""Renders the report from its template, and writes it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from xml.etree.ElementTree import tostring

import jinja2

from buildkit import __version__
from buildkit.errors import InputError
from buildkit.files import check_replaceable, write_atomically
from buildkit.nightly.mail import printable
from buildkit.nightly.report import plots
from buildkit.nightly.report.history import SiteHistory, read_history
from buildkit.payload.redactor import Redactor
from buildkit.site.manifest import Manifest
from buildkit.store.runs import now
from buildkit.store.site_lookup import locate_site

_OWN_MARK = b'<meta name="generator" content="buildkit '
_FEWEST_DAYS = 14
#: A day's cell in the calendar shows at most this many entries, the latest ones.
_MOST_IN_A_DAY = 4


class _Section:
    """One site's part of the page."""

    def __init__(self, history: SiteHistory) -> None:
        self.history, entries = history, history.entries
        days = itertools.groupby(entries, lambda entry: entry.night.started.astimezone().date())
        self.by_day = {day: list(own)[-_MOST_IN_A_DAY:] for day, own in days}
        drawn = [plots.step_times(entries), plots.cache_hits(entries), *plots.allreduces(entries)]
        self.plots = [plot for plot in drawn if plot]
        self.marks = Counter(entry.mark for entry in entries)
        self.troubles = [e for e in reversed(entries) if e.night.failure or e.night.slowdowns]


def render(histories: Sequence[SiteHistory], redactor: Redactor) -> str:
    sections = [_Section(history) for history in histories]
    written = now().astimezone()
    known = [written.date(), *(day for section in sections for day in section.by_day)]
    count = max((max(known) - min(known)).days + 1, _FEWEST_DAYS)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "redacted": redactor.text,
        "xml": lambda element: tostring(element, "unicode"),
        "time": plots.time_text,
        "bytes": plots.bytes_text,
        "when": lambda time: f"{time.astimezone():%F %R}",
    }
    page = templates.get_template("page.html").render(
        sections=sections,
        days=[max(known) - timedelta(days=age) for age in reversed(range(count))],
        written=written,
        version=__version__,
    )
    return printable(page)


def write_report(
    manifests: Sequence[Manifest], environ: Mapping[str, str], output: Path, *, days: int
) -> list[SiteHistory]:
    """Replaces no file but an earlier report."""
    since = now() - timedelta(days=days)
    layouts = dict.fromkeys(locate_site(manifest, environ)[1] for manifest in manifests)
    histories = [read_history(layout, since) for layout in layouts]
    page, target = render(histories, Redactor(environ)), output.resolve()
    try:
        check_replaceable(target, _OWN_MARK, "--output")
        write_atomically(target, page)
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror}.", fix="Choose another path with --output."
        ) from error
    return histories
