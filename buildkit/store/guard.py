"""Installs payload/buildkit_guard.py into a build or a user's environment."""

from __future__ import annotations

from pathlib import Path

from buildkit import shipped
from buildkit.files import write_atomically

_MODULE = "buildkit_guard"
#: Python reads it at each start, and no two builds share it. So its access time shows a use.
GUARD_FILE = f"{_MODULE}.pth"


def install_guard(site_packages: Path) -> None:
    program = (shipped.PAYLOAD / f"{_MODULE}.py").read_text(encoding="utf-8")
    write_atomically(site_packages / f"{_MODULE}.py", program)
    write_atomically(site_packages / GUARD_FILE, f"import {_MODULE}\n")


def guard_of(venv: Path) -> Path | None:
    return next(venv.glob(f"lib/python*/site-packages/{GUARD_FILE}"), None)
