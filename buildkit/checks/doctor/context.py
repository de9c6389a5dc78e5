"""What the checks examine: the host, the site's folders, and what is known of the source."""

import contextlib
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from buildkit.checks.doctor.known_source import KnownSource
from buildkit.checks.doctor.verdict import Verdict, VerdictError, combine, not_tested
from buildkit.gpu import gpu_vendor
from buildkit.gpu.base import GpuVendor
from buildkit.gpu.toolkit import Toolkit
from buildkit.machine.environment import SYSTEM_PATH, pass_through
from buildkit.machine.tools import find_python
from buildkit.mpi.detection import FoundMpi
from buildkit.process import Runner
from buildkit.releases.activation import own_variables, run_time_variables
from buildkit.schedulers.allocation import Allocation, current_allocation
from buildkit.site.layout import Layout
from buildkit.site.model import Site
from buildkit.toolchain.build_variables import build_variables, intended_variables, overlay
from buildkit.toolchain.host_probe import HostProbe, Toolchain

T = TypeVar("T")


@dataclass
class CheckContext:
    host_probe: HostProbe
    layout: Layout
    source: KnownSource
    offline: bool = False
    #: The machine has no MPI, and `build` will install `mpi.wheel` or compile `mpi.build`.
    awaits_mpi: bool = False
    #: False for a run that stops before `smoke`, such as a compile's own job.
    will_prove: bool = True
    #: A container image to compare with the site.
    image: str | None = None
    #: The results that `once` has cached, and a lock for each.
    answers: dict[object, Any] = field(default_factory=dict)
    locks: dict[object, threading.Lock] = field(default_factory=dict)
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    is_stopping: bool = False

    @property
    def site(self) -> Site:
        return self.host_probe.site

    @property
    def is_full(self) -> bool:
        return self.site.build.is_full

    @property
    def vendor(self) -> GpuVendor | None:
        return gpu_vendor(self.site)

    @property
    def toolkit(self) -> Toolkit:
        return self.need(self.host_probe.toolkit, f"the {self.vendor} toolkit")

    @property
    def allocation(self) -> Allocation | None:
        return current_allocation(self.host_probe.environment.environ)

    @property
    def is_login_node(self) -> bool:
        return bool(self.site.scheduler) and not self.allocation

    @property
    def mpi(self) -> FoundMpi:
        if self.awaits_mpi:
            wheel, recipe = self.site.mpi.wheel, self.host_probe.mpi_recipe
            action = "compiles Open MPI" if recipe else f"installs {wheel}"
            raise not_tested(f"There is no MPI yet: `build` {action}.")
        return self.need(self.host_probe.mpi, "the MPI")

    def need(self, part: T | None, name: str) -> T:
        """Returns `part`. If it is missing, this check is not tested, and another reports it."""
        if part is None:
            raise not_tested(f"It needs {name}.")
        return part

    def report_missing(self, *parts: str) -> None:
        """Fails the calling check if probing the host found a problem in one of `parts`."""
        errors = [
            self.host_probe.problems[part] for part in parts if part in self.host_probe.problems
        ]
        if errors:
            raise VerdictError(combine((Verdict("fail", e.message, e.fix) for e in errors), ""))


def once(work: Callable[[CheckContext], T]) -> Callable[[CheckContext], T]:
    """Caches a result. The first check to ask computes it, and parallel checks wait for it."""

    @functools.wraps(work)
    def shared(ctx: CheckContext) -> T:
        with ctx.locks.setdefault(work, threading.Lock()):
            if work not in ctx.answers:
                try:
                    ctx.answers[work] = work(ctx)
                except VerdictError as ended:  # Cached too, so that a hang is waited for only once.
                    ctx.answers[work] = ended
        if isinstance(answer := ctx.answers[work], VerdictError):
            raise answer
        return cast("T", answer)

    return shared


@once
def gpus_here(ctx: CheckContext) -> list[str]:
    return ctx.vendor.visible_gpus(ctx.host_probe.environment) if ctx.vendor else []


@once
def _toolchain(ctx: CheckContext) -> Toolchain | None:
    """Fills in a missing Python or compiler, so that one fault does not hide the next."""
    host_probe = ctx.host_probe
    if host_probe.mpi and not host_probe.problems:
        return host_probe.toolchain()  # A copy would hash the compilers again.
    if not host_probe.mpi or not (host_probe.c or host_probe.cxx):
        return None
    python = host_probe.python or find_python(None, host_probe.environment)
    c, cxx = host_probe.c or host_probe.cxx, host_probe.cxx or host_probe.c
    return replace(host_probe, problems={}, python=python, c=c, cxx=cxx).toolchain()


def compile_runner(ctx: CheckContext) -> Runner:
    environment = ctx.host_probe.environment
    from_modules = dict(environment.from_modules)
    if toolchain := _toolchain(ctx):
        variables = build_variables(ctx.site, toolchain, from_modules)
    else:
        variables = overlay({"PATH": SYSTEM_PATH} | from_modules, intended_variables(ctx.site))
    return Runner({**variables, **pass_through(environment.environ), "LC_ALL": "C"})


def rank_runner(ctx: CheckContext) -> Runner:
    toolchain, launch = _toolchain(ctx), ctx.site.launch
    own = own_variables(toolchain, launch, None) if toolchain else launch.env
    return Runner(run_time_variables(own, ctx.host_probe.environment))
