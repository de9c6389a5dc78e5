"""Asks the build backend of the tree in the current folder what its wheel will require.

Usage: wheel_requirements.py BACKEND OUTPUT.json [BACKEND_PATH ...]

The answer also lists the tree's files that were opened, because it holds until one of them changes.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import sys
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any


def from_setup_py() -> list[str]:
    # Not the standard hook: it runs `setup.py dist_info`, on which PyTorch 2.6 compiles itself.
    importlib.import_module("setuptools")  # It provides distutils.
    core = importlib.import_module("distutils.core")
    sys.path.insert(0, str(Path.cwd()))
    script = str(Path("setup.py").absolute())
    return list(map(str, core.run_setup(script, ["egg_info"], "config").install_requires or []))


def from_hook(backend: str, folder: Path) -> list[str]:
    module, _, attributes = backend.partition(":")
    hooks: Any = importlib.import_module(module)
    hooks = functools.reduce(getattr, filter(None, attributes.split(".")), hooks)
    name = hooks.prepare_metadata_for_build_wheel(str(folder))
    return PathDistribution(folder / name).requires or []


def main() -> None:
    backend, output, *backend_path = sys.argv[1:]
    root, opened = f"{Path.cwd()}/", set()

    def record(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            opened.add(os.path.normpath(Path(root, os.fsdecode(arguments[0]))))

    sys.addaudithook(record)
    sys.path[:0] = [root + folder for folder in backend_path]
    if backend.startswith("setuptools.") and Path("setup.py").is_file():
        requirements = from_setup_py()
    else:
        requirements = from_hook(backend, Path(output).parent)
    files = sorted(path.removeprefix(root) for path in opened if path.startswith(root))
    Path(output).write_text(json.dumps({"requirements": requirements, "files": files}))


if __name__ == "__main__":
    main()
