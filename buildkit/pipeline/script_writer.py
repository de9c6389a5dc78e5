"""Quoting for `plan --script`, which must keep users' text as text and hold no secret."""

from __future__ import annotations

import itertools
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED
from buildkit.site.manifest import Unset
from buildkit.site.model import Site
from buildkit.site.variables import UNEXPANDED
from buildkit.source.patches import PatchSeries
from buildkit.toolchain.build_variables import SEARCH_PATHS


@dataclass(frozen=True)
class ScriptWriter:
    site: Site
    series: Sequence[PatchSeries]
    build_variables: Mapping[str, str]
    #: The manifest's variables that only the cluster can fill in.
    unset: Sequence[Unset]
    #: The names of the variables that hold secrets. The script reads them from its environment.
    secrets: Collection[str]
    redactor: Redactor
    _numbers: itertools.count[int] = field(default_factory=lambda: itertools.count(1))

    def word(self, text: str) -> str:
        """Quotes `text` for the shell, leaving secrets and unset variables to be expanded."""
        expanded = {*self.secrets, *(variable.name for variable in self.unset)}
        first, *others = self.redactor.text(text).split(REMOVED)
        for other in others:
            expanded.add(name := f"SECRET_{next(self._numbers)}")
            first += f"${{{name}}}{other}"
        parts = UNEXPANDED.split(first)  # Text and variable names alternate.
        parts[::2] = [part and shlex.quote(part) for part in parts[::2]]
        parts[1::2] = [f'"${{{n}:?}}"' if n in expanded else f"'${{{n}}}'" for n in parts[1::2]]
        return "".join(parts) or "''"

    def exports(self, variables: Mapping[str, str]) -> list[str]:
        inherited = {name: f'"${{{name}:+:${name}}}"' for name in SEARCH_PATHS}
        return [
            f'export {name}="${{{name}:?holds a secret, so export it first}}"'
            if REMOVED in value
            else f"export {name}={self.word(value)}{inherited.get(name, '')}"
            for name, value in self.redactor.variables(variables).items()
        ]
