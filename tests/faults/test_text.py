"""A value stays text in the interpreters that a build passes it through."""

import random
import subprocess

import pytest

from buildkit.machine.modules import load_modules
from buildkit.plan.script import as_script
from buildkit.site.manifest import load_manifest
from buildkit.toolchain.cmake_pins import cache_entries
from tests import components

_PIECES = [
    *"\"'\\$`#%;&|<>*?()[]{}!~ \t\né@",
    *("$(touch pwned)", "`touch pwned`", "; touch pwned", "${HOME}", "$ENV{HOME}", "]]", " -x"),
    '")\nfile(TOUCH pwned)\n',
]


def texts(seed, count=60):
    choose = random.Random(seed).choices
    return ["x" + "".join(choose(_PIECES, k=6)) + "x" for _ in range(count)]


def test_in_the_plans_bash_script(tmp_path):
    values = {f"V{index}": text for index, text in enumerate(texts(1))}
    settings = [f"build.env.{name}=${{{name}}}" for name in values]
    script = as_script(load_manifest("local", values, settings), values, [])
    exports = script.partition('\ncd "$(mktemp')[0].replace("set -eo pipefail", "")
    shown = subprocess.check_output(["bash", "-c", exports + "\nenv -0"], cwd=tmp_path, text=True)
    assert values.items() <= dict(line.split("=", 1) for line in shown.split("\0")[:-1]).items()
    assert not list(tmp_path.iterdir())


def test_in_cmake(tmp_path):
    values = {f"V{index}": text for index, text in enumerate(texts(2)) if "\n" not in text}
    writes = "".join(f'file(WRITE {name} "${{{name}}}")\n' for name in values)
    (tmp_path / "pins.cmake").write_text(cache_entries(values) + writes)
    subprocess.run([components.program("cmake"), "-P", "pins.cmake"], cwd=tmp_path, check=True)
    assert {file.name: file.read_text() for file in tmp_path.glob("[!p]*")} == values
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize("name", [text.replace("/", "") for text in texts(3, 4)])
def test_in_a_module_command(tmp_path, monkeypatch, name):
    """The name reaches a FAKE `module`, which only shows its arguments."""
    (tmp_path / "init").mkdir()
    (tmp_path / "init/sh").write_text('module() { export GIVEN="$#:$2"; }\n')
    monkeypatch.chdir(tmp_path)
    variables = {"NAME": "'" + name.replace("'", "'\\''") + "'", "MODULESHOME": str(tmp_path)}
    site, _ = load_manifest("local", variables, ["modules=${NAME}"]).resolve(variables)
    assert load_modules(site.modules, variables).from_modules["GIVEN"] == f"2:{name}"
    assert not (tmp_path / "pwned").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ("plan", "--ref=--upload-pack=touch pwned"),
        ("plan", "--source=-oProxyCommand=x:repo.git"),
        ("plan", "--set=scheduler={kind: slurm, partition: --wrap=x}"),
        ("launch", "--dry-run", "--hosts=-oProxyCommand=x", "--", "true"),
    ],
)
def test_a_leading_dash_is_bad_input(kit, arguments):
    task, *rest = arguments
    assert "-" in kit.run(task, "--site", "vista", *rest, code=2).stderr
