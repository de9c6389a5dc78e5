"""Every place where torch.distributed treats "mpi" specially, changed to treat it as it does Gloo.

For "mpi", torch ignores the rank and world size, makes an empty store, passes no timeout, refuses
local synchronisation and monitored barriers, and knows only the devices cpu and cuda.
`Backend.register_backend` bypasses none of that, so the functions are wrapped.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from .settings import accelerator_type, read_settings
from .world import check_world

#: Means "mpi", and gets past torch's refusal of local synchronisation.
_MPI_IN_DISGUISE = "cpu:mpi,mpi:mpi"

Arguments = dict[str, Any]
Original = Callable[..., Any]


def names_mpi(backend: object) -> bool:
    """It is either one name, or a list such as "cpu:gloo,cuda:mpi"."""
    return "mpi" in str(backend).lower().replace(":", ",").split(",")


class Adapter:
    """`kind` is "buildkit", or "source" for a source's own backend behind the guard."""

    def __init__(self, c10d: Any, extension: Any, kind: str) -> None:
        self.c10d, self.extension, self.kind = c10d, extension, kind
        self._create_source = None
        if kind == "source":
            own = getattr(extension, "create_source_backend", None)
            self._create_source = own or c10d.ProcessGroupMPI.create
        self._world: tuple[int, int] | None = None
        self._store: Any = None
        self._worlds = 0
        self._make_backend: Callable[[], Any] | None = None

        adapter = self

        class ProcessGroupMPI:
            """torch calls `create` with nothing but the ranks."""

            @staticmethod
            def create(ranks: list[int]) -> Any:
                if adapter._make_backend:
                    return adapter._make_backend()
                timeout = c10d.default_pg_timeout
                return adapter._backend(
                    "unnamed", ranks or range(adapter._join(timeout)[1]), timeout
                )

        c10d.ProcessGroupMPI, c10d._MPI_AVAILABLE = ProcessGroupMPI, True
        if "ProcessGroupMPI" not in c10d.__all__:
            c10d.__all__.append("ProcessGroupMPI")
        self._wrap("init_process_group", self._init_process_group)
        self._wrap("_new_group_with_tag", self._new_group)
        self._wrap("_new_process_group_helper", self._new_process_group)
        self._wrap("_create_process_group_wrapper", self._debug_wrapper)
        self._wrap("monitored_barrier", self._monitored_barrier)
        # Registered this early so that it runs after the program's own handlers.
        atexit.register(self._python_exits)

    def _wrap(self, name: str, replacement: Callable[[Original, Arguments], Any]) -> None:
        original = getattr(self.c10d, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return replacement(
                original, inspect.signature(original).bind(*args, **kwargs).arguments
            )

        setattr(self.c10d, name, wrapper)

    def _python_exits(self) -> None:
        # An interactive session also keeps the exceptions that it has outlived.
        self.extension.python_exits(hasattr(sys, "last_value") and not hasattr(sys, "ps1"))

    def _join(self, timeout: timedelta) -> tuple[int, int]:
        """Starts MPI, and returns this rank and the number of ranks."""
        if self._world is None:
            settings = read_settings(os.environ)
            if self._create_source:
                # The source starts MPI as it would without the guard.
                self._create_source([])
            self._world = self.extension.join(timeout, **settings)
        return self._world

    def _backend(self, name: str, ranks: Any, timeout: timedelta, source: Any = None) -> Any:
        return self.extension.make_group(name, list(ranks), timeout, source)

    def _init_process_group(self, original: Original, given: Arguments) -> Any:
        backend = given.get("backend")
        if not names_mpi(backend) or self.c10d.is_initialized():
            return original(**given)
        timeout = given.get("timeout")
        timeout = self.c10d.default_pg_timeout if timeout is None else timeout
        self.c10d._check_valid_timeout(timeout)
        rank, size = self._join(timeout)
        check_world(rank, size, given.pop("rank", -1), given.pop("world_size", -1), os.environ)

        devices = self.c10d.Backend.backend_capability["mpi"]
        if (accelerator := accelerator_type()) and accelerator not in devices:
            devices.append(accelerator)
        # MPI has already brought the ranks together, so `init_method` has nothing to do.
        given.pop("init_method", None)
        self._store = given.pop("store", None) or self._new_store(timeout)
        if str(backend).lower() != "mpi":
            self.extension.serve_store()
            given.update(store=self._store, rank=rank, world_size=size)
        return original(**given)

    def _new_store(self, timeout: timedelta) -> Any:
        """Each world has its own keys, or Gloo would find the addresses of an earlier one."""
        self._worlds += 1
        return self.c10d.PrefixStore(f"world{self._worlds}", self.extension.make_store(timeout))

    def _new_group(self, original: Original, given: Arguments) -> Any:
        if self._world and self.c10d.is_initialized():
            backend = str(given.get("backend") or self.c10d.get_backend()).lower()
            if backend != "mpi":
                self.extension.serve_store()
            elif given.get("use_local_synchronization") and not self._create_source:
                given["backend"] = _MPI_IN_DISGUISE
        return original(**given)

    def _new_process_group(self, original: Original, given: Arguments) -> Any:
        if not names_mpi(given["backend"]):
            return original(**given)
        if given["backend"] == _MPI_IN_DISGUISE:
            given["backend"] = self.c10d.Backend.MPI
        timeout, members = given["timeout"], given["global_ranks_in_group"]
        rank, size = self._join(timeout)
        if given["group_size"] == -1:
            given.update(group_size=size, group_rank=rank, store=self._store)
        elif self.c10d.is_initialized():
            # An MPI group in a Gloo or NCCL world needs the same ranks in both.
            check_world(rank, size, self.c10d.get_rank(), self.c10d.get_world_size(), {})
        members = list(members or range(size))
        source = None
        if self._create_source:
            # Ranks outside the group must call this too, or the source waits for them for ever.
            create = functools.partial(self._create_source, members)
            source = self.extension.with_mpi_access(create)
        name = given["group_name"]
        self._make_backend = functools.cache(lambda: self._backend(name, members, timeout, source))
        try:
            return original(**given)
        finally:
            self._make_backend = None

    def _debug_wrapper(self, original: Original, given: Arguments) -> Any:
        """The backend compares the ranks' calls itself. torch's wrapper would need Gloo and TCP."""
        return given["wrapped_pg"] if given["wrapped_pg"].name() == "mpi" else original(**given)

    def _monitored_barrier(self, original: Original, given: Arguments) -> Any:
        group, timeout = given.get("group") or self.c10d.GroupMember.WORLD, given.get("timeout")
        if self.c10d._rank_not_in_group(group) or self.c10d.get_backend(group) != "mpi":
            return original(**given)
        if isinstance(timeout, (int, float)):
            timeout = timedelta(seconds=timeout)
        return group.monitored_barrier(timeout or self.c10d.default_pg_timeout)
