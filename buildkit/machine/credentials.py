"""Gives git and pip the login in an address without putting it on their command lines.

Every user of a machine can read a command line with `ps`. Only its owner can read a
process's environment and open files, so the logins travel there.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from buildkit.files import digest_of
from buildkit.process import Runner
from buildkit.redaction import learn_secrets, without_secrets

#: Matches `user:password`, a long token, or a password with an unescaped slash. A short word alone
#: is a user name, which is left for the user's own credential helper.
_LOGIN = re.compile(
    r"(?P<scheme>https?://)(?P<login>[^/\s]*:[^/\s]*|[^/\s]{20,}|[^/\s:@]+:(?!\d+/)[^\s@]*)"
    r"@(?P<host>[^/\s@]+)"
)
_PIP_INDEXES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS")


def without_logins(arguments: Sequence[str]) -> list[str]:
    return [_LOGIN.sub(r"\g<scheme>\g<host>", argument) for argument in arguments]


def git_login(address: str, runner: Runner) -> tuple[str, Runner]:
    """Returns the address without its login, and a runner whose git sends that login there."""
    if not (found := _LOGIN.search(address)):
        return address, runner
    origin = found["scheme"] + found["host"]
    user, _, password = map(unquote, found["login"].partition(":"))
    prefix = f"BUILDKIT_GIT_{digest_of(origin)[:8].upper()}"
    name, secret = f"{prefix}_USER" if password else f"{prefix}_TOKEN", f"{prefix}_PASSWORD"
    helper = f'!f() {{ printf "username=%s\\npassword=%s\\n" "${name}" "${secret}"; }}; f'
    # The empty helper turns off the user's own, which could save this password in a file.
    helpers = ["", helper] if password else [helper]
    settings = [f"credential.{origin}.helper={value}".replace("'", r"'\''") for value in helpers]
    # Unlike GIT_CONFIG_COUNT, this variable also works before git 2.31.
    earlier = runner.env.get("GIT_CONFIG_PARAMETERS", "")
    parameters = " ".join([earlier, *(f"'{setting}'" for setting in settings)]).strip()
    variables = {"GIT_CONFIG_PARAMETERS": parameters, name: user, secret: password}
    return address.replace(found[0], origin, 1), runner.with_env(variables)


@contextlib.contextmanager
def pip_logins(arguments: Sequence[str], runner: Runner) -> Iterator[tuple[list[str], Runner]]:
    """Gives pip's arguments without those that hold a secret, and a runner that supplies them."""
    public: list[str] = []
    private: list[str] = []
    for argument in arguments:
        word, runner = git_login(argument, runner) if "git+" in argument else (argument, runner)
        is_secret = "://" in word and without_secrets(word, also_by_shape=True) != word
        (private if is_secret else public).append(word)
    learn_secrets(runner.env, private)
    indexes, netrc = _indexes_and_netrc(runner.env)
    with contextlib.ExitStack() as files:
        if private:
            requirements = files.enter_context(_nameless_file("\n".join(private)))
            public.insert(0, f"--requirement={requirements}")
        if netrc:
            runner = runner.with_env(
                indexes | {"NETRC": files.enter_context(_nameless_file(netrc))}
            )
        yield public, runner


def _indexes_and_netrc(environ: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Moves the logins of pip's variables into a netrc, which has one login for each host.

    To build a source package, pip starts another pip with these addresses on its command line.
    """
    logins: dict[str, str] = {}

    def move(found: re.Match[str]) -> str:
        user, _, password = map(unquote, found["login"].partition(":"))
        host = found["host"].rsplit(":", 1)[0].lower()
        entry = f"machine {host} login {user} password {password}\n"
        fits = all(re.fullmatch(r"[^\s\"'\\#]+", word) for word in (user, password))
        is_moved = fits and entry.isascii() and logins.setdefault(host, entry) == entry
        return found["scheme"] + found["host"] if is_moved else found[0]

    indexes = {name: _LOGIN.sub(move, environ[name]) for name in _PIP_INDEXES if name in environ}
    own = Path(environ.get("NETRC") or Path(environ.get("HOME", "/"), ".netrc"))
    earlier = os.fsdecode(own.read_bytes()) if logins and os.access(own, os.R_OK) else ""
    return indexes, "\n\n".join([earlier, *logins.values()]) if logins else ""


@contextlib.contextmanager
def _nameless_file(text: str) -> Iterator[str]:
    """Yields a private path to an unlinked file, so even SIGKILL leaves nothing behind."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(os.fsencode(text))
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}"
