"""Keeping secrets out of what is stored, while the programs that need them still get them.

What counts as a secret is in payload/secret_patterns.py, because the collector needs it too.
"""

import functools
import os
import threading
from collections.abc import Iterable, Mapping

from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED

_lock = threading.Lock()  # Submodules are fetched in threads.
_examined: set[str | tuple[str, str]] = set()


@functools.cache
def _process_secrets() -> Redactor:
    _examined.update(os.environ.items())
    return Redactor(os.environ)


def learn_secrets(variables: Mapping[str, str], words: Iterable[str] = ()) -> bool:
    """Notes the secrets that a program is about to get. Returns whether any is known by now."""
    with _lock:
        redactor, new = _process_secrets(), variables.items() - _examined
        redactor.learn_variables(dict(new))
        # In a command line, only an address or an assignment can be told from a file's name.
        for word in (
            new_words := {word for word in words if "=" in word or "@" in word} - _examined
        ):
            redactor.learn(word)
        _examined.update(new, new_words)
        return redactor.knows_any


def without_secrets(text: str, *, also_by_shape: bool = False) -> str:
    """Removes each secret of this process's environment, and of any program that it started.

    By default, what only looks like a secret stays, so that a compiler's message stays whole.
    """
    with _lock:
        return _process_secrets().text(text, known_only=not also_by_shape)


def restored(recorded: Mapping[str, str], live: Mapping[str, str]) -> dict[str, str]:
    """Fills in redacted variables from `live`, and leaves out those that `live` lacks."""
    return {
        name: live[name] if REMOVED in value else value
        for name, value in recorded.items()
        if REMOVED not in value or name in live
    }
