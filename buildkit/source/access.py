"""The settings for fetching a source of any kind."""

from dataclasses import dataclass
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.process import Runner


@dataclass(frozen=True)
class Access:
    """How sources are reached and where they are kept."""

    cache: Path
    runner: Runner
    timeout: int = 1800
    offline: bool = False
    #: Other workspaces' caches. They are only read, and what comes from them is checked.
    fallback_caches: tuple[Path, ...] = ()

    def require_network(self, what: str) -> None:
        if self.offline:
            raise SourceError(
                f"{what} is not in the workspace, and this run is offline.",
                fix="Run `fetch` on a host with network access, with the same flags.",
            )
