"""Runs one of the programs in payload/collectives on ranks, and gathers what they report."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buildkit import shipped
from buildkit.launch.options import LaunchOptions
from buildkit.launch.preparation import prepare_launch
from buildkit.payload.ranks import marked_lines
from buildkit.process import Completed, Runner
from buildkit.site.manifest import Manifest


@dataclass(frozen=True)
class RankProgram:
    manifest: Manifest
    environ: Mapping[str, str]
    options: LaunchOptions
    log: Path

    def run(
        self, module: str, arguments: Sequence[str], *, timeout: float
    ) -> tuple[list[dict[str, Any]], int, Completed]:
        """Returns the ranks' reports, the number of ranks requested, and the launcher's result."""
        program = ["python", "-B", str(shipped.PAYLOAD / "run.py"), f"collectives.{module}"]
        program += arguments
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # The current folder might hold a source tree that shadows the installed torch.
        options = replace(self.options, cwd=self.log.parent)
        reports: list[dict[str, Any]] = []
        with prepare_launch(self.manifest, self.environ, options, program) as ready:
            done = Runner(ready.env, self.log).run(
                ready.argv,
                timeout=timeout,
                on_line=lambda line: reports.extend(marked_lines(line)),
                check=False,
            )
            return reports, ready.ranks, done
