"""`report`, on generated nights."""

import html
import random
import re
import subprocess
from html.parser import HTMLParser

import pytest

from benchmarks.releases import FAULTS, LARGE, fake_history, fake_proof, fake_run, step
from buildkit.errors import InputError
from buildkit.nightly.nights import Allreduce, Commit, Night, NightFailure, read_nights, save_night
from buildkit.nightly.report import plots
from buildkit.nightly.report.history import HistoryEntry, read_history
from buildkit.nightly.report.page import write_report
from buildkit.plot import Axis
from buildkit.site.layout import Layout
from buildkit.store.runs import CacheUse, Diagnosis
from tests import components
from tests.releases.conftest import ago

PIECES = [*"<>&\"'`=/ é漢", "</pre>", "</title>", "</svg>", "<!--", "]]>", "{{ 7*7 }}", "&amp;"]
PIECES += ["<script>document.write(1)</script>", "<img src=x>", '" onclick="x', "<b>"]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [own[attribute] for _, own in self.tags if attribute in own]

    @property
    def shape(self):
        return [(tag, sorted(own)) for tag, own in self.tags]


def night(days, outcome="built", **facts):
    when = ago(days)
    names = {"id": f"{when:%Y%m%d-%H%M%S}", "site": "test", "host": "h"}
    return Night(**names, started=when, finished=when, outcome=outcome, **facts)


def test_several_sites_share_a_page_with_each_failures_diagnosis(kit, site):
    other = Layout("other", site.home, site.home, None)
    for layout in (site.layout, other):
        fake_history(layout, 70)
    kit.site({"extends": str(site.path)}, "other")
    kit.site({"extends": str(site.path)}, "unused")
    kit.run("report", "--site", site.path, "--site", "other", "--site", "unused", "--days", "61")
    page = Page((kit.folder / "report.html").read_text())
    nights = [n for p in (site.layout, other) for n in read_nights(p) if n.started > ago(61)]
    cells = [own["class"] for tag, own in page.tags if tag == "a" and "class" in own]
    assert len(cells) == len(nights)
    failed = [n for n in nights if n.outcome == "failed"]
    assert cells.count("failed") == len(failed) > 0
    assert sum(page.text.count(fault.text) for fault in FAULTS.values()) == len(failed)
    titles = ["Step times", "Compiler cache hit rate", "Allreduce of 8 B", "Allreduce of 64 MiB"]
    assert page.values("aria-label") == ["Sites by nights", *titles, *titles]
    assert "Nothing ran" in page.text
    assert set(page.values("href")) <= {f"#{name}" for name in page.values("id")}
    assert not page.values("src")


def test_builds_by_hand_stand_between_the_nights(site):
    def by_hand(days, *steps, proof=None):
        made = fake_run(site.layout, "build", ago(days), "b", steps)
        if proof:
            fake_run(site.layout, "proof", ago(days - 0.01), "b", [step("smoke")], proof, made.logs)
        return made

    proof = fake_proof({8: 1e-5})
    by_hand(5, step("fetch"))
    by_hand(4, step("compile", "failed", diagnosis=FAULTS["compile"]))
    by_hand(3, step("install"), proof=proof)
    save_night(site.layout, night(2, "unchanged", runs=[by_hand(2, step("fetch")).id]))
    by_hand(1, step("install", "reused"), proof=proof)
    fake_run(site.layout, "use", ago(0.5), "b")
    entries = read_history(site.layout, ago(9)).entries
    assert [e.mark for e in entries] == ["not proved", "failed", "built", "unchanged", "unchanged"]
    assert [e.by_hand for e in entries] == [True, True, True, False, True]
    assert entries[1].night.failure.diagnosis == FAULTS["compile"]


