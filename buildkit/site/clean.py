"""The manifest's `clean`."""

from __future__ import annotations

from buildkit.site.section import Section
from buildkit.site.values import Count, WallTime


class Clean(Section):
    keep: Count = 3
    """How many proved builds to keep, newest first."""
    grace: WallTime | None = None
    """How long to keep a former `current`. Default: `scheduler.longest`, else 48 hours."""
    log_days: Count = 30
    """How many days to keep logs."""
