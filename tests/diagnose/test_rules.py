"""A site's own rules, and the shipped ones as data."""

import re
from pathlib import Path

import pytest

from buildkit.checks.diagnose.phrases import parse
from buildkit.checks.diagnose.rules import load_rules
from buildkit.errors import InputError
from tests.diagnose.logs import OOM, causes_in, findings_in

RULE = """\
schema: 1
rules:
  - id: licence
    match: [no licence]
    explanation: The licence server is down.
    fix: Call the help desk.
"""


@pytest.fixture
def rules(tmp_path):
    def write(text):
        path = tmp_path / "site.yaml"
        path.write_text(text)
        return path

    return write


def test_a_site_adds_to_the_shipped_rules(rules):
    log = f"NO  Licence today\n{OOM}\n"
    assert causes_in(log, rules(RULE)) == [("licence", 1), ("compiler-oom", 2)]
    assert causes_in(log) == [("compiler-oom", 2)]


def test_a_site_replaces_a_rule_by_its_id(rules):
    path = rules(RULE.replace("id: licence", "id: compiler-oom"))
    assert findings_in("no licence", path)[0].fix == "Call the help desk."
    assert causes_in(OOM, path) == [("unknown", 1)]


def test_a_site_wins_a_line_that_a_shipped_rule_also_reads(rules):
    assert causes_in(OOM, rules(RULE.replace("no licence", "cc1plus"))) == [("licence", 1)]


def test_an_older_file_with_guesses_still_loads(rules):
    path = rules(RULE + "guesses: [{rule: licence, words: flexlm}]")
    assert causes_in("ERROR: FLEXlm has no slots", path) == [("unknown", 1)]


def test_a_site_names_its_own_noise(rules):
    noise = "ERROR: motd is stale"
    assert causes_in(noise) == [("unknown", 1)]
    assert causes_in(noise, rules("schema: 1\nharmless: [motd is stale]")) == []


@pytest.mark.parametrize(
    ("sign", "hit", "miss"),
    [
        ('"seat <n> of {flex|rlm}* lost"', "seat 12 of rlm_a lost", "seat x of rlm lost"),
        ('"code 1"', "code 15\ncode 1", "code 15\nbarcode 1"),
        ('"no seat<end>"', "no seat here\nno seat ", "no seat here"),
        ('"a.b (c)"', "a.b (c)", "axb c"),
        (
            "{any: no seat, unless: retry 1}",
            "no seat, retry 1\nno seat, retry 2",
            "no seat, retry 1",
        ),
        ("{any: no seat, regex: '^No'}", "3: No seat", "3: no seat"),
        ("{any: no seat, with: flex}", "no seat\nflex", "no seat"),
        ("{any: no seat, with: flex, and_with: rlm}", "no seat\nflex rlm", "no seat\nflex"),
        ("{any: no seat, waiting: true}", "working\nno seat", "no seat\nworking"),
        ("{any: no seat, without: granted}", "no seat", "no seat\ngranted"),
        ("{any: no seat, at_least: 2}", "no seat\nno seat", "no seat"),
        ("{any: no seat, needs_failure: true}", "no seat\nerror: stop", "no seat"),
        ("{any: no seat, recoverable: true}", "exit=0\nno seat", "no seat\nexit=0"),
        ("{any: no seat, in_warnings: true}", "warning: no seat", "+ grep no seat"),
        ("no seat", "no seat", "warning: no seat"),
    ],
)
def test_phrases_and_conditions(rules, sign, hit, miss):
    path = rules(RULE.replace("no licence", sign))
    assert [cause for cause, _ in causes_in(hit, path)] == ["licence"]
    assert causes_in(miss, path) == []


@pytest.mark.parametrize(
    ("old", "new", "line", "told"),
    [
        ("schema: 1", "schema: 2", 1, "newer buildkit"),
        ("schema: 1\n", "", 1, "schema: 1"),
        (RULE, "", 1, "expected a mapping"),
        ("[no licence]", "a: b: c", 4, "not valid YAML"),
        ("explanation", "explaination", 5, "Did you mean `explanation`"),
        ("    fix: Call the help desk.\n", "", 3, "'fix' is missing"),
        ("id: licence", "id: unknown", 3, "no rule explains"),
        ("[no licence]", "[]", 4, "at least 1"),
        ("[no licence]", '["*"]', 4, "almost any line"),
        ("[no licence]", '["no {seat"]', 4, "unpaired brace"),
        ("[no licence]", "\n      - fatal error: no seat", 5, "put quotes"),
        ("[no licence]", "\n      - any: seat\n        regex: '('", 6, "regular expression"),
        ("[no licence]", "\n      - any: seat\n        wiht: x", 6, "Did you mean `with`"),
        ("    fix", "    explains: disk-spase\n    fix", 6, "Did you mean `disk-space`"),
        ("desk.\n", "desk.\n" + RULE.split("rules:\n")[1], 7, "second rule"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(rules, old, new, line, told):
    path = rules(RULE.replace(old, new))
    with pytest.raises(InputError) as raised:
        findings_in("", path)
    assert raised.value.message.startswith(f"{path}:{line}: ")
    assert told in f"{raised.value.message} {raised.value.fix}"


def test_a_missing_rules_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read the rules file"):
        findings_in("", tmp_path / "none.yaml")


def test_the_documented_example_works(rules):
    page = (Path(__file__).parents[2] / "docs" / "diagnose.md").read_text()
    (example,) = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    log = "open /scratch/ab/x: Key has expired"
    assert causes_in(log, rules(example)) == [("kerberos-expired", 1)]


def test_shipped_phrases_have_a_whole_word():
    """One without is searched for in every block, which costs half a second a gigabyte."""
    signs = [sign for rule in load_rules().rules for sign in rule.match]
    texts = {text for sign in signs for text in (*sign.any, *sign.with_, *sign.without)}
    assert [text for text in texts if not all(phrase.words for phrase in parse(text))] == []
