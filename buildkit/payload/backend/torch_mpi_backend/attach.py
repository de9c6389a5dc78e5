"""Loads the extension and adapts torch to it, or arranges for torch to say why it cannot."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import json
import warnings
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from .adapter import Adapter, names_mpi
from .identity import describe_torch

_adapter: Adapter | None = None
_problem: str | None = "torch-mpi-backend is not attached: import torch_mpi_backend.hook first."


def current_status() -> dict[str, object]:
    return {
        "backend": _adapter.kind if _adapter else None,
        "problem": _problem,
        "host_copies": _adapter.extension.host_copies() if _adapter else 0,
    }


def prepare_import(name: str) -> ModuleSpec | None:
    """Finds torch's distributed_c10d module as Python would have, to adapt it once it has run."""
    spec = importlib.util.find_spec(name)
    if spec:
        spec.loader = _AdaptingLoader(spec.loader)  # type: ignore[assignment]
    return spec


class _AdaptingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _attach(module)


def _attach(c10d: Any) -> None:
    global _adapter, _problem
    # Whatever goes wrong here, `import torch` must still succeed.
    try:
        built = json.loads(Path(__file__).with_name("built.json").read_text(encoding="utf-8"))
        # Loading the extension into another torch could end the process, so compare first.
        if (found := describe_torch()) != built["torch"]:
            _problem = (
                f"torch-mpi-backend was built for {built['torch']} but this is {found}, "
                "so rebuild it or reinstall that torch to use the MPI backend."
            )
        else:
            extension = importlib.import_module("._C", __package__)
            _adapter, _problem = Adapter(c10d, extension, built["backend"]), None
    except Exception as error:
        _problem = (
            f"torch-mpi-backend could not be loaded ({error}), "
            "so load the MPI that it was built with, or rebuild it, to use the MPI backend."
        )
    if _problem:
        _explain_on_request(c10d, _problem)


def _explain_on_request(c10d: Any, problem: str) -> None:
    """Left alone, torch would say to build it from source, or use its own backend unguarded."""

    @functools.wraps(c10d.is_mpi_available)
    def is_mpi_available() -> bool:
        warnings.warn(problem, RuntimeWarning, stacklevel=2)
        return False

    c10d.is_mpi_available = is_mpi_available

    # A private name, which the torch that replaced ours need not have.
    new_group = getattr(c10d, "_new_process_group_helper", None)
    if new_group is None:
        return

    @functools.wraps(new_group)
    def refuse_mpi(*args: Any, **kwargs: Any) -> Any:
        if names_mpi(inspect.signature(new_group).bind(*args, **kwargs).arguments.get("backend")):
            raise RuntimeError(problem)
        return new_group(*args, **kwargs)

    c10d._new_process_group_helper = refuse_mpi
