"""`permissions`, and the manifest that a site's users get. The builds are fakes."""

import os
import subprocess

import pytest

from buildkit import shipped
from buildkit.cli.flags import site_in_use
from buildkit.errors import InputError, PreflightError, ProofError
from buildkit.files import list_files
from buildkit.machine.environment import Environment
from buildkit.pipeline.operations import use_build
from buildkit.releases import publication
from buildkit.releases.publication import Publisher
from buildkit.site.layout import published_manifest
from buildkit.site.manifest import load_manifest
from buildkit.store.builds import Builds
from buildkit.store.ownership import claim_site
from tests.releases.conftest import FakeSite

COLLEAGUE = {"user": 4243, "group": 4242, "extra_groups": []}
STRANGER = {"user": 4244, "group": 4244, "extra_groups": []}


@pytest.fixture(autouse=True)
def no_copy_of_the_tool(monkeypatch):
    """It takes seconds, and test_centre.py runs it."""
    monkeypatch.setattr(publication, "copy_tool", lambda folder, *_: folder / "python")
    monkeypatch.setattr("buildkit.releases.access.python_for_tool", lambda python: python.base)


def can(user, script, site):
    command = ["sh", "-ec", script]
    return not subprocess.run(command, cwd=site.home, capture_output=True, **user).returncode


def readers(site):
    script = "cat test/current/record.json test/builds/*/0.so test/current/activate.sh"
    script += " test/modules/*/* test/modules/*/.modulerc test/manifest/* test/runs/*/result.json"
    return [can(user, script, site) for user in (COLLEAGUE, STRANGER)]


def publish(site, name, *overrides):
    use_build(site.manifest(*overrides), site.env, name)


@pytest.mark.parametrize("mask", [0o077, 0o027, 0o000])
def test_permissions_hold_whatever_the_umask_also_for_earlier_builds(public, umask, mask):
    site = FakeSite(public / "home")
    site.home.chmod(0o755)
    umask(mask)
    old = site.build("2.8.0-a", 2)
    (old.prefix / "notes.txt").touch(0o600)
    publish(site, old.id, "permissions.read=world")
    new = site.build("2.8.0-b", 1)
    publish(site, new.id, "permissions.read=world")
    assert readers(site) == [True, True]
    assert can(STRANGER, "touch test/pins/2.8.0-a/mine test/pins/2.8.0-b/mine", site)
    assert not can(COLLEAGUE, "rm -f test/pins/2.8.0-a/mine", site)
    for path in ("new", "builds/2.8.0-a/0.so", "builds/2.8.0-b/new", "modules/pytorch-mpi/new"):
        assert not can(STRANGER, f"echo >>test/{path}", site)

    publish(site, new.id, "permissions.group=4242")
    assert readers(site) == [True, False]
    assert not can(COLLEAGUE, "echo >>test/current/0.so", site)
    assert can(COLLEAGUE, "touch test/pins/2.8.0-a/ours", site)
    publish(site, new.id, "permissions.read=user")
    assert readers(site) == [False, False]
    publish(site, new.id, "permissions.read=world")
    publish(site, new.id)
    assert readers(site) == [True, False]
    assert (old.prefix / "notes.txt").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("closed", ["", "test/builds/2.8.0-b/0.so", "test/builds/2.8.0-b/bin"])
def test_a_build_that_its_users_cannot_read_is_not_promoted(public, closed):
    site = FakeSite(public / "home")
    site.home.chmod(0o755)
    site.build("2.8.0-a", 2)
    publish(site, "2.8.0-a", "permissions.read=world")
    new = site.build("2.8.0-b", 1)
    (site.home / closed).chmod(0o750 if (site.home / closed).is_dir() else 0o640)
    with pytest.raises(ProofError, match=f"Other users cannot read {site.home / closed},") as error:
        publish(site, new.id, "permissions.read=world")
    assert Builds(site.layout).current() != new and not Publisher(site.layout).module_of(new)
    subprocess.run(error.value.fix.partition("run: ")[2], shell=True, check=True)
    publish(site, new.id, "permissions.read=world")
    assert readers(site) == [True, True]


def test_a_group_that_does_not_exist_or_could_not_read_is_refused(site):
    site.build("2.8.0-a", 1)
    with pytest.raises(PreflightError, match="no group named"):
        publish(site, "2.8.0-a", "permissions.group=no-such-group")
    with pytest.raises(InputError, match="remove one"):
        site.manifest("permissions={read: user, group: staff}")


@pytest.mark.parametrize("name", sorted(path.stem for path in shipped.SITES.glob("*.yaml")))
def test_users_get_the_launch_settings_and_nothing_private(site, name):
    own = ["launch.env.A=$$HOME $${B}", "launch.env.HF_TOKEN=hush-1234"]
    own += ["nightly.scrontab=--mail-user=staff@example.org"]
    if load_manifest(name, {}).resolve({})[0].scheduler:
        own += ["scheduler.account=staff-1", "scheduler.run.account=staff-2"]
    variables = dict.fromkeys(["SCRATCH", "WORK", "MPI_HOME", "TACC_NCCL_DIR"], "/staff")
    theirs = load_manifest(name, variables, own).resolve(variables)[0]
    recorded = theirs.model_dump(mode="json", by_alias=True, exclude_none=True)
    build = site.build("2.8.0-a", 1, **recorded)
    Publisher(site.layout).publish(build, theirs, Environment({}), replace=True)
    path = published_manifest(site.home / "test")
    assert not any(word in path.read_text() for word in ("hush", "staff-", "staff@"))
    ours, unset = load_manifest(str(path), {}).resolve({"HOME": "/user"})
    assert not unset and (ours.releases, ours.workspace) == (str(site.home), None)
    assert ours.launch.env == {k: v for k, v in theirs.launch.env.items() if k != "HF_TOKEN"}
    assert (ours.modules, ours.gpu.archs, ours.mpi) == (
        theirs.modules,
        theirs.gpu.archs,
        theirs.mpi,
    )
    assert not theirs.scheduler or ours.scheduler.run.options == theirs.scheduler.run.options


def test_the_active_build_names_its_site(site, monkeypatch):
    build = site.build("2.8.0-a", 1)
    publish(site, build.id)
    claim_site(site.manifest(), site.layout, site.env)
    before = list_files(site.home)

    def found(**environ):
        monkeypatch.setattr(os, "environ", environ)
        return site_in_use(), environ.get("BUILDKIT_HOME")

    active = {"VIRTUAL_ENV": "/another/venv", "BUILDKIT_BUILD": str(build.prefix)}
    assert found(**active, **site.env) == (str(site.path), str(site.home))
    copy = str(published_manifest(site.home / "test"))
    assert found(**active, BUILDKIT_HOME="/my/own") == (copy, None)
    assert found(VIRTUAL_ENV=str(site.layout.current)) == (copy, None)
    assert found(**active, BUILDKIT_SITE="mine") == ("mine", None)
    assert list_files(site.home) == before
