"""Each file here defines the task of its name, which declares flags, calls the library and prints.

A task imports the library inside its body, so that `--help` and tab completion start quickly.
"""

from importlib import import_module
from pkgutil import iter_modules

TASKS = [
    getattr(import_module(f"{__name__}.{name}"), name) for _, name, _ in iter_modules(__path__)
]
