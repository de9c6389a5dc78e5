"""What a build or a proof leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from buildkit.site.layout import Layout
from buildkit.store.builds import Build, Builds
from buildkit.store.chains import Chain
from buildkit.store.runs import Proof


@dataclass(frozen=True)
class Outcome:
    layout: Layout
    logs: Path | None = None
    #: None if the run stopped before `install`, or left its jobs running.
    build: Build | None = None
    proof: Proof | None = None
    #: The scheduler's jobs that did the work, or are doing it.
    chain: Chain | None = None

    @property
    def is_current(self) -> bool:
        return self.build is not None and Builds(self.layout).current() == self.build
