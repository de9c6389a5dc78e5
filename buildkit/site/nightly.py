"""The manifest's `nightly`."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import field_validator

from buildkit.site.section import Section
from buildkit.site.values import AnyCase, Count, Many, WallTime


class Nightly(Section):
    queue: WallTime = "12:00:00"
    """How long one job may wait in the queue before the night counts as not run."""
    lost_nights: Count = 3
    """Send a mail after this many nights in a row could not be run."""
    clean: bool = True
    """Whether each night ends with `clean`."""
    table: Annotated[Literal["auto", "crontab", "scrontab"], AnyCase] = "auto"
    """Where `--install-cron` writes. `auto` takes scrontab if crontab is missing or refuses."""
    scrontab: Many[str] = ()
    """Options for scrontab's own job, such as `--qos=cron`."""

    @field_validator("scrontab")
    @classmethod
    def _are_single_words(cls, options: tuple[str, ...]) -> tuple[str, ...]:
        for option in options:
            # scrontab has no quoting that all its releases read alike.
            if not re.fullmatch(r"--\w[\w-]*(=[^\s\"'#\\]+)?", option):
                raise ValueError(
                    f"`{option}` is not valid; write --NAME=VALUE without spaces, quotes or #"
                )
        return options
