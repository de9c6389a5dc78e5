"""`env` hands the secrets of launch.env to a shell without showing them. All are made up."""

import subprocess

import pytest
import yaml

from buildkit.errors import InputError
from buildkit.pipeline.events import Reporter
from buildkit.pipeline.operations import activation_for

TOKEN, LITERAL = "made-up-1 '$(x)\"\n", "made-up-2'`x`"


def lines_for(site, launch_env, **environ):
    build = site.build("2.8.0-0000000a", 1)
    site.path.write_text(site.path.read_text() + yaml.safe_dump({"launch": {"env": launch_env}}))
    site.env |= environ
    return activation_for(site.manifest(), site.env, Reporter(), build_id=build.id)


def evaluate(shell, lines, names, **environ):
    """Evaluates the lines under `set -x`, and prints the named variables."""
    script = f'eval "$1"; /usr/bin/printenv -0 {" ".join(names)}'
    command = [shell, "-euxc", script, shell, lines]
    return subprocess.run(command, env=environ, capture_output=True, text=True)


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
@pytest.mark.parametrize(
    ("written", "expected", "files"),
    [
        ({"DB_PASSWORD": "${TOKEN}", "PLAIN": "$TOKEN"}, [TOKEN, TOKEN], 0),
        ({"STORE": "https://ada:${TOKEN}@host/"}, [f"https://ada:{TOKEN}@host/"], 0),
        ({"TOKEN": "${API_KEY}", "X_PASSWORD": "${TOKEN}"}, ["made-up-3", TOKEN], 0),
        ({"DB_PASSWORD": LITERAL, "PLAIN": "${TOKEN}"}, [LITERAL, TOKEN], 1),
        ({"DB_PASSWORD": f"${{UNSET:-{LITERAL}}}"}, [LITERAL], 1),
        ({"DB_PASSWORD": f"{LITERAL}${{TOKEN}}"}, [LITERAL + TOKEN], 1),
        ({"STORE": "https://ada:made-up-4@host/"}, ["https://ada:made-up-4@host/"], 1),
        ({"TOKEN": "off", "DB_PASSWORD": "${TOKEN}"}, ["off", TOKEN], 1),
    ],
)
def test_a_secret_arrives_and_is_neither_printed_nor_traced(site, shell, written, expected, files):
    environ = {"TOKEN": TOKEN, "API_KEY": "made-up-3"}
    lines = lines_for(site, written, **environ)
    done = evaluate(shell, lines, written, **environ)
    assert done.stdout.split("\0")[:-1] == expected, done.stderr
    assert "made-up" not in lines + done.stderr
    assert "printenv" in done.stderr  # The trace is on again.
    again = activation_for(site.manifest(), site.env, Reporter(), build_id="2.8.0-0000000a")
    assert again == lines
    modes = [file.stat().st_mode & 0o777 for file in site.home.glob("user/.cache/*/secrets/*")]
    assert modes == [0o600] * files


def test_saved_lines_fail_where_the_variable_is_not_set(site):
    lines = lines_for(site, {"DB_PASSWORD": "${TOKEN}"}, TOKEN=TOKEN)
    done = evaluate("/bin/bash", lines, ["PATH"])
    assert done.returncode and "TOKEN: parameter" in done.stderr


def test_a_written_secret_is_refused_if_it_cannot_be_kept(site):
    with pytest.raises(InputError, match="Cannot keep the secrets"):
        lines_for(site, {"DB_PASSWORD": LITERAL}, XDG_CACHE_HOME=str(site.path))
