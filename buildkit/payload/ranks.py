"""How programs on ranks report their results to buildkit."""

from __future__ import annotations

import json
import os
import re
from typing import Any


def report(**facts: Any) -> None:
    # One write, so that two ranks' lines cannot mix.
    os.write(1, f"\nBUILDKIT {json.dumps(facts)}\n".encode())


def marked_lines(output: str) -> list[dict[str, Any]]:
    """Reads back what `report` printed, even if the launcher put a prefix on each line."""
    return [json.loads(found) for found in re.findall(r"BUILDKIT (\{.*\})\r?$", output, re.M)]
