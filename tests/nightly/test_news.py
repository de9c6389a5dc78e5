"""Which nights are news, and how the news reads."""

import random
from xml.etree import ElementTree

import pytest

from buildkit.nightly import mail
from buildkit.nightly.commits import commits_between
from buildkit.nightly.junit import junit_xml
from buildkit.nightly.nights import Commit, NightFailure
from buildkit.nightly.notices import notice_of
from buildkit.nightly.slowness import AllreduceHistory
from buildkit.nightly.step_collector import StepCollector
from buildkit.pipeline.events import Reporter
from buildkit.process import Runner
from buildkit.site.source import Source
from buildkit.source.access import Access
from buildkit.store.runs import CacheUse, Diagnosis, StepResult
from tests.nightly.history import allreduce, made_up
from tests.projects import Repository

OUTCOMES = {"b": "built", "u": "unchanged", "f": "failed", "-": "not run"}


@pytest.mark.parametrize(
    ("nights", "news"),
    [
        *((nights, []) for nights in ("b", "bu", "bb", "b-", "b--", "b--u", "f-", "--u--", "fuu")),
        *((nights, ["failure"]) for nights in ("f", "bf", "bff")),
        *((nights, ["not run"]) for nights in ("---", "b---", "b----")),
        *((nights, ["recovery"]) for nights in ("fb", "bfu", "bf-u", "b---u")),
    ],
)
def test_news_follows_from_the_outcomes(nights, news):
    tonight, *earlier = (made_up(OUTCOMES[letter]) for letter in reversed(nights))
    assert notice_of(tonight, earlier, lost_nights=3).news == news


def slow_nights(measure, count):
    """Lives through so many nights, and returns those that were mailed as slow."""
    earlier, mailed = [], []
    for day in range(count):
        first = measure(day)
        slowdowns = AllreduceHistory(earlier, first).slowdowns(first, lambda day=day: measure(day))
        night = made_up(day=day, allreduce=first, slowdowns=slowdowns)
        mailed += [day] if notice_of(night, earlier, lost_nights=3).news == ["slow"] else []
        earlier.insert(0, night)
    return mailed


@pytest.mark.parametrize("noise", [0.02, 0.2, 0.6])
def test_noise_with_spikes_is_not_mailed(noise):
    chance = random.Random(1)

    def measure(_day):
        spike = 20 if chance.random() < 0.05 else 1
        return allreduce(0.05 * chance.lognormvariate(0, noise) * spike)

    assert slow_nights(measure, 365) == []


def test_a_slower_pair_of_nodes_every_third_night_is_not_mailed():
    assert slow_nights(lambda day: allreduce(3 if day % 3 == 0 else 1), 60) == []


def test_a_lasting_slowdown_is_mailed_on_its_first_night_and_when_it_grows():
    chance = random.Random(2)

    def measure(day):
        factor = 1 if day < 40 else 1.6 if day < 44 else 5
        return allreduce(0.05 * factor * chance.lognormvariate(0, 0.05))

    assert slow_nights(measure, 120) == [40, 44]


def test_only_like_is_compared_and_a_short_history_is_not():
    assert slow_nights(lambda day: allreduce(*((1,) if day < 20 else (9, "two nodes"))), 40) == []
    assert slow_nights(lambda day: allreduce(1 if day < 3 else 9), 5) == []


def test_a_compile_over_several_jobs_is_one_step():
    collector = StepCollector(Reporter(), on_step=lambda _: None)
    for status, hits in (("interrupted", 1), ("done", 2), ("reused", None)):
        cache = hits and CacheUse(hits=hits, misses=5)
        collector.step_finished(
            StepResult(name="compile", status=status, seconds=2, detail="", cache=cache)
        )
    (step,) = collector.steps
    assert (step.status, step.seconds, step.cache) == ("done", 6, CacheUse(hits=3, misses=10))
    assert collector.unfinished_step is None


def test_any_text_gives_a_short_plain_mail_and_well_formed_xml():
    chance = random.Random(3)
    pieces = [*"<>&\"'\n\r\0\x1b\x85\udc80\uffffé", "]]>", "<!--", "x" * 300]
    for _ in range(20):
        text = "".join(chance.choices(pieces, k=12))
        night = made_up("failed").model_copy(
            update={
                "site": text,
                "failure": NightFailure.model_construct(exit_code=5, error=text),
                "commits": [Commit.model_construct(id="0" * 40, author=text, subject=text)] * 20,
                "commit_count": 500,
            }
        )
        notice = notice_of(night, [], lost_nights=3)
        lines = mail.text(notice).split("\n")
        assert all(line.isprintable() and len(line) < 500 for line in lines)
        assert "  and 480 more" in lines
        assert ElementTree.fromstring(junit_xml([notice])).find(".//failure").text == "\n".join(
            lines
        )


@pytest.mark.parametrize("kind", ["git", "path"])
def test_commits_are_found_without_a_mirror(kind, tmp_path, kit):
    project = Repository(tmp_path / "project")
    old, *new = (project.commit({}) for _ in range(4))
    source = Source.model_construct(**{kind: project.url if kind == "git" else str(project.path)})
    commits, count = commits_between(old, new[-1], source, Access(tmp_path, Runner(kit.env)))
    assert ([commit.id for commit in commits], count) == (new[::-1], 3)
    assert not list(tmp_path.glob("mirrors/*"))


def test_a_failures_mail_opens_with_the_cause_and_cuts_off_no_command():
    found = Diagnosis(log="compile.log", line=5, text="a.h: No such file", explanation="No header.")
    error = "`python -c 'import sys; from setuptools import build_me...` exited with status 1."
    night = made_up("failed", failure=NightFailure(exit_code=6, error=error, diagnosis=found))
    assert mail.text(notice_of(night, [], lost_nights=3)).split("\n")[2:5] == [
        "cause: No header.",
        "  > a.h: No such file",
        "`python` exited with status 1.",
    ]
