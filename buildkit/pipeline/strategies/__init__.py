"""The strategies: compile all of PyTorch, or only its MPI backend."""

from __future__ import annotations

from buildkit.pipeline.strategies.backend import Backend
from buildkit.pipeline.strategies.base import Strategy
from buildkit.pipeline.strategies.full import Full
from buildkit.site.model import Site

STRATEGIES: dict[str, Strategy] = {"full": Full(), "backend": Backend()}


def strategy_of(site: Site) -> Strategy:
    return STRATEGIES[site.build.strategy]
