"""A check that the users whom `permissions` names can reach what a build needs."""

from __future__ import annotations

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.verdict import Verdict
from buildkit.errors import PreflightError
from buildkit.releases.access import access_error, outside_needs


def permissions(ctx: CheckContext) -> Verdict | None:
    if not ctx.site.permissions:
        return None
    host = ctx.host_probe  # Other checks report its problems.
    outside = [] if host.problems else outside_needs(host.toolchain(), host.environment)
    try:
        error = access_error(ctx.layout, ctx.site, outside)
    except PreflightError as refusal:
        return Verdict("fail", refusal.message, refusal.fix)
    if error:
        return Verdict("fail", error.message, error.fix)
    return Verdict("pass", f"File permissions allow `read: {ctx.site.permissions.read}`.")
