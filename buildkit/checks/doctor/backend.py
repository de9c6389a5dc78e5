"""Checks that `build.backend` can be built for this PyTorch, before anything is fetched."""

from __future__ import annotations

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.known_source import torch_release
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.errors import SourceError
from buildkit.source.backend_choice import refuse_backend


def backend(ctx: CheckContext) -> Verdict | None:
    if ctx.is_full and ctx.site.build.backend != "buildkit":
        return None  # Any source can be built with its own backend.
    release = torch_release(ctx.site, ctx.source)
    try:
        refuse_backend(ctx.site, release, ctx.source.project)
    except SourceError as error:
        return Verdict("fail", error.message, error.fix)
    if not release:
        raise not_tested("PyTorch's release is not known yet. `fetch` checks it.")
    return Verdict("pass", f"PyTorch {release} is new enough for the MPI backend's wheel.")
