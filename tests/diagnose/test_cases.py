"""Whole logs with a known cause, line and remedy."""

import json
import re

import pytest

from tests.diagnose.logs import DATA, causes_in, findings_in, report_in

CASES = [
    case | {"file": listing.with_name(case["file"])}
    for listing in sorted(DATA.glob("*/cases.json"))
    for case in json.loads(listing.read_text())
]
RUNS = re.findall(r"(?ms)^== (\S+) (\d+) (.+?)\n(.*?)(?=^== |\Z)", (DATA / "runs.txt").read_text())
#: Words that mean something in a message, and are fair names for a folder, a host or a user.
LOADED = ("third_party", "lustre", "error", "shifter", "SIGSEGV", "done", "PASS", "cuda", "srun")
WORDINGS = re.findall(
    r"(?ms)^== (\S+) (\d+)\n(.*?)(?=^== |\Z)", (DATA / "wordings.txt").read_text("utf-8")
)
MESSAGES = re.findall(
    r"(?ms)^== (\S+)\n(.*?)(?=^== |\Z)", (DATA / "messages.txt").read_text("utf-8")
)
REPORTS = re.findall(
    r"(?ms)^== (\S+) (\d+)\n(.*?)(?=^== |\Z)",
    (DATA / "reports.txt").read_text("utf-8")
    + (DATA / "surroundings.txt").read_text("utf-8").partition("\n\n")[2]
    + (DATA / "healthy.txt").read_text("utf-8").partition("\n\n")[2],
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["file"].name)
def test_cause_line_and_remedy(case):
    findings = findings_in(case["file"].read_bytes())
    if case["cause"] == "none":
        assert findings == []
        return
    (finding,) = findings
    assert finding.cause == case["cause"]
    assert finding.line in [case["line"], *case["also_lines"]]
    advice = f"{finding.explanation} {finding.fix}".lower()
    assert any(keyword in advice for keyword in case["keywords"])


@pytest.mark.parametrize(
    ("cause", "line", "log"), WORDINGS, ids=[cause for cause, _, _ in WORDINGS]
)
def test_other_wordings(cause, line, log):
    assert causes_in(log) == ([] if cause == "none" else [(cause, int(line))])


@pytest.mark.parametrize(("cause", "lines"), MESSAGES, ids=[cause for cause, _ in MESSAGES])
def test_single_messages(cause, lines):
    found = {line: causes_in(f"{line}\nexit=1\n") for line in lines.splitlines()}
    assert found == {line: [(cause, 1)] for line in found}


@pytest.mark.parametrize(("cause", "line", "log"), REPORTS, ids=[cause for cause, _, _ in REPORTS])
def test_first_finding_in_reports(cause, line, log):
    assert causes_in(log)[:1] == ([] if cause == "none" else [(cause, int(line))])


@pytest.mark.parametrize(("cause", "line", "outcome", "log"), RUNS, ids=[run[0] for run in RUNS])
def test_how_the_run_ended(cause, line, outcome, log):
    report = report_in(log)
    assert report.outcome == outcome
    first = [(finding.cause, finding.line) for finding in report.findings[:1]]
    assert first == ([] if cause == "none" else [(cause, int(line))])


def _renamed(log, word):
    folders = "/".join(LOADED)
    log = re.sub(r"(?<![\w.:/])/(?!dev/|proc/|sys/|etc/)(?=\w+/\w)", f"/{word}/{folders}/", log)
    log = re.sub(r"(?<=\[)[a-z][\w.-]*(?=: ?\d+[:\]])|(?<=@)[a-z][\w.-]*(?=\])", word, log)
    log = re.sub(r"(?<=error: )\w+(?=: task)|(?<=on node )[a-z]\w*", word, log)
    log = re.sub(r"\b(train|fit|bench|allreduce|t)\.py", f"{word}.py", log)
    return re.sub(r"(?m)^\[\w+@\w+ ", f"[{word}@{word} ", log)


def test_renaming_paths_hosts_and_users_changes_no_finding():
    logs = [case["file"].read_text() for case in CASES]
    logs += [entry[-1] for entry in (*RUNS, *REPORTS, *WORDINGS)]

    def verdict(log):
        report = report_in(log)
        return report.outcome, [(f.cause, f.line, f.confidence) for f in report.findings]

    pairs = [(log, _renamed(log, LOADED[n % len(LOADED)])) for n, log in enumerate(logs)]
    pairs = [(log, renamed) for log, renamed in pairs if log != renamed]
    assert len(pairs) > 150
    assert [renamed for log, renamed in pairs if verdict(log) != verdict(renamed)] == []
