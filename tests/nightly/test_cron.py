"""--install-cron and --remove-cron, on real cron and real scrontab."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from buildkit.errors import InputError, PreflightError
from buildkit.nightly.cron_script import cron_script
from buildkit.nightly.crontab import Crontab, cron_time, cron_word
from buildkit.process import Runner
from tests import components
from tests.cluster import wait_until
from tests.nightly.history import nights_of

ABOVE = b"MAILTO=staff\n# caf\xe9, in Latin-1\n\n5 4 * * * date +\\%F # buildkit nightly\n"
BELOW = b'MAILTO=""\n6 4 * * * true\n'
PIECES = [*"%%\\\\''\"$`#;& \t*é-", "$HOME", "$(false)", "\\%", "%%", "a"]


def awkward_words(seed, pieces=PIECES):
    chance = random.Random(seed)
    return ["".join(chance.choices(pieces, k=chance.randint(1, 8))) for _ in range(12)]


@pytest.fixture
def site(kit, tmp_path):
    """Its nights fail in a moment, for want of a Python."""
    manifest = {"source": {"path": str(tmp_path)}, "mpi": {"cc": "absent"}, "python": "absent"}
    kit.site(manifest)
    return manifest


@pytest.fixture
def scrontab(kit, cluster):
    """conda-forge's scrontab on Debian's library: Debian packages none, and conda's lacks munge."""
    (kit.folder / "bin").mkdir()
    real = shutil.copy(components.conda_prefix("scrontab") / "bin/scrontab", kit.folder / "real")
    (library,) = Path("/usr/lib").glob("*/slurm-wlm/libslurmfull.so")
    scripts = {
        "scrontab": f'LD_LIBRARY_PATH={library.parent} exec {real} "$@"',
        "crontab": "echo 'You are not allowed to use this program (crontab)' >&2; exit 1",
    }
    for name, script in scripts.items():
        (kit.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (kit.folder / "bin" / name).chmod(0o755)
    kit.env["PATH"] = f"{kit.folder}/bin:{kit.env['PATH']}"

    def run(*arguments):
        return cluster.run("head", kit.folder / "bin/scrontab", *arguments)

    yield run
    run("-r")


def test_it_adds_updates_and_removes_only_its_own_line(kit, site, login1, login2):
    def nightly(*arguments, node=login1, **options):
        return kit.run("nightly", "--site", "test", *arguments, wrapper=node.on, **options)

    kit.site(site, name="other")
    source = {"path": None, "git": "https://me:${GIT_TOKEN}@localhost/pytorch", "ref": "$BRANCH"}
    kit.site(site, source=source)
    kit.env["BRANCH"] = "main"
    login1.crontab = ABOVE
    assert "GIT_TOKEN" in nightly("--install-cron", code=3).stderr
    kit.env |= {"GIT_TOKEN": "hunter2-hunter2", "UNRELATED": "x", "SSH_AUTH_SOCK": "/run/agent"}
    literal = "--set=source.git=https://me:hunter3-hunter3@localhost/pytorch"
    assert "holds a secret" in nightly("--install-cron", literal, code=2).stderr
    nightly("--install-cron", literal.replace("hunter3-hunter3", "${GIT_TOKEN}"))
    said = nightly("--install-cron", "--webhook", "http://127.0.0.1:9/hunter2").stdout
    script = kit.folder / "config/buildkit/nightly/test@login1.sh"
    line = f"0 2 * * * /usr/bin/env -i /bin/sh {script} # buildkit nightly: test\n"
    assert login1.crontab == ABOVE + line.encode()
    assert "crontab of login1" in said
    assert "No cron daemon is running" in said
    assert "hunter2" not in said
    assert script.stat().st_mode & 0o777 == 0o600
    assert "export GIT_TOKEN=hunter2-hunter2\n" in script.read_text()
    assert "export BRANCH=main\n" in script.read_text()
    assert "UNRELATED" not in script.read_text()
    assert "SSH_AUTH_SOCK" not in script.read_text()

    login1.crontab += BELOW
    both = nightly("--site", "other", "--install-cron", "--at", "7 3 * * 1-5", "--json").json
    updated = ABOVE + both["line"].encode() + b"\n" + BELOW
    assert both["line"].startswith("7 3 * * 1-5 ")
    assert login1.crontab == updated
    assert not script.exists()

    assert "one line for other and test" in nightly("--remove-cron", code=2).stderr
    assert "refused" in nightly("--site=other", "--install-cron", "--at=99 3 * * *", code=2).stderr
    assert "still a line in the crontab of login1" in nightly("--remove-cron", node=login2).stdout
    assert login1.crontab == updated

    (kit.sites / "other.yaml").unlink()
    nightly("--site", "other", "--remove-cron")
    assert login1.crontab == ABOVE + BELOW
    assert not list(script.parent.iterdir())


def test_cron_mails_a_failure_from_an_awkward_folder(kit, site, login1):
    kit.env["XDG_CONFIG_HOME"] = str(kit.folder / "50% of José's \\\\ $HOME")
    arguments = ["--install-cron", "--mail-to", "staff@localhost", "--skip", "mpi"]
    kit.run("nightly", "--site", "test", *arguments, wrapper=login1.on)
    login1.crontab = login1.crontab.replace(b"0 2 * * *", b"@reboot")  # Not to wait for the minute.
    login1.start_cron()
    wait_until(lambda: len(login1.mails()) == 2, "the mails", seconds=300)
    mails = {str(mail["To"]): mail for mail in login1.mails()}
    assert mails["staff@localhost"]["Subject"] == "test: the nightly build failed at preflight"
    for mail in (mails["staff@localhost"], mails["root"]):
        assert "absent (python) was not found" in mail.get_content()
        assert "\nmpi: " not in mail.get_content()


def test_words_reach_the_program_through_cron(login1):
    folder = login1.folder
    lines = [
        f"@reboot printf '\\%s\\0' {' '.join(map(cron_word, awkward_words(seed)))} "
        f">{folder}/part{seed} && mv {folder}/part{seed} {folder}/words{seed}\n"
        for seed in range(10)
    ]
    login1.crontab = "".join(lines).encode()
    login1.start_cron()
    wait_until(lambda: len(list(login1.folder.glob("words*"))) == len(lines), "cron")
    for seed in range(len(lines)):
        assert (login1.folder / f"words{seed}").read_text().split("\0")[:-1] == awkward_words(seed)


@pytest.mark.parametrize("seed", range(5))
def test_values_reach_the_program_through_the_script(seed, tmp_path):
    words = awkward_words(seed, [*PIECES, "\n", "\r", "\udce9"])
    command = ["sh", "-c", 'printf "%s\\0" "$VALUE" "$@"', "sh", *words[1:]]
    (tmp_path / "script").write_bytes(os.fsencode(cron_script(command, {"VALUE": words[0]}, None)))
    printed = subprocess.check_output(["/bin/sh", tmp_path / "script"], env={})
    assert os.fsdecode(printed).split("\0")[:-1] == words


def test_the_script_tells_of_a_killed_night():
    script = cron_script(["sh", "-c", "kill -KILL $$"], {}, None)
    done = subprocess.run(["/bin/sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 137
    assert "buildkit nightly was killed on" in done.stdout


@pytest.mark.parametrize("at", ["24:00", "2", "* * * * * reboot", "0 2 * * *\n* * * * * x", "٢:00"])
def test_what_is_no_time_is_refused(at):
    with pytest.raises(InputError, match="must be a time"):
        cron_time(at)


def test_a_line_break_is_refused():
    with pytest.raises(InputError, match="line break"):
        cron_word("/home/a\n* * * * * b")


def test_a_table_that_cannot_be_read_is_not_taken_for_empty():
    with pytest.raises(PreflightError, match="exited with status 1"):
        Crontab.read("false", Runner({"PATH": "/usr/bin:/bin"}))


@pytest.mark.xdist_group("cluster")
def test_scrontab_serves_where_crontab_is_refused(kit, site, cluster, scrontab):
    def nightly(*arguments):
        return kit.run("nightly", "--site", "test", *arguments, wrapper=cluster.on())

    theirs = "#SCRON --time=5\n@yearly true"
    (kit.folder / "table").write_text(theirs + "\n")
    scrontab(kit.folder / "table")
    kit.site(site, nightly={"scrontab": ["--time=2:00:00"]})
    assert "scrontab mails no output" in nightly("--install-cron").stdout
    jobs = ("squeue", "--noheader", "--name=buildkit-nightly", "--format=%i %l")
    job, limit = cluster.run("head", *jobs).split()
    assert limit == "2:00:00"

    cluster.run("head", "scancel", job)  # As before a maintenance.
    assert "#DISABLED: " in scrontab("-l")
    nightly("--install-cron")
    assert "#DISABLED: " not in scrontab("-l")
    assert len(cluster.run("head", *jobs).splitlines()) == 1

    nightly("--remove-cron")
    assert scrontab("-l") == theirs
    assert cluster.run("head", *jobs) == ""


@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
def test_cron_and_scrontab_start_a_night_on_the_minute(kit, site, login1, cluster, scrontab):
    every_minute = ("--install-cron", "--at", "* * * * *")
    config = kit.folder / "50% of José's \\\\ $NAME"
    (kit.folder / "table").write_text("NAME=expanded\n")
    scrontab(kit.folder / "table")
    env = {"XDG_CONFIG_HOME": str(config)}
    kit.run("nightly", "--site", "test", *every_minute, env=env, wrapper=cluster.on())
    kit.site(site, name="other")
    env = {"PATH": os.environ["PATH"]}
    login1.start_cron()
    said = kit.run("nightly", "--site", "other", *every_minute, env=env, wrapper=login1.on).stdout
    assert "No cron daemon" not in said
    log = config / "buildkit/nightly/test@scrontab.log"
    wait_until(lambda: log.exists() and "failed at" in log.read_text(), "scrontab", seconds=300)
    wait_until(login1.mails, "cron", seconds=300)
    assert nights_of(kit)[0].host in ("n1", "n2")
    assert nights_of(kit, "other")[0].host == "login1"
