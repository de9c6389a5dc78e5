"""Checks that the compile fits the job's memory and its remaining time."""

import contextlib
import math
import time

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.errors import CommandError
from buildkit.schedulers import batch_system
from buildkit.schedulers.allocation import Allocation, current_grant
from buildkit.schedulers.capacity import GIB, bytes_per_job, count_jobs, measure_capacity

_BACKEND_FILES = 3  # Those that include torch's headers.
_BACKEND_MINUTES = 5
#: Minutes for all of PyTorch on one core. Ohio State reports 4 to 6 hours on four, with CUDA.
_GPU_MINUTES, _CPU_MINUTES = 16 * 60, 3 * 60
_IN_A_JOB = "Run `doctor` in a job with the same resources as the compile's job."


def memory(ctx: CheckContext) -> Verdict:
    """This never fails, because a small tree or a warm ccache needs little memory."""
    if ctx.is_login_node:
        raise not_tested("This is a login node, and the compile will run in a job.", _IN_A_JOB)
    environ = ctx.host_probe.environment.environ
    has, jobs = measure_capacity(environ).memory, count_jobs(ctx.site, environ)
    each = bytes_per_job(ctx.site.gpu.vendor if ctx.is_full else "none")
    jobs = jobs if ctx.is_full else min(jobs, _BACKEND_FILES)
    detail = f"{has / GIB:.1f} GB of memory for {jobs} compilers of up to {each // GIB} GB each."
    if jobs * each <= has:
        return Verdict("pass", f"There is {detail}")
    fewer = f"Set build.jobs to {has // each} or auto, or get" if has >= each else "Get"
    return Verdict("warn", f"A compiler may be killed: there is {detail}", f"{fewer} more memory.")


def time_left(ctx: CheckContext) -> Verdict | None:
    if not (allocation := ctx.allocation):
        if ctx.is_login_node:
            raise not_tested(
                "This is a login node, so there is no job time limit to check.", _IN_A_JOB
            )
        return None
    if (seconds := _seconds_left(ctx, allocation)) is None:
        return Verdict("pass", f"Job {allocation.job} has no time limit.")
    jobs = count_jobs(ctx.site, ctx.host_probe.environment.environ)
    whole = _GPU_MINUTES if ctx.vendor else _CPU_MINUTES
    minutes = _BACKEND_MINUTES + (whole // jobs if ctx.is_full else 0)
    detail = (
        f"Job {allocation.job} has {seconds // 60} minutes left, "
        f"and a first build takes about {minutes} minutes."
    )
    if seconds >= minutes * 60:
        return Verdict("pass", detail)
    fix = "Ask for more time or cores. If the job ends first, repeat the command in a new job."
    return Verdict("warn", detail, fix)


def _seconds_left(ctx: CheckContext, allocation: Allocation) -> int | None:
    """Returns None if the job has no time limit."""
    environment, left = ctx.host_probe.environment, None
    with contextlib.suppress(CommandError):
        left = batch_system(allocation.scheduler, environment.runner()).seconds_left(allocation.job)
    if left is not None:
        return None if left == math.inf else int(left)
    if end := current_grant(environment.environ).end_time:
        return max(0, end - int(time.time()))
    raise not_tested(f"The scheduler did not say how long job {allocation.job} has left.")
