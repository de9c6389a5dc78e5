"""Removing secrets from text, variables, patches and JSON data."""

import os
import re
from typing import Any, Dict, Iterable, Mapping, Optional, Pattern, Set
from urllib.parse import quote, unquote

from .secret_patterns import REMOVED, is_secret, secret_spans
from .text import to_bytes, to_text

_MIN_SECRET_LENGTH = 6


class Redactor:
    """Removes values that are named or shaped like secrets, and the secrets that it has learnt."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._known: Set[str] = set()
        self._pattern: Optional[Pattern[str]] = None
        values = [value for environment in environments for value in environment.values()]
        paths = {path for value in values for path in value.split(":") if path.startswith("/")}
        #: Folder names are never learnt, or AUTH_PROJECT=ab1234 would redact /scratch/ab1234.
        self._folders = {part for path in filter(os.path.exists, paths) for part in path.split("/")}
        for environment in environments:
            self.learn_variables(environment)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if is_secret(name, value):
                self._remember([value, *value.splitlines()])
            self.learn(name + "=" + value)

    def learn(self, text: str) -> None:
        """Remembers the secrets in `text`, so that they are removed wherever they appear."""
        for start, end, is_certain in secret_spans(text):
            found = text[start:end]
            parts = [found]
            if text[end : end + 1] == "@":  # A single short word before the @ is a user name.
                parts = [found.split(":", 1)[-1]] if ":" in found or len(found) >= 20 else []
            self._remember(parts if is_certain else [])

    def _remember(self, values: Iterable[str]) -> None:
        for value in values:
            is_new = REMOVED not in value and value not in self._folders
            if is_new and len(value.strip()) >= _MIN_SECRET_LENGTH:
                raw = to_bytes(value)
                self._known |= {value, to_text(raw), unquote(value), quote(raw, safe="")}
                self._pattern = None

    @property
    def knows_any(self) -> bool:
        return bool(self._known)

    def text(self, text: str, is_code: bool = False, known_only: bool = False) -> str:
        """Redacts text and keeps its line count. `known_only` removes only learnt secrets."""
        if self._known and not self._pattern:
            # A password that is a plain word may also be part of a path, which must stay whole.
            self._pattern = re.compile(
                "|".join(
                    rf"(?<![\w/-]){value}(?![\w/-])"
                    if value.isalpha() or value.isdigit()
                    else re.escape(value)
                    for value in sorted(self._known, key=len, reverse=True)
                )
            )
        spans = [] if known_only else [span[:2] for span in secret_spans(text, is_code)]
        spans += [match.span() for match in self._pattern.finditer(text)] if self._pattern else []
        parts, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                parts += [text[position:start], REMOVED]
            parts.append("\n" * text.count("\n", max(start, position), end))
            position = max(position, end)
        return "".join(parts) + text[position:]

    def variables(self, variables: Mapping[str, str]) -> Dict[str, str]:
        return {name: self.data(value, name) for name, value in variables.items()}

    def patch(self, text: str, message_only: bool = False) -> str:
        """Redacts a patch: its commit message as prose, and its diff as code."""
        body = re.search(r"^(diff |--- \S)", text, re.M)
        start = body.start() if body else len(text)
        code = text[start:] if message_only else self.text(text[start:], is_code=True)
        return self.text(text[:start]) + code

    def data(self, value: Any, key: str = "") -> Any:
        """Redacts any JSON value. `key` is the name that the value is stored under."""
        if isinstance(value, dict):
            if key == "patches" and isinstance(value.get("text"), str):
                return dict(value, text=self.patch(value["text"]))
            return {name: self.data(inner, name) for name, inner in value.items()}
        if isinstance(value, (list, tuple)):
            # In a command line, a secret follows its flag or its name.
            words = ["", "", *map(str, value)]
            names = [
                word if re.fullmatch(r"--[\w-]+", word) or before in ("-genv", "-env") else key
                for before, word in zip(words, words[1:])  # noqa: RUF007 (new in Python 3.10)
            ]
            return [
                self.data(item, "" if "=" in name else name) for item, name in zip(value, names)
            ]
        if not isinstance(value, str):
            return value
        if is_secret(key, value):
            return REMOVED
        if key.lower().endswith("proxy") and "@" in value and "://" not in value:
            return REMOVED + value[value.rindex("@") :]
        return self.text(value)
