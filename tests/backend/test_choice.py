"""Which backend a manifest gets, also one for the last release, and what is fetched for it."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from buildkit.cli.flags import open_site
from buildkit.errors import InputError, PreflightError
from buildkit.plan.plan import make_plan
from buildkit.plan.script import as_script
from buildkit.site.manifest import load_manifest
from buildkit.source.backend_choice import BACKEND_FILES, files_to_fetch
from buildkit.store.builds import Record
from tests.defaults.test_source import write_wheel
from tests.projects import SKIP_PROBES

UPSTREAM = "source: {git: 'https://github.com/pytorch/pytorch', ref: v2.8.0}\nmpi: {}\n"
OLD_LOCAL = """
source: {debian: pytorch, suite: trixie}
patches: [mpi-backend]
mpi: {wheel: mpich}
build: {strategy: backend, torch: 2.13.0}
"""


@pytest.fixture
def load(tmp_path):
    for name, file in (("backend", BACKEND_FILES[0]), ("other", "setup.py")):
        (tmp_path / f"{name}.patch").write_text(
            f"--- a/{file}\n+++ b/{file}\n@@ -1 +1 @@\n-a\n+b\n"
        )

    def load(text):
        (tmp_path / "site.yaml").write_text(text)
        return load_manifest(str(tmp_path / "site.yaml"), {})

    return load


@pytest.mark.parametrize(
    ("text", "backend", "fetched"),
    [
        ("extends: local", "buildkit", None),
        ("extends: vista", "source", 0),
        ("extends: vista-hpc-ai\nsource: {git: /mirror/pytorch}", "source", 0),
        ("extends: vista\nbuild: {backend: Buildkit}", "buildkit", 0),
        ("extends: vista\nbuild: {strategy: backend}", "source", 3),
        ("source: {path: checkout}\nmpi: {}", "source", 0),
        (UPSTREAM, "buildkit", 0),
        (UPSTREAM + "patches: [other.patch]", "buildkit", 0),
        (UPSTREAM + "patches: [backend.patch]", "source", 0),
        (UPSTREAM + "build: {strategy: backend}", "buildkit", 1),
        (UPSTREAM + "build: {strategy: backend, torch: 2.9.0}", "buildkit", None),
        # These were written for the last release.
        (OLD_LOCAL, "buildkit", None),
        ("extends: debian\npatches: [debian, mpi-backend]", "buildkit", 0),
        ("source: {path: checkout}\nmpi: {}\npatches: mpi-backend", "buildkit", 0),
        ("extends: local\npatches: [mpi-backend]\nextras: [mpi4py]", "buildkit", None),
        ("extends: local\nsource: {timeout: 60}", "buildkit", None),
        ("extends: local\npatches: [backend.patch]", "source", 3),
        ("extends: local\nbuild: {strategy: full}", "buildkit", 0),
        ("extends: local\nbuild: {torch: }", "buildkit", 1),
    ],
)
def test_the_backend_and_how_many_files_it_needs(load, text, backend, fetched):
    """0 files stands for the whole source, and None for no source."""
    manifest = load(text)
    plan = make_plan(manifest, {})
    site = plan.site
    assert plan.backend == backend
    assert (len(files_to_fetch(site)) if site.needs_source else None) == fetched
    assert "mpi-backend" not in site.patches
    assert site.model_validate_json(site.model_dump_json(by_alias=True, exclude_none=True)) == site
    script = as_script(manifest, {}, [])
    assert f'"w"))\' {backend} ' in script
    assert ("mkdir pytorch\ncd" in script) == (fetched is None)
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_a_users_own_folder_named_like_the_deleted_series_is_kept(load, tmp_path):
    (tmp_path / "mpi-backend").mkdir()
    (tmp_path / "backend.patch").rename(tmp_path / "mpi-backend/1.patch")
    plan = make_plan(load(OLD_LOCAL), {})
    assert (plan.backend, plan.site.patches) == ("source", (str(tmp_path / "mpi-backend"),))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("mpi: {}\nbuild: {strategy: backend}", "source: is missing"),
        ("mpi: {}\nbuild: {strategy: backend, torch: 2.8.0, backend: source}", "is missing"),
        (UPSTREAM.replace("2.8.0", "2.5.1") + "build: {backend: buildkit}", "older than 2.6"),
        ("extends: local\nbuild: {torch: 2.5.1}", "older than 2.6"),
        ("extends: local\npatches: [mpi-backend, backend.patch]", "would not be built"),
    ],
)
def test_what_cannot_be_built_is_refused_by_plan(load, text, words):
    with pytest.raises((InputError, PreflightError), match=words):
        make_plan(load(text), {})


def test_the_flags_that_name_a_source(load):
    site = str(load(UPSTREAM + "build: {strategy: backend, torch: 2.9.0}").path)
    assert make_plan(open_site(site, source="https://example.invalid/x"), {}).backend == "source"
    assert make_plan(open_site(site, ref="v2.9.0"), {}).backend == "source"
    assert make_plan(open_site(site, ref="v2.9.0", strategy="full"), {}).backend == "buildkit"
    with pytest.raises(InputError, match="--ref would have no effect"):
        open_site(site, ["build.backend=buildkit"], ref="v2.9.0")


def test_only_the_second_wheels_key_knows_the_backend():
    old = Record.load(Path(__file__).parent.parent / "data/adce211/record.json").lock
    choices = [(None, None), ("source", "1"), ("buildkit", "1"), ("buildkit", "2")]
    locks = [old.model_copy(update={"backend": b, "payload": p}) for b, p in choices]
    assert {lock.compile_key for lock in locks} == {old.compile_key}
    assert len({lock.build_key for lock in locks}) == len(choices)


def test_without_a_source_nothing_of_one_is_fetched_carried_or_missed(kit, manifest):
    """The torch is a FAKE, so this stops before the compile."""
    wheels = kit.folder / "wheels"
    for name, version in (("torch", "2.8.0+alone"), ("numpy", "1.0"), ("pip", "1.0")):
        write_wheel(wheels, name, version, "")
    kit.env |= {"PIP_FIND_LINKS": str(wheels), "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    build = {"strategy": "backend", "torch": "2.8.0+alone"}
    kit.site({"mpi": manifest["mpi"], "build": build, "doctor": SKIP_PROBES})
    kit.run("fetch", "--site=test", "--to=carried")
    carried = json.loads((kit.folder / "carried/fetched.json").read_text())
    assert {name.partition("/")[0] for name in carried["files"]} == {"packages"}
    assert kit.build("--offline", "--from=carried", "--until=patch").step("patch") == "skipped"
    lock = kit.last_lock()
    assert (lock["source"]["kind"], lock["release"]) == ("prebuilt", "2.8.0")
    assert not any((kit.home / "cache" / name).exists() for name in ("mirrors", "snapshots"))

    file = max(kit.home.glob("test/runs/*/lock.json"))
    kit.run("diff", "test", file)
    kit.run("bundle", "--site=test", "--output=ticket.tar.gz")
    preview = kit.run("reproduce", "ticket.tar.gz", "--workspace=again", code=None).text
    assert "none: a prebuilt torch" in preview
