"""The check that this machine's tools are as new as the source demands."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from packaging.version import Version

from buildkit.checks.doctor.context import CheckContext, compile_runner
from buildkit.checks.doctor.verdict import Verdict, combine, not_tested
from buildkit.errors import PreflightError
from buildkit.machine.modules import module_versions
from buildkit.source.minimums import Minimum, read_minimum
from buildkit.source.project import Project
from buildkit.toolchain.build_variables import is_true
from buildkit.toolchain.host_probe import HostProbe

#: For each tool: a pattern for its modules, with the usual name first, and another remedy.
_REMEDIES = {
    "NCCL": ("nccl", "set nccl.home to a newer one, or remove `nccl` to build PyTorch's own"),
    "RCCL": ("rccl", "use a newer ROCm, or set nccl.home to a newer RCCL"),
    "GCC": ("gcc|gcc-native|gnu\\d*", "set `compilers` to a newer compiler"),
    "Clang": ("llvm|clang", "set `compilers` to a newer compiler"),
    "CMake": ("cmake", "ask for a newer cmake in build.requires"),
    "Python": ("python|python3|cray-python", "set `python` to a newer Python"),
}


def minimums(ctx: CheckContext) -> Verdict | None:
    if not ctx.is_full:
        return None
    if not ctx.source.project or ctx.site.patches:
        raise not_tested("It needs the patched source. `build` checks it after fetching.")
    versions = tool_versions(ctx.host_probe, compile_runner(ctx).env)
    faults = unmet_minimums(ctx.host_probe, ctx.source.project, versions)
    return combine(faults, f"The source accepts this {', '.join(versions)}.")


def refuse_old_tools(host_probe: HostProbe, project: Project, versions: Mapping[str, str]) -> None:
    """Repeats the `minimums` check on a source that has just been fetched."""
    faults = unmet_minimums(host_probe, project, versions)
    if lines := [f"minimums: {fault.detail}\n  fix: {fault.fix}" for fault in faults]:
        raise PreflightError("\n".join(lines))


def tool_versions(host_probe: HostProbe, variables: Mapping[str, str]) -> dict[str, str]:
    """The versions of the tools that a compile with these `variables` will use."""
    found = {"Python": host_probe.python.version} if host_probe.python else {}
    banner = host_probe.cxx.version if host_probe.cxx else ""
    if gcc := re.match(r"\S*(?:g\+\+|c\+\+)\S* \(.*?\) (\d+\.\d+(\.\d+)?)", banner):
        found["GCC"] = gcc[1]
    elif clang := re.match(r"(?!Cray)(?:\w+ )?clang version (\d+\.\d+(\.\d+)?)", banner):
        found["Clang"] = clang[1]
    if not (toolkit := host_probe.toolkit):
        return found
    vendor = toolkit.gpu
    found[vendor.title] = toolkit.version
    own = host_probe.libraries.get("nccl")
    # In any other case, PyTorch builds its own NCCL.
    if is_true(variables.get("USE_NCCL")) and (own or vendor.toolkit_has_nccl):
        folder = own.include_dir if own else f"{toolkit.sysroot}/include"
        header = Path(folder, vendor.nccl_header)
        text = header.read_text(errors="replace") if header.is_file() else ""
        if parts := re.findall(r"(?m)^#define NCCL_(?:MAJOR|MINOR|PATCH)\s+(\d+)", text):
            found[vendor.nccl_name.upper()] = ".".join(parts)
    return found


def unmet_minimums(
    host_probe: HostProbe, project: Project, versions: Mapping[str, str]
) -> Iterator[Verdict]:
    for tool, version in versions.items():
        minimum = read_minimum(project, "NCCL" if tool == "RCCL" else tool)
        ours = Version(re.sub(r"[^\d.].*", "", version).rstrip(".") or "0").release
        # A toolkit's version is known only to its minor number.
        if minimum and ours < minimum.version.release[: len(ours)]:
            yield Verdict(
                "fail",
                f"PyTorch {project.release} needs {tool} {minimum.version} or later "
                f"({minimum.file}:{minimum.line}), and this build would use {version}.",
                _remedy(host_probe, tool, minimum),
            )


def _remedy(host_probe: HostProbe, tool: str, minimum: Minimum) -> str:
    if host_probe.toolkit and tool == (vendor := host_probe.toolkit.gpu).title:
        pattern, otherwise = vendor.suggested_modules, "set gpu.home to a newer toolkit"
    else:
        pattern, otherwise = _REMEDIES[tool]
    commands = host_probe.site.modules
    loaded = re.findall(rf"(?<!\S)({pattern})(?:/|(?!\S))", " ".join(commands))
    name = loaded[-1] if loaded else pattern.partition("|")[0]
    suitable, unknown = [], []
    for module in (
        module_versions(name, commands, host_probe.environment.environ) if commands else ()
    ):
        number = re.search(r"/(\d+(?:\.\d+)*)", module)
        release = Version(number[1]).release if number else ()
        # Some sites name an NCCL module after the CUDA that it was built for.
        if not release or (tool in ("NCCL", "RCCL") and release[0] != minimum.version.major):
            unknown.append(module)
        elif release >= minimum.version.release[: len(release)]:
            suitable.append(module)
    if suitable:
        return f"In `modules`, load {' or '.join(suitable)}. Otherwise {otherwise}."
    if unknown:
        listed = ", ".join(unknown)
        return f"The names of {listed} do not show their version. Try one of them, or {otherwise}."
    lacking = f"No {name} module here is new enough. " if commands else ""
    return f"{lacking}Build an older PyTorch, or {otherwise}."
