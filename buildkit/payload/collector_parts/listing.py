"""Telling the user what a bundle holds."""

from pathlib import Path
from typing import Any, List, Mapping, Sequence

from ..secret_patterns import REMOVED
from .bundle_format import INDEX


def listing(index: Mapping[str, Any], output: Path) -> List[str]:
    """The lines that tell the user what the bundle holds, to read before sending it."""
    rows = [(INDEX, "host, user, folders, limits, modules, versions and relevant variables")]
    own = tuple(
        index["paths"][key] + "/" for key in ("workspace", "releases") if key in index["paths"]
    )
    for entry in index["files"]:
        is_users = entry["origin"].startswith("/") and not entry["origin"].startswith(own)
        origin = " ({})".format(entry["origin"]) if is_users else ""
        removed = "; secrets removed: {}".format(entry["removed"]) if entry["removed"] else ""
        rows.append((entry["name"], entry["about"] + origin + removed))
    source = index.get("source") or {}
    names = [name for name in source.get("changed", []) if name not in source["left_out"]]
    if source.get("whole"):
        rows.append(
            ("source/files/", "all of {}, since staff cannot clone it".format(source["path"]))
        )
    elif names:
        rows.append(("source/files/", "your new and edited files: " + short_list(names)))
    width = max(len(name) for name, _ in rows)
    lines = [f"  {name.ljust(width)}  {about}" for name, about in rows]
    if source.get("left_out"):
        lines.append(
            "note: Left out as binary, large or private: " + short_list(source["left_out"])
        )
    lines += ["note: " + note for note in index["notes"]]
    size = output.stat().st_size // 1024 + 1
    return [
        f"Wrote {output} ({size:,} KiB). It holds:",
        *lines,
        f"Tokens and passwords were replaced by {REMOVED}.",
        "Nothing was sent. Attach this file to your support ticket.",
    ]


def short_list(names: Sequence[str]) -> str:
    more = f" and {len(names) - 8:,} more" if len(names) > 8 else ""
    return ", ".join(names[:8]) + more
