"""Shell lines that set the secrets of `launch.env` without showing them, even under `set -x`."""

from __future__ import annotations

import secrets
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from buildkit.errors import InputError
from buildkit.files import write_atomically
from buildkit.payload.redactor import Redactor
from buildkit.releases.activation import untraced
from buildkit.site.layout import user_cache
from buildkit.site.manifest import Manifest
from buildkit.site.model import Launch
from buildkit.site.variables import expand
from buildkit.toolchain.build_variables import SEARCH_PATHS


def split_secrets(
    manifest: Manifest, launch: Launch, environ: Mapping[str, str]
) -> tuple[Launch, str]:
    """Returns `launch` without its secrets, and the lines that set them after its other variables.

    A secret that comes from one of the user's variables is printed as a reference to that variable.
    If any is written in the manifest itself, the lines source a private file instead.
    """
    redactor = Redactor(environ, launch.env)
    plain = {
        name: value
        for name, value in launch.env.items()
        if name in SEARCH_PATHS or redactor.data(value, name) == value
    }
    if plain == launch.env:
        return launch, ""
    # A secret cannot refer to a variable that launch.env itself overwrites first.
    usable = {n: v for n, v in environ.items() if v and plain.get(n, v) == v}
    # A single `export` expands all of its references before it changes any variable.
    command, holds_secret = "export", False
    for name in sorted(launch.env.keys() - plain.keys()):
        parts = _text_and_variables(manifest, name, launch.env[name], usable)
        words = (f'"${{{p}:?}}"' if i % 2 else shlex.quote(p) for i, p in enumerate(parts) if p)
        command += f" {name}={''.join(words)}"
        template = "".join(f"${{{p}}}" if i % 2 else p for i, p in enumerate(parts))
        holds_secret |= any(parts[::2]) and redactor.data(template, name) != template
    if holds_secret:
        command = f". {shlex.quote(str(_private_file(command, environ)))}"
    return launch.model_copy(update={"env": plain}), f"{untraced(command)}\n"


def _text_and_variables(
    manifest: Manifest, name: str, value: str, variables: Mapping[str, str]
) -> list[str]:
    """The value as the manifest spells it: text at even indexes, variables' names at odd ones."""
    written: Any = manifest.document
    for key in ("launch", "env", name):
        written = written.get(key) if isinstance(written, dict) else None
    marked, _ = expand(str(written), {known: f"\0{known}\0" for known in variables})
    parts = marked.split("\0")
    # The two differ if the value came from a module's variable or from the build's record.
    is_same = value == "".join(variables[p] if i % 2 else p for i, p in enumerate(parts))
    return parts if is_same else [value]


def _private_file(text: str, environ: Mapping[str, str]) -> Path:
    """A file is never rewritten, because lines that the user saved earlier may still source it."""
    folder = user_cache(environ).absolute() / "secrets"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        for file in folder.glob("*.sh"):
            if file.read_text("utf-8", "surrogateescape") == text:
                return file
        # The name is random, because a hash of the text would help to guess the secret.
        file = folder / f"{secrets.token_hex(8)}.sh"
        write_atomically(file, text, private=True)
    except OSError as error:
        raise InputError(
            f"Cannot keep the secrets of launch.env in {folder}: {error.strerror}.",
            fix="Set XDG_CACHE_HOME to a folder of your own, or write each secret as ${VARIABLE}.",
        ) from error
    return file
