import itertools
import json
import socket
import subprocess
import sys

import jsonschema
import pydantic
import pytest
import yaml

from buildkit.errors import InputError
from buildkit.site.manifest import load_manifest
from buildkit.site.search import default_site
from buildkit.site.variables import escape, expand
from tests.driver import ROOT

BASE = "source: {git: https://example.invalid/pytorch}\nmpi: {}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, **variables):
        path = tmp_path / "site.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        environ = {"XDG_CONFIG_HOME": str(tmp_path / "config"), **variables}
        return load_manifest(str(path), environ, overrides).resolve(environ)[0]

    return load


@pytest.fixture
def refusal(load):
    def refusal(*arguments):
        with pytest.raises(InputError) as caught:
            load(*arguments)
        return caught.value.message

    return refusal


def test_values_keep_their_spelling(load):
    site = load(
        "source: {git: /repo, ref: 1234e56}\nmpi: {}\n"
        "build: {env: {A: 12.10, B: off, C: 010, D: ''}}\n"
        "scheduler: {kind: Slurm, time: 4:00:00}\n"
    )
    assert site.source.ref == "1234e56"
    assert site.build.env == {"A": "12.10", "B": "off", "C": "010", "D": ""}
    assert (site.scheduler.kind, site.scheduler.settings("compile").time) == ("slurm", "4:00:00")
    with pytest.raises(pydantic.ValidationError):
        site.description = "changed"


@pytest.mark.parametrize(
    ("typed", "archs"),
    [
        *[(typed, "9.0") for typed in ("9.0", "90", "sm_90", "SM90", "[90, sm_90]")],
        *[(typed, "8.0 9.0") for typed in ("8.0;9.0", "8.0, 9.0", "80 90", "[8.0, '9.0']")],
        ("9.0a", "9.0a"),
        ("sm_100", "10.0"),
        ("8.6+ptx", "8.6+PTX"),
        ("gfx90a:xnack-,GFX942", "gfx90a:xnack- gfx942"),
    ],
)
def test_architectures_as_people_type_them(load, typed, archs):
    gpu = load(f"{BASE}gpu:\n  archs: {typed}\n").gpu
    assert gpu.archs == tuple(archs.split())
    assert gpu.vendor == ("rocm" if "gfx" in archs else "cuda")


