"""What the command line prints, from made-up results."""

import io
import json
import sys
from pathlib import Path

import pytest
import yaml
from rich.console import Console

from buildkit.bench.benchmark import AlgorithmResult, Measurement
from buildkit.bench.cell import Cell
from buildkit.bench.sessions import Tuning
from buildkit.cli.render.bench import print_matrix, print_measurements, print_tuning
from buildkit.cli.render.diff import print_differences
from buildkit.cli.render.nightly import print_removal
from buildkit.cli.render.output import duration, fix_line, print_json, size_text
from buildkit.cli.render.progress import ConsoleReporter
from buildkit.support.comparison import Difference


@pytest.fixture
def printed(capsys):
    """The lines on stdout, each with single spaces."""
    return lambda: [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_the_matrix_has_a_column_for_each_dtype_and_gives_each_reason_once(printed):
    print_matrix(
        [
            Cell("allreduce", "float32", "cpu", "ok"),
            Cell("allreduce", "bfloat16", "cpu", "unsupported", "no such type"),
            Cell("gather", "bfloat16", "cuda", "unsupported", "no such type"),
        ]
    )
    assert printed() == [
        "operation device float32 bfloat16",
        "allreduce cpu ok unsupported",
        "gather cuda - unsupported",
        "unsupported: no such type",
    ]


def test_measurements_stand_side_by_side_and_a_failure_has_no_figures(printed):
    print_measurements(
        [
            Measurement("mpi", "allreduce", 1 << 20, "ok", "", 0.0012345, 0.031, 2.5e9),
            Measurement("mpi", "barrier", 0, "ok", "", 2e-6, 0.0, 0.0),
            Measurement("gloo", "allreduce", 1 << 20, "crashed", "signal 11"),
        ]
    )
    assert printed() == [
        "operation size mpi us spread bus GB/s gloo us spread bus GB/s",
        "allreduce 1 MiB 1,234.5 3% 2.500 crashed",
        "barrier 0 B 2.0 0% - -",
        "gloo allreduce: signal 11",
    ]


def test_tuning_counts_the_rounds_won_and_gives_lines_for_the_manifest(capsys):
    verdicts = [
        AlgorithmResult("ring", 1.5, 0.02, wins=True, rounds=3),
        AlgorithmResult("tree", 1.01, 0.04, wins=False, rounds=2),
        AlgorithmResult("smp", None, 0.0, wins=False),
    ]
    adopt = {"OLD": None, "ALGORITHM": "4"}
    print_tuning(Tuning([], verdicts, adopt))
    table, _, lines = capsys.readouterr().out.partition("Add to the manifest:\n")
    assert [" ".join(row.split()) for row in table.splitlines()[1:]] == [
        "ring 1.50 2% 3 of 3",
        "tree 1.01 4% 1 of 2",
        "smp failed 0% 0 of 1",
    ]
    assert yaml.safe_load(lines) == {"launch": {"env": adopt}}
    print_tuning(Tuning([], verdicts[1:], {}))
    assert "No algorithm beats" in capsys.readouterr().out


def test_diff_says_how_much_it_left_out(printed):
    found = [Difference(what=f"key{n}", a="1", b="2", weight="other") for n in range(14)]
    found.append(Difference(what="user", a="ann", b="bob", weight="noise"))
    print_differences(found, everything=False)
    lines = printed()
    assert "key11" in lines and "key12" not in lines and "user" not in lines
    assert "Not shown: 2 more. Add --all to list them." in lines
    assert lines[-1].startswith("Not shown: 1 that are only user names")
    print_differences(found, everything=True)
    assert {"key13", "user", "B: bob"} <= set(printed())


def test_a_crontab_line_on_another_host_comes_with_the_command_to_remove_it(printed, monkeypatch):
    monkeypatch.setenv("BUILDKIT_COMMAND", "./invoke")
    print_removal(["login1"], ["login2"], ["vista"], as_json=False)
    removed, left = printed()
    assert removed == "Removed from the crontab of login1."
    assert "login2" in left and left.endswith(": ./invoke nightly --site=vista --remove-cron")


def test_a_fix_names_the_tool_by_its_path_if_it_is_not_on_path(monkeypatch, tmp_path):
    monkeypatch.delenv("BUILDKIT_COMMAND", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["/my env/bin/buildkit", "build"])
    assert fix_line("Run `buildkit smoke`.") == "fix: Run `'/my env/bin/buildkit' smoke`."


def test_json_has_a_dataclass_as_an_object_and_a_path_as_text(capsys):
    print_json({"cells": [Cell("gather", "int8", "cpu", "ok")], "plot": Path("/a.svg")})
    cell = {"operation": "gather", "dtype": "int8", "device": "cpu", "status": "ok", "detail": ""}
    assert json.loads(capsys.readouterr().out) == {"cells": [cell], "plot": "/a.svg"}


def test_times_and_sizes():
    assert [duration(s) for s in (2.54, 61, 3599.7, 7380)] == ["2.5s", "1m01s", "1h00m", "2h03m"]
    sizes = [size_text(size) for size in (8, 1536, 64 << 20, 3 << 30)]
    assert sizes == ["8 B", "1.5 KiB", "64 MiB", "3 GiB"]


def test_a_terminal_gets_a_bar_that_ends_with_its_job():
    screen = io.StringIO()
    terminal = Console(file=screen, force_terminal=True, width=120, _environ={"TERM": "xterm"})
    reporter = ConsoleReporter(terminal)
    reporter.step_started("compile")
    reporter.progress(30, 120, seconds_left=90)
    reporter.job_changed("Job 7 was killed.")
    assert "30/120, about 1m30s left" in screen.getvalue()
    assert "\x1b[?25h" in screen.getvalue()  # The cursor is back.


def test_a_log_gets_a_line_of_progress_only_every_few_minutes(monkeypatch):
    log, now = io.StringIO(), 0
    monkeypatch.setattr("time.monotonic", lambda: now)
    reporter = ConsoleReporter(Console(file=log, force_terminal=False))
    reporter.step_started("compile")
    for now in (0, 100, 400, 500):
        reporter.progress(now // 10, 100)
    assert log.getvalue() == "compile    started\ncompile    40/100, about 10m00s left\n"
