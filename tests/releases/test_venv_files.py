"""Pins, leases and package metadata, as files that are written here and never installed."""

import json
from types import SimpleNamespace

import pytest

from buildkit.errors import InputError
from buildkit.process import Runner
from buildkit.releases import user_venvs
from buildkit.releases.leases import leases_of
from buildkit.releases.pins import add_pin, pins_of
from buildkit.releases.venv_export import export_venv
from buildkit.releases.venv_relocation import relocate


def package(venv, name, metadata="", python="python3.12"):
    folder = venv / "lib" / python / "site-packages" / f"{name}-1.dist-info"
    folder.mkdir(parents=True)
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{metadata}")
    return folder


@pytest.mark.parametrize("name", ["flash-attn", "Flash_Attn"])
def test_a_move_heeds_a_requirement_however_its_name_is_spelt(tmp_path, monkeypatch, name):
    venv, new = tmp_path / "venv", SimpleNamespace(id="new", prefix=tmp_path / "new")
    package(venv, "mine", f"Requires-Dist: {name}<2\n")
    package(new.prefix, "torch")
    versions = {"torch": "2.8.0", "flash-attn": "2.7"}
    monkeypatch.setattr(user_venvs, "compiled_versions", lambda build: versions)
    with pytest.raises(InputError, match="mine needs flash-attn<2"):
        user_venvs.move_overlay(venv, new, new, Runner({}))


def test_an_environment_cannot_move_to_another_python(tmp_path):
    venv, new = tmp_path / "venv", SimpleNamespace(id="new", prefix=tmp_path / "new")
    package(venv, "mine")
    package(new.prefix, "torch", python="python3.13")
    with pytest.raises(InputError, match=r"are for python3\.12, and that build has python3\.13"):
        user_venvs.move_overlay(venv, new, new, Runner({}))


def test_scripts_are_not_pointed_at_a_path_that_would_need_quotes(tmp_path):
    with pytest.raises(InputError, match="special characters"):
        relocate(tmp_path / "old", tmp_path / "my env")


@pytest.mark.parametrize(
    ("url", "exported"),
    [
        ("https://me:hunter2@example.org/a.git", "git+https://example.org/a.git@c0ffee"),
        ("ssh://git@example.org/a.git", "git+ssh://git@example.org/a.git@c0ffee"),
    ],
)
def test_a_package_from_git_is_exported_by_commit_without_a_password(site, tmp_path, url, exported):
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "c0ffee"}}
    (package(tmp_path / "venv", "a") / "direct_url.json").write_text(json.dumps(origin))
    done = export_venv(tmp_path / "venv", site.build("2.8.0-a", 1), tmp_path / "env.json")
    assert done.packages == [f"a @ {exported}"]


def test_a_pin_or_lease_that_cannot_be_read_still_holds(site):
    build = site.build("2.8.0-a", 1)
    build.pins.mkdir(parents=True, exist_ok=True)
    files = [build.pins / name for name in ("by-a.json", f"{'0' * 16}.json", "lease-1.json")]
    for file in files:
        file.write_text("{")
    held = [*pins_of(build), *leases_of(build, Runner({}))]
    assert [text.partition(" (")[0] for text in held] == list(map(str, files))


def test_an_automatic_pin_keeps_the_users_own_reason(site):
    build = site.build("2.8.0-a", 1)
    add_pin(build, "ada", "my paper")
    add_pin(build, "ada", "exported", replace=False)
    assert pins_of(build) == ["ada (my paper)"]
