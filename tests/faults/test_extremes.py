"""A step that floods its log, and folders with awkward names."""

import sys

import pytest

from tests.driver import Kit

_FLOOD = """\
for _ in range({megabytes}):
    sys.stdout.buffer.write({line!r} * ((1 << 20) // {length}))
sys.exit("error: the last word")
"""
#: Runs the command in this process, and reports its own peak, without its children's.
_MEASURED = """\
import atexit, runpy, sys
atexit.register(lambda: open("peak", "w").write(open("/proc/self/status").read()))
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.parametrize(
    ("megabytes", "line"),
    [
        (200, b"x"),
        pytest.param(2048, b"x", marks=pytest.mark.slow),
        pytest.param(2048, b"[1/2] " + b"a warning " * 20 + b"\n", marks=pytest.mark.slow),
    ],
)
def test_a_flood_of_output_costs_no_memory(kit, manifest, project, megabytes, line):
    flood = _FLOOD.format(megabytes=megabytes, line=line, length=len(line))
    project.edit("setup.py", "    forwarded = [", f"    exec({flood!r})\n    forwarded = [")
    result = kit.build("--until", "configure", code=5, wrapper=[sys.executable, "-c", _MEASURED])
    (log,) = kit.home.glob("test/runs/*/configure.log")
    assert log.stat().st_size > megabytes * 1e6 and len(result.text) < 20_000
    log.unlink()
    status = dict(row.split(":", 1) for row in (kit.folder / "peak").read_text().splitlines())
    assert int(status["VmHWM"].split()[0]) < 150_000


def test_spaces_and_accents_in_every_folder(tmp_path, manifest):
    kit = Kit(tmp_path / "José's café 2")
    kit.site(manifest)
    assert kit.build("--json").json["current"]
    program = ["python", "-c", "import torch; print(torch.__file__)"]
    ranks = kit.run("launch", "--site", "test", "--per-node", "2", "--", *program)
    assert ranks.stdout.count(str(kit.home)) == 2
    assert kit.shell("python -c 'import torch; print(torch.revision)'") == "1"
