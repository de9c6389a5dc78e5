"""Which of several errors is reported, and when none is."""

import random
import re
import string

import pytest

from buildkit.checks.diagnose.reader import BLOCK_BYTES
from buildkit.checks.diagnose.words import boilerplate_of, words_of
from tests.diagnose.logs import OOM, causes_in, findings_in

NO_MPI = "-- Could NOT find MPI (missing: MPI_C_FOUND)"
TYPO = "a.cpp:3:1: error: expected ';' before 'return'"
STOPPED = "ninja: build stopped: subcommand failed."
INSTALLED = "Successfully installed sympy-1.13 torch-2.5.1"
PEER = "RuntimeError: Connection reset by peer"
QUOTA = "OSError: [Errno 122] Disk quota exceeded"
NO_ROUTE = "fatal: unable to access 'https://example.org/x/': Could not resolve host: example.org"

ORDERS = {
    "first-error-not-its-echo": (["FAILED: a.o", TYPO, STOPPED], [("unknown", 2)]),
    "only-an-ending": (["working", STOPPED], [("unknown", 2)]),
    "cause-after-its-symptom": ([PEER, QUOTA], [("disk-space", 2)]),
    "unknown-before-a-symptom": (["ValueError: bad shape", PEER], [("unknown", 1)]),
    "symptom-alone": ([PEER, "ValueError: bad shape"], [("peer-lost", 1)]),
    "two-causes": ([QUOTA, OOM], [("disk-space", 1), ("compiler-oom", 2)]),
    "silent-fault-last": ([NO_MPI, TYPO], [("unknown", 2), ("mpi-not-found", 1)]),
    "silent-fault-that-led-to-it": (
        [NO_MPI, INSTALLED, "RuntimeError: Distributed package doesn't have MPI built in."],
        [("mpi-not-found", 1)],
    ),
    "second-attempt-worked": ([OOM, STOPPED, INSTALLED], []),
    "failure-after-an-install": ([OOM, STOPPED, INSTALLED, QUOTA], [("disk-space", 4)]),
    "survived-error": (
        [NO_ROUTE, "-- Build files have been written to: /b", TYPO],
        [("unknown", 3)],
    ),
    "status-0-after-a-cause": ([QUOTA, "exit=0"], [("disk-space", 1)]),
    "warning-after-a-firm-cause": (
        ["libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.", QUOTA],
        [("disk-space", 2), ("locked-memory-limit", 1)],
    ),
    "carried-on": (["ERROR: no plugin", "epoch 1 loss 0.3"], []),
    "ordinary-output": (["ERROR: no banner\nsolving a 64 x 64 grid\nconverged in 12 sweeps"], []),
    "error-after-carrying-on": (["epoch 1 loss 0.3", "ERROR: no data"], [("unknown", 2)]),
    "work-after-an-ending": ([TYPO, STOPPED, "epoch 1 loss 0.3"], [("unknown", 1)]),
    "one-line-of-work-after-an-exception": (
        ["Traceback (most recent call last):", "KeyError: 'lr'", "epoch 1 loss 0.3"],
        [("unknown", 2)],
    ),
    "status-0-after-an-ending": ([TYPO, STOPPED, "exit=0"], [("unknown", 1)]),
}


@pytest.mark.parametrize("name", ORDERS)
def test_order(name):
    lines, expected = ORDERS[name]
    assert causes_in("\n".join(lines)) == expected


