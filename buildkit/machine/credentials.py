"""Gives git and pip the login in an address without putting it on their command lines.

Every user of a machine can read a command line with `ps`. Only its owner can read a
process's environment, so the logins travel there.
"""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from buildkit.files import digest_of
from buildkit.process import Runner
from buildkit.redaction import without_secrets

#: A short word without a password is a user's name, and their own credential helper may complete
#: it. The last alternative is a password with an unescaped slash.
_LOGIN = re.compile(
    r"(?P<scheme>https?://)(?P<login>[^/\s]*:[^/\s]*|[^/\s]{20,}|[^/\s:@]+:(?!\d+/)[^\s@]*)"
    r"@(?P<host>[^/\s@]+)"
)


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
    return address.replace(found[0], origin, 1), runner.setting(variables)


@contextlib.contextmanager
def pip_logins(arguments: Sequence[str], runner: Runner) -> Iterator[tuple[list[str], Runner]]:
    """Gives pip's arguments without those that hold a secret, and a runner that supplies them.

    pip reads them from a requirements file that only names the variables which hold them.
    """
    public: list[str] = []
    variables: dict[str, str] = {}
    for argument in arguments:
        word, runner = git_login(argument, runner) if "git+" in argument else (argument, runner)
        if "://" in word and without_secrets(word, also_by_shape=True) != word:
            variables[f"BUILDKIT_PIP_ARGUMENT_{len(variables)}"] = word
        else:
            public.append(word)
    if not variables:
        yield public, runner
        return
    with tempfile.NamedTemporaryFile("w", prefix="buildkit-", suffix=".txt") as file:
        file.writelines(f"${{{name}}}\n" for name in variables)
        file.flush()
        yield [f"--requirement={file.name}", *public], runner.setting(variables)