def test_points_and_bars_stand_where_the_axis_says():
    steps = [
        step("fetch", seconds=60),
        step("compile", seconds=180, cache=CacheUse(hits=3, misses=1)),
    ]
    timed = Allreduce(device="cpu", placement="one node", seconds={LARGE: 0.004})
    entries = [
        HistoryEntry(night(2, "failed"), False),
        HistoryEntry(night(1, steps=steps, allreduce=timed), False),
    ]

    def drawn(plot):
        """The height of each labelled grid line, and the last series' path."""
        svg = plot.draw()
        levels = {text.text: float(text.get("y")) - 4 for text in svg.iter("text")}
        return levels, svg.findall("path")[-1].get("d")

    levels, bars = drawn(plots.step_times(entries))
    assert bars.startswith(f"M44.00 {levels['1 min']}V{levels['4 min']}")
    levels, dots = drawn(plots.cache_hits(entries))
    assert dots == f"M60.0,{levels['75 %']}h0"
    levels, dots = drawn(*plots.allreduces(entries))
    assert dots == f"M60.0,{levels['4 ms']}h0"
    assert plots.step_times(entries[:1]) is plots.cache_hits(entries[:1]) is None


def test_a_logarithmic_axis_spaces_its_powers_of_ten_evenly():
    axis = Axis.powers_of_ten([0.3, 4000])
    assert list(axis.ticks.values()) == ["0.1", "1", "10", "100", "1,000", "10,000"]
    assert list(map(axis.fraction, axis.ticks)) == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 1])


def page_of(site, texts, name):
    for days in range(1, 9):
        found = Diagnosis(log=next(texts), line=1, text=next(texts), explanation=next(texts))
        failure = NightFailure(exit_code=5, error=next(texts), step=next(texts), fix=next(texts))
        facts = {key: [next(texts)] for key in ("reasons", "machine_changes")}
        facts["commits"] = [Commit(id="0", author=next(texts), subject=next(texts))]
        facts["failure"] = failure.model_copy(update={"diagnosis": found})
        facts["allreduce"] = Allreduce(device=next(texts), placement="x", seconds={8: 1})
        made = night(days, "failed", build=next(texts), steps=[step(next(texts))], **facts)
        save_night(site.layout, made.model_copy(update={"id": f"{9 - days}"}))
    write_report([site.manifest()], site.env, site.home / name, days=9)
    return site.home / name


@pytest.mark.parametrize("parser", ["python", pytest.param("chromium", marks=pytest.mark.slow)])
def test_text_stays_text(site, parser):
    def parsed(path):
        if parser == "python":
            return Page(path.read_text())
        options = ["--headless", "--no-sandbox", f"--user-data-dir={site.home}/browser"]
        offline = ["unshare", "--net", components.program("chromium")]
        return Page(subprocess.check_output([*offline, *options, "--dump-dom", path], text=True))

    dice = random.Random(3)
    texts = [f"{n}" + "".join(dice.choices(PIECES, k=4)) for n in range(8 * 13)]
    plain = parsed(page_of(site, map(str, range(len(texts))), "plain.html"))
    hostile = parsed(page_of(site, iter(texts), "hostile.html"))
    assert hostile.shape == plain.shape
    assert [text for text in texts if text not in hostile.text] == []


def test_secrets_and_control_characters_stay_out(site):
    failure = NightFailure(exit_code=4, error="401 for \x1b[31mhush-hush-1234 \0<x>")
    save_night(site.layout, night(1, "failed", failure=failure))
    environ = site.env | {"GITHUB_TOKEN": "hush-hush-1234"}
    write_report([site.manifest()], environ, site.home / "page.html", days=9)
    page = (site.home / "page.html").read_text()
    assert html.escape("<x>") in page
    assert not re.search("hush|\x1b|\0", page)


def test_only_an_earlier_report_is_replaced(site):
    def write(path):
        write_report([site.manifest()], site.env, path, days=9)

    write(page := site.home / "www/page.html")
    page.chmod(0o604)
    write(page)
    assert page.stat().st_mode & 0o777 == 0o604
    for taken in (site.path, site.home, site.path / "page.html"):
        with pytest.raises(InputError, match=r"did not write it|Cannot write"):
            write(taken)
    assert site.manifest()