@pytest.mark.parametrize("name", ORDERS)
def test_order_holds_when_the_lines_are_blocks_apart(name):
    lines, expected = ORDERS[name]
    gap = "\n" + ("." * 1023 + "\n") * (BLOCK_BYTES // 1024)
    apart = [(cause, (line - 1) * gap.count("\n") + 1) for cause, line in expected]
    assert causes_in(gap.join(lines)) == apart


def test_a_failure_just_after_an_install_stands_until_the_next_install():
    log = f"{INSTALLED}\n{QUOTA}\n" + ("." * 1023 + "\n") * (2 * BLOCK_BYTES // 1024)
    assert causes_in(log) == [("disk-space", 2)]
    assert causes_in(log + INSTALLED) == []


def test_one_rank_passing_does_not_hide_why_the_job_failed():
    log = "KeyError: 'lr'\nrank 0: PASS\n"
    assert causes_in(log) == []
    assert causes_in(log + "srun: error: n1: task 1: Exited with exit code 1") == [("unknown", 1)]


def test_a_broad_rule_does_not_account_for_an_error_far_above():
    log = TYPO + "\n" * 30 + "job.sh: line 9: notify: command not found"
    assert causes_in(log) == [("unknown", 1), ("command-not-found", 31)]


@pytest.mark.parametrize(
    ("log", "confidence"),
    [
        (QUOTA, "high"),
        ("ImportError: libfrob.so: cannot open shared object file", "medium"),
        ("libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.\n" + TYPO, "low"),
        (PEER, "none"),
        (TYPO, "none"),
    ],
)
def test_a_finding_says_how_sure_it_is(log, confidence):
    finding = findings_in(log)[-1]
    assert finding.confidence == confidence
    assert finding.explanation.startswith("Cause unknown.") == (confidence == "none")


def test_a_log_that_repeats_itself_can_still_differ_in_a_digit():
    blocks = "step ended: exit=0\n" * (4 * BLOCK_BYTES // 19)
    assert causes_in(blocks + "step ended: exit=3\n") == [("unknown", blocks.count("\n") + 1)]


@pytest.mark.parametrize(
    "message",
    ["ImportError: libmpi.so.40: cannot open shared object file", "KeyError: 'lr'", "rank 0 of 1"],
)
def test_512_ranks_fold_into_one(message):
    log = "".join(
        f"[1,{rank}]<stderr>:start\n[1,{rank}]<stderr>:{message}\n" for rank in range(512)
    )
    (finding,) = findings_in(log)
    assert (finding.line, finding.count, finding.text) == (2, 512, message)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    "line",
    ["rank {} of {}", "Rank {}/{}", "Hello from rank {} of {}", "rank={}, world_size={}"],
)
def test_ranks_whose_lines_run_together_are_still_told_apart(line, ranks):
    def log(layout):
        together = "".join(line.format(*place) for place in layout)
        return f"$ mpirun -np {ranks} python train.py\n{together}" + "\n" * ranks

    assert causes_in(log([(0, 1)] * ranks)) == [("launcher-mismatch", 2)]
    assert causes_in(log([(rank, ranks) for rank in range(ranks)])) == []


def _names(count):
    letters = random.Random(0)
    return ["".join(letters.choices(string.ascii_lowercase, k=8)) for _ in range(count)]


def test_a_cause_is_still_found_once_counting_has_stopped():
    log = "".join(f"RuntimeError: Connection reset by peer {name}\n" for name in _names(30_000))
    assert causes_in(log + QUOTA) == [("disk-space", 30_001)]


def test_a_flood_of_near_misses_hides_neither_a_cause_nor_a_compilers_error():
    log = "".join(f"layer {name} relative error: 0.5\n" for name in _names(30_000))
    assert causes_in(log) == []
    assert causes_in(log + TYPO) == [("unknown", 30_001)]
    assert causes_in(log + QUOTA) == [("disk-space", 30_001)]


def test_a_message_is_found_in_any_part_of_a_page_of_distinct_lines():
    lines = [f"[1/9] Building CXX object {name}.o\n" for name in _names(5000)]
    for at in random.Random(0).sample(range(5000), 5):
        assert causes_in("".join([*lines[:at], OOM, "\n", *lines[at:]])) == [
            ("compiler-oom", at + 1)
        ]


@pytest.mark.parametrize(
    "row", ["[1/9] building cxx object a/{}.cpp.o\n", "cc " + "-i/a b " * 80 + "-c {}\n"]
)
def test_shortcuts_for_repetitive_text_lose_no_word(row):
    text = "".join(row.replace("{}", name) for name in _names(1000)).encode()
    text += b"rebuilding cxx object apart\n"
    assert set(words_of(text, boilerplate_of(text))) == set(re.findall(rb"[a-z]+", text))
