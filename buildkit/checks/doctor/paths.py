"""A check of the characters in the folders that a build hands to other programs."""

from collections.abc import Iterator

from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.storage import is_whole_pytorch
from buildkit.checks.doctor.verdict import Status, Verdict, combine
from buildkit.site.variables import UNEXPANDED

_ANYWHERE = {":": "splits PATH and LD_LIBRARY_PATH", "\n": "ends a line of a script"}
_WHEN_LINKING = {",": "splits the linker's -Wl,-rpath option"}
_UNDER_CMAKE = {
    ";": "splits CMake's lists",
    "\\": "CMake takes for a slash",
    "|": "ninja takes for a separator",
}
_UNQUOTED = " \t\"'`$#&()<>*?[]"
#: These characters break any CMake project. Others break only PyTorch's own scripts.
_ALWAYS_EXPANDED = '"`$'


def paths(ctx: CheckContext) -> Verdict:
    trees = ctx.site.cache.trees
    compiled_in = "cache.trees" if trees else "workspace"
    compiled_in = "releases" if ctx.site.build.install == "develop" else compiled_in
    folders = {
        "workspace": str(ctx.layout.workspace),
        "releases": str(ctx.layout.releases),
        "cache.trees": trees,
        "mpi.home": ctx.host_probe.mpi.home if ctx.host_probe.mpi else None,
    }
    # Another check reports unset variables, and a job may still set the one in cache.trees.
    may_be_unset = set(folders) if "variables" in ctx.host_probe.problems else {"cache.trees"}
    verdicts = [
        verdict
        for key, folder in folders.items()
        if folder and not (key in may_be_unset and UNEXPANDED.search(folder))
        for verdict in _faults(ctx, key, folder, holds_tree=key == compiled_in)
    ]
    verdicts += _faults(ctx, "site", ctx.layout.site, holds_tree=compiled_in != "cache.trees")
    return combine(verdicts, "No folder name has a character that would break the build.")


def _faults(ctx: CheckContext, key: str, folder: str, *, holds_tree: bool) -> Iterator[Verdict]:
    runs_cmake = holds_tree and ctx.is_full
    fatal = dict(_ANYWHERE)
    if runs_cmake:
        fatal |= dict.fromkeys(
            _ALWAYS_EXPANDED, "CMake does not quote in the commands that it writes"
        )
    if runs_cmake or key == "mpi.home":
        fatal |= _WHEN_LINKING | (_UNDER_CMAKE if ctx.is_full else {})
    fix = _fix(ctx, key)
    if found := next((char for char in folder if char in fatal), None):
        yield Verdict("fail", f"{folder!r} has a {found!r}, which {fatal[found]}.", fix)
    elif runs_cmake and (unquoted := [char for char in folder if char in _UNQUOTED]):
        found = max(unquoted, key=lambda char: not char.isspace())
        status: Status = "fail" if is_whole_pytorch(ctx) and not found.isspace() else "warn"
        reason = "and not all of PyTorch's build quotes its paths"
        if found.isspace() and _builds_nccl(ctx):
            status, reason = "fail", "which the Makefile of PyTorch's own NCCL cannot take"
            fix += " Or set nccl.home to the site's NCCL."
        yield Verdict(status, f"{folder!r} has a {found!r}, {reason}.", fix)


def _fix(ctx: CheckContext, key: str) -> str:
    """Names the setting that the folder came from."""
    if key == "site":
        return "Rename the manifest, since the site's folders are named after it."
    if key in ("workspace", "releases"):
        if ctx.host_probe.environment.environ.get("BUILDKIT_HOME"):
            return f"Set BUILDKIT_HOME, which replaces `{key}`, to a path without that character."
        if not ctx.site.workspace and not getattr(ctx.site, key):
            return f"Set `{key}` or XDG_DATA_HOME to a path without that character."
    return f"Set `{key}` to a path without that character."


def _builds_nccl(ctx: CheckContext) -> bool:
    env = ctx.site.build.env
    is_chosen = ctx.site.nccl or any(name in env for name in ("USE_NCCL", "USE_SYSTEM_NCCL"))
    needs_one = ctx.vendor is not None and not ctx.vendor.toolkit_has_nccl
    return needs_one and not is_chosen and is_whole_pytorch(ctx)
