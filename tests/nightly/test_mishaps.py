"""Nights that go wrong before any compile: each ends in a clear mail, and the next goes on."""

import json
import os
import signal
import time
from xml.etree import ElementTree

import pytest

from buildkit.store.locks import LEASE_SECONDS
from tests import components
from tests.cluster import wait_until
from tests.nightly.history import nights_of

NIGHTLY = ("nightly", "--site", "test")
SECRET = "correct-horse-battery"


@pytest.fixture
def doomed(kit, tmp_path):
    """A site whose modules cannot load, so that a night fails in a moment."""
    components.lmod()
    manifest = {"source": {"path": str(tmp_path)}, "mpi": {}, "modules": ["absent"]}
    kit.site(manifest)
    return manifest


@pytest.fixture
def stuck(kit, doomed, tmp_path):
    """stuck() starts a night that waits in `module load`, with its locks taken."""
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/absent").write_text(
        f"#%Module\nexec sh -c {{touch {tmp_path}/in; sleep 600}}\n"
    )

    def start(*arguments, **options):
        night = kit.start(
            *NIGHTLY, *arguments, env={"MODULEPATH": f"{tmp_path}/modules"}, **options
        )
        wait_until((tmp_path / "in").exists, "the night", seconds=300)
        return night

    return start


def test_one_site_does_not_stop_the_rest_and_no_secret_leaves(kit, doomed):
    (kit.sites / "broken.yaml").write_text("source: [\n")
    kit.site(doomed, modules=["absent/${SITE_TOKEN}"])
    hook = 'cat >>hooked; echo "refused $SITE_TOKEN" >&2; exit 9'
    arguments = ["--site", "broken", "--site", "test", "--hook", hook, "--junit", "out/junit.xml"]
    result = kit.run("nightly", *arguments, code=2, env={"SITE_TOKEN": SECRET})
    assert "broken: the nightly build failed\n" in result.stdout
    assert "broken.yaml:" in result.stdout
    assert "test: the nightly build failed at preflight\n" in result.stdout
    assert result.stdout.count("The hook failed: it exited with status 9.\n  | refu") == 2
    hooked, junit = ((kit.folder / name).read_text() for name in ("hooked", "out/junit.xml"))
    assert [json.loads(line)["night"]["site"] for line in hooked.splitlines()] == ["broken", "test"]
    suites = ElementTree.fromstring(junit)
    assert [(s.get("name"), s.get("failures")) for s in suites] == [("broken", "1"), ("test", "1")]
    (night,) = nights_of(kit)
    assert "absent/" in night.failure.error
    assert SECRET not in result.text + hooked + junit + night.model_dump_json()


def test_a_stopped_night_is_mailed_at_once(kit, stuck):
    with stuck("--hook", "cat >hooked") as night:
        night.terminate()
        mail = night.communicate()[0]
    assert night.returncode == 128 + signal.SIGTERM
    assert "The run was stopped by SIGTERM." in mail
    assert json.loads((kit.folder / "hooked").read_text())["news"] == ["failure"]
    assert [night.outcome for night in nights_of(kit)] == ["failed"]
    assert not list(kit.home.glob("test/nights/[hu]*"))


def test_a_killed_night_is_mailed_by_the_next(kit, stuck):
    with stuck() as night:
        night.kill()
    killed, tonight = kit.run(*NIGHTLY, "--json", code=3).json["nights"]
    assert "This night never finished" in killed["text"]
    assert (killed["news"], tonight["bad_nights"]) == (["failure"], 1)
    assert [night.failure.exit_code for night in nights_of(kit)] == [3, 137]


def test_two_login_nodes_never_collide(kit, doomed, stuck, login1, login2):
    kit.site(doomed, nightly={"lost_nights": 2})
    with stuck(wrapper=login1.on) as first:
        assert kit.run(*NIGHTLY, code=75, wrapper=login2.on).text == ""
        mail = kit.run(*NIGHTLY, code=75, wrapper=login2.on).stdout
        assert mail.startswith("test: the nightly build was not run\n")
        assert " on login1." in mail
        login1.run("sh", "-c", f"kill -KILL {json.loads(holder(kit).read_text())['pid']}")
        first.communicate()
    silent_since = time.time() - LEASE_SECONDS - 1
    os.utime(holder(kit), (silent_since, silent_since))
    assert "never finished" in kit.run(*NIGHTLY, code=3, wrapper=login2.on).stdout
    assert [night.outcome for night in nights_of(kit)] == ["failed", "not run", "not run", "failed"]


def holder(kit):
    return kit.home / "test/nights/holder.json"


def test_a_full_disk_is_mailed_and_hooked(kit, doomed):
    components.root()
    small = kit.folder / "small"
    small.mkdir()
    fill = f"mount -t tmpfs -o size=16k none {small}; cat /dev/zero >{small}/all 2>/dev/null"
    result = kit.run(
        *NIGHTLY,
        *("--hook", "cat >hooked"),
        code=1,
        env={"BUILDKIT_HOME": str(small), "TMPDIR": str(small)},
        wrapper=["unshare", "--mount", "sh", "-c", fill + '; exec "$0" "$@"'],
    )
    assert f"No space left on device: {small}" in result.stdout
    assert "This night could not be recorded" in result.stdout
    assert json.loads((kit.folder / "hooked").read_text())["news"] == ["failure", "trouble"]