def test_all_errors_come_at_once_with_line_key_and_advice(refusal):
    lines = refusal(
        "modlues: [gcc]\n"
        "mpi: {home: $$MPI_HOME}\n"
        "gpu:\n  vendor: cuad\n  archs: H100\n"
        "build:\n  jobs: many\n  jobs: 4\n  env: {USE_MPI: 0}\n"
        "launcher: srun\n"
    ).splitlines()
    expected = [
        (":1: modlues:", "did you mean `modules`?"),
        (":1: source:", "add source: {git:"),
        (":2: mpi.home:", "write ${MPI_HOME}"),
        (":4: gpu.vendor:", "did you mean cuda?"),
        (":5: gpu.archs:", "such as 9.0"),
        (":7: build.jobs:", "or auto"),
        (":8: build.jobs:", "repeats line 7"),
        (":9: build.env:", "remove USE_MPI and set `mpi`"),
        (":10: launcher:", "did you mean `launch.launcher`"),
    ]
    assert len(lines) == len(expected)
    for place, advice in expected:
        assert any(f"site.yaml{place}" in line and advice in line for line in lines), place


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "key: value"),
        (BASE + "gpu:\n\tarchs: 9.0\n", ":4: not valid YAML"),
        (BASE + "nccl: {home: ${NCCL}}\n", 'put quotes around a variable: "${NAME}"'),
        (BASE + "python: \u201cpython3\u201d\n", "curly quotes"),
        (BASE + "gpu: {vendor: cuda, archs: gfx90a}\n", "is for rocm"),
        (BASE + "gpu: {vendor: rocm}\n", "needs archs"),
        (BASE + "gpu: cuda\n", "write keys below it"),
        (BASE + "schema: 2\n", "upgrade"),
        (BASE + "workspace: ${A\n", "write a variable as"),
        (BASE + "extends: site.yaml\n", "forms a loop"),
        (BASE + "extends: vsita\n", "Did you mean `vista`?"),
        (BASE + "modules: [--force purge]\n", "not a module command"),
        (BASE + "a: &a [*a]\n", "check the aliases"),
        ("source: {git: /x, ref: --upload-pack=x}\nmpi: {}", "a branch, a tag or a commit"),
        ("source: {git: 'ext::sh'}\nmpi: {}", "not an address"),
        ("source: {git: /x, path: /y}\nmpi: {}", "exactly one"),
        ("source: {archive: /x.tar}\nmpi: {}", "needs its checksum"),
    ],
)
def test_bad_manifests_say_what_to_write(refusal, text, advice):
    assert advice in refusal(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_files_as_editors_save_them(load, encoding):
    text = f"{BASE}description: caf\xe9\nmodules:\xa0gcc\n".replace("\n", "\r\n")
    site = load(text.encode(encoding))
    assert (site.description, site.modules) == ("caf\xe9", ("load gcc",))


def test_extends_merges_mappings_and_replaces_lists(load, tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/parent.yaml").write_text(
        "source: {git: /repo, ref: main}\nmpi: {home: ../mpi/}\nmodules: [a, b]\n"
        "build: {env: &shared {A: 1, B: 2, C: 3}}\nlaunch: {env: {<<: *shared, A: 0}}\n"
    )
    site = load(
        "extends: base/parent.yaml\nsource: {path: src}\nmodules: [c]\nbuild: {env: {B: 4, C: }}"
    )
    assert site.modules == ("load c",)
    assert site.build.env == {"A": "1", "B": "4"}
    assert site.launch.env == {"A": "0", "B": "2", "C": "3"}
    assert site.mpi.home == str(tmp_path / "mpi")
    assert (site.source.path, site.source.ref) == (str(tmp_path / "src"), None)


def test_a_users_site_extends_the_shipped_one_of_the_same_name(tmp_path, monkeypatch):
    (tmp_path / "vista.yaml").write_text("extends: vista\nmpi: {home: /mine}\n")
    environ = {"BUILDKIT_SITES": str(tmp_path)}
    site, _ = load_manifest("vista", environ).resolve(environ)
    assert (site.mpi.home, site.gpu.archs) == ("/mine", ("9.0",))
    for name in ("gethostname", "getfqdn"):
        monkeypatch.setattr(socket, name, lambda: "login1.vista.tacc.utexas.edu")
    assert default_site(environ) == "vista"


@pytest.mark.parametrize(
    ("setting", "meant"),
    [
        ("queue", "partition"),
        ("compile.walltime", "time"),
        ("Project", "account"),
        ("prove.gres", "options"),
        ("gpus-per-node", "gpu.per_node"),
    ],
)
def test_another_schedulers_word_leads_to_our_key(refusal, setting, meant):
    text = refusal(BASE + "scheduler: {kind: pbs}", f"scheduler.{setting}=x")
    assert f"did you mean `{meant}`?" in text


def test_set_overrides_one_key(load, refusal):
    site = load(BASE, "gpu.archs=8.0", "launch.env.A=^lo,x: #y=z", "modules=[a, unload b]")
    assert site.gpu.archs == ("8.0",)
    assert site.launch.env == {"A": "^lo,x: #y=z"}
    assert site.modules == ("load a", "unload b")
    assert "--set gpu.arch=8.0: gpu.arch: unknown key; did you mean `archs`?" in refusal(
        BASE, "gpu.arch=8.0"
    )
    assert "KEY=VALUE" in refusal(BASE, "gpu.archs")


def test_the_reference_and_the_schema_are_up_to_date(tmp_path):
    generate = [sys.executable, "-m", "tools.generate_manifest_docs", tmp_path]
    subprocess.run(generate, cwd=ROOT, check=True)
    for name in ("manifest-keys.md", "site.schema.json"):
        assert (ROOT / "docs" / name).read_text() == (tmp_path / name).read_text(), "./invoke docs"


def test_the_schema_takes_the_shipped_sites_and_no_misspelt_key():
    schema = json.loads((ROOT / "docs/site.schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    for path in (ROOT / "sites").glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    for good in ("gpu: {archs: 9.0}", "extras: [mpi4py]", "extras: {mpi4py: {env: {A: 1}}}"):
        validator.validate(yaml.safe_load(good))
    for bad in ("gpu: {arch: 9.0}", "gpu: {vendor: cuad}", "modules: {a: b}", "mpi: mpich"):
        assert not validator.is_valid(yaml.safe_load(bad)), bad


def test_keys_in_any_letter_case(load, refusal):
    site = load(
        "Extends: vista\nGPU: {Per-Node: 2}\nBuild: {ENV: {Mixed_case: 1}}\n", "GPU.Archs=8.0"
    )
    assert (site.gpu.per_node, site.gpu.archs, site.gpu.vendor) == (2, ("8.0",), "cuda")
    assert site.build.env["Mixed_case"] == "1"
    assert ":3: MPI: repeats line 2" in refusal(BASE + "MPI: {home: /x}\n")


def test_variables(load):
    values = ["${SET}/x", "${EMPTY:-${SET}}", "${UNSET:-}", "${EMPTY}", "$${SET} $ORIGIN {}"]
    env = "".join(f"    V{index}: {value}\n" for index, value in enumerate(values))
    site = load(f"{BASE}build:\n  jobs: ${{N:-3}}\n  env:\n{env}", SET="a b", EMPTY="")
    assert list(site.build.env.values()) == ["a b/x", "a b", "", "${EMPTY}", "${SET} $ORIGIN {}"]
    assert site.build.jobs == 3


def test_any_text_can_be_escaped():
    pieces = ["$", "{", "}", "HOME", "ORIGIN", "x", "/", "\\", ":-"]
    for text in map("".join, itertools.product(pieces, repeat=5)):
        assert expand(escape(text), {"HOME": "!", "x": "!"}) == (text, [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("description: a\x07b", ":3: a control character"),
        ("```", "lines of backticks"),
        ("build: {env: {A: ${B}}}", "put quotes around a variable"),
        ("# From a web page.\u2028\u2028\u2028a: b: c", "not valid YAML"),
        ("[a]: b", "a key must be plain text"),
        ("gpu: {<<: a}", "an alias of a mapping"),
        ("description: " + "[" * 30 + "]" * 30, "more than 20 levels"),
        ("gpu: cuda", "write keys below it, from: vendor, archs"),
        ("gpu: {archs: [[9.0]]}", "write a list such as"),
        ("gpu: {archs: 2.0}", "not a GPU architecture"),
        ("build: {env: [A]}", "write NAME: value lines"),
        ("build: {USE_ITT: 0}", "belongs under `build.env`"),
        ("build: {torch: newest}", "write a version"),
        ("build: {requires: ['numpy<']}", "not a pip requirement"),
        ("build: {strategy: backend, install: develop}", "needs strategy: full"),
        ("python: [a]", "write a single value"),
        ("python: -x", "not a program"),
        ("workspace: ' '", "is empty"),
        ("workspace: ${A:-/b", "lacks its closing }"),
        ("modules: [load --force gcc]", "not a module command"),
        ("nccl: {include: /a}", "write home, or both include and lib"),
        ("launch: {rack_pattern: '('}", "not a regular expression"),
        ("scheduler: {partition: a}", "kind: slurm or kind: pbs"),
    ],
)
def test_a_wrong_value_says_what_to_write(refusal, text, words):
    assert words in refusal(BASE + text)
