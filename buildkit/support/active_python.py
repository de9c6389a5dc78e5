"""The Python that a user's shell really runs."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping


def active_python(environ: Mapping[str, str]) -> str:
    """Empty unless a venv, a build or a conda environment other than `base` is active."""
    is_conda_base = environ.get("CONDA_DEFAULT_ENV", "base") == "base"  # Every login has it.
    folder = environ.get("VIRTUAL_ENV") or ("" if is_conda_base else environ.get("CONDA_PREFIX"))
    if not folder:
        return ""
    path = environ.get("PATH", "")
    # A later `module load` or `conda activate` may have put another Python in front.
    first = shutil.which("python", path=path) if f"{folder}/bin" in path.split(":") else None
    python = first or f"{folder}/bin/python"
    return python if os.access(python, os.X_OK) else ""
