"""The ranks' output, logs and input, under real launchers."""

import json
import os
import re
from pathlib import Path

import pytest

from buildkit.payload.node.lines import LineWriter, from_frames, to_frames
from tests.launch import test_cluster
from tests.launch.test_cluster import BOTH

in_cluster = pytest.mark.xdist_group("cluster")
way = test_cluster.way

#: Lines in parts, lines longer than any launcher's buffer, bursts, and a last one without an end.
CHATTER = """\
import os, sys, time
letter = b"abcd"[int(os.environ["RANK"]):][:1]
open(f"{sys.argv[1]}/up-{letter}", "w").close()
while sum(name.startswith("up-") for name in os.listdir(sys.argv[1])) < 4:
    time.sleep(0.01)
for stream in (sys.stdout.buffer, sys.stderr.buffer):
    for parts in [[letter] * 3] * 50 + [[letter * 70_000], [(letter * 99 + b"\\n") * 500, letter]]:
        for part in parts:
            stream.write(part)
            time.sleep(0.001)
        stream.write(b"\\n")
    stream.write(letter * 7)
"""
LENGTHS = [3] * 50 + [70_000] + [99] * 500 + [1, 7]


@in_cluster
def test_lines_of_different_ranks_never_mix_and_each_rank_has_a_log(way, tmp_path):
    site, flags, wrapper = way
    (tmp_path / "chatter.py").write_text(CHATTER)
    program = ["python", "-S", str(tmp_path / "chatter.py"), str(tmp_path)]
    flags = (*flags, *BOTH, "--skip-checks", "--log-dir", tmp_path / "logs")
    done = site.launch(*flags, "--", *program, wrapper=wrapper)
    (logs,) = (tmp_path / "logs").iterdir()
    assert len(done.stdout.splitlines()) == 4 * len(LENGTHS)
    for rank, letter in enumerate("abcd"):
        for text in (done.stdout, done.stderr):
            assert list(map(len, re.findall(f"(?m)^{letter}+$", text))) == LENGTHS
        logged = (logs / f"rank-{rank}.log").read_text().splitlines()
        assert sorted(logged) == sorted(letter * length for length in LENGTHS * 2)


@in_cluster
def test_the_record_says_what_ran_and_no_launch_overwrites_another(built, cluster, tmp_path):
    site, secret = built("mpich"), "4f9a1c77e2b0"
    (tmp_path / "My_Tool-2.5.dist-info").mkdir()
    (tmp_path / "My_Tool-2.5.dist-info/METADATA").write_text("Name: My_Tool\nVersion: 2.5\n")
    flags = ("--log-dir", tmp_path / "logs", "-x", f"PYTHONPATH={tmp_path}")
    flags += ("-x", f"HF_TOKEN={secret}")
    assert site.launch(*flags, "--", "printf", "no end", wrapper=cluster.on()).stdout == "no end"
    # Hydra kills every rank at once, and what the failing one wrote last must still be there.
    script = '[ "$RANK" = 0 ] && exec sleep 60; printf "last words" >&2; exit 9'
    program = ["sh", "-c", script, secret]
    done = site.launch(*flags, "--per-node", 2, "--", *program, wrapper=cluster.on(), code=9)
    first, second = sorted((tmp_path / "logs").iterdir())
    assert (first / "rank-0.log").read_text() == "no end"
    assert (second / "rank-1.log").read_text() == "last words\n"
    assert "\nlast words\n" in done.stderr and f"Logs are in {second}\n" in done.stderr
    record = json.loads((second / "launch.json").read_text())
    assert record["command"] == [*program[:-1], record["variables"]["HF_TOKEN"]]
    assert secret not in json.dumps(record)
    assert (record["build"], record["hosts"]) == (site.prefix.name, {"localhost": 2})
    assert (record["status"], record["first_failure"]["rank"]) == (9, 1)
    assert record["packages"]["my-tool"] == "2.5" and "torch" in record["packages"]

    refused = site.launch("--log-dir", first / "rank-0.log", "--", "true", wrapper=(), code=2)
    assert "--log-dir: cannot write" in refused.stderr


@in_cluster
def test_a_launchers_own_labels_get_whole_lines(built, cluster):
    flags = ("--per-node", 2, "--mpiarg=-prepend-rank", "--", "sh", "-c")
    script = "printf one; sleep 0.2; printf $RANK"
    said = built("mpich").launch(*flags, script, wrapper=cluster.on()).stdout
    assert sorted(re.findall(r"\[\d\] one\d", said)) == ["[0] one0", "[1] one1"]


@in_cluster
def test_a_debugger_on_any_rank_shows_its_prompt_and_reads_our_input(built, cluster):
    """Under Hydra, which itself gives input to rank 0 alone."""
    script = "import os; rank = int(os.environ['RANK']); rank == 1 and breakpoint(); pass"
    launch = ("launch", "--site", "test", "--hosts", "n1,n2", "--stdin")
    site = built("mvapich")
    with site.start(*launch, 1, "--", "python", "-c", script, wrapper=cluster.on()) as process:
        said = ""
        while not said.endswith("(Pdb) "):
            said += process.stdout.read(1) or pytest.fail(said + process.stderr.read())
        assert process.communicate("p rank + 41\ncontinue\n", timeout=60)[0].startswith("42\n")
    assert process.returncode == 0
    assert "from 0 to 1" in site.run(*launch, 2, "--", "true", code=2).stderr


@in_cluster
def test_the_ranks_stop_when_nobody_reads_their_output(built, cluster):
    launch = ("launch", "--site", "test", "--per-node", 2, "--", "sh", "-c")
    script = "while sleep 0.1; do echo on; done"
    with built("mpich").start(*launch, script, wrapper=cluster.on()) as process:
        assert process.stdout.readline() == "on\n"
        process.stdout.close()
        assert process.wait(60) == 143


def test_frames_carry_any_bytes_between_the_launchers_own_lines():
    data = bytes(range(256)) * 3
    frames = to_frames(70_000, 1, data)
    assert set(map(len, frames.splitlines(keepends=True))) == {256}
    pieces = list(from_frames(frames[:512] + b"srun: error\n" + frames[512:]))
    assert pieces.pop(2) == (None, 2, b"srun: error\n")
    assert {piece[:2] for piece in pieces} == {(70_000, 1)}
    assert b"".join(piece[2] for piece in pieces) == data


def test_a_prompt_or_a_progress_bar_keeps_its_line_to_itself(tmp_path):
    descriptor = os.open(tmp_path / "out", os.O_WRONLY | os.O_CREAT)
    writer = LineWriter(descriptor, prompt_seconds=0)
    writer.write(0, b"\r10%\r20%")
    writer.write(1, b"loss 3\n")
    writer.show_prompts()
    writer.write(1, b"loss 2\n")
    os.close(descriptor)
    assert Path(tmp_path / "out").read_bytes() == b"\r10%\r\nloss 3\n20%\nloss 2\n"
