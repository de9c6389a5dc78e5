"""Flags that a task refuses before it does any work."""

import pytest

from buildkit.cli.tasks import TASKS
from buildkit.errors import InputError

BODIES = {task.name: task.body.__wrapped__ for task in TASKS}


@pytest.mark.parametrize(
    ("task", "flags", "words"),
    [
        ("bench", {"operation": ["sum"]}, "no such operation"),
        ("bench", {"algorithm": ["ring"]}, "needs --tune"),
        ("bench", {"tune": True, "operation": ["gather"]}, "allreduce only"),
        ("bench", {"max_bytes": "4"}, "at least 8 bytes"),
        ("bench", {"max_bytes": "lots"}, "at least 8 bytes"),
        ("build", {"site": "local", "detach": True}, "needs scheduler jobs"),
        ("build", {"site": "local", "account": "abc"}, "has no scheduler"),
        ("bundle", {"python": "python3", "site": "local"}, "cannot be combined"),
        ("bundle", {"seconds": "1.5"}, "--seconds must be a whole number"),
        ("clean", {"keep": "all"}, "--keep must be a whole number from 0"),
        ("diagnose", {}, "No log was given"),
        ("diagnose", {"log": "a", "bundle": "b"}, "cannot be combined"),
        ("env", {"move": True, "restore": "a"}, "cannot be combined"),
        ("env", {"restore": "a"}, "No environment was given"),
        ("fetch", {"site": "local", "glibc": "2.34"}, "need --to"),
        ("init", {"extends": "vista", "from_script": "a.sh"}, "cannot be combined"),
        ("job", {}, "--chain is missing"),
        ("launch", {"json_": True}, "needs --dry-run"),
        ("launch", {"stdin": "first"}, "takes a rank"),
        ("launch", {"stdin": "1", "submit": True}, "has no input"),
        ("launch", {"time": "10"}, "need --submit"),
        ("launch", {"mpiarg": ["'open"]}, "--mpiarg: No closing quotation"),
        ("nightly", {"install_cron": True, "remove_cron": True}, "both given"),
        ("nightly", {"at": "03:00"}, "needs --install-cron"),
        ("status", {"site": "local", "follow": True}, "no jobs to follow"),
        ("use", {}, "No build was given"),
    ],
)
def test_wrong_flags_are_refused_with_a_fix(monkeypatch, tmp_path, task, flags, words):
    monkeypatch.chdir(tmp_path)
    for name in ("BUILDKIT_HOME", "BUILDKIT_SITES", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(InputError, match=words) as caught:
        BODIES[task](**flags)
    assert caught.value.fix
    assert not list(tmp_path.iterdir())


def test_sites_lists_a_broken_manifest_beside_the_others(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("BUILDKIT_SITES", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "broken.yaml").write_text("extends: absent\n")
    BODIES["sites"]()
    rows = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert rows["broken"].startswith("has errors: ") and "absent" in rows["broken"]
    assert "errors" not in rows["vista"]
