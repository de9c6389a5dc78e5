"""A manifest from what the user's shell has loaded, and what the machine holds."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import socket
import sys
from collections.abc import Mapping
from pathlib import Path

from buildkit.checks.variable_names import is_run_time_variable
from buildkit.errors import BuildkitError, InputError, PreflightError
from buildkit.gpu import VENDORS
from buildkit.gpu.base import GpuVendor
from buildkit.gpu.health import refuse_broken_gpu
from buildkit.gpu.models import archs_of_cray_target, archs_of_models
from buildkit.gpu.toolkit import Toolkit, find_toolkit
from buildkit.init.draft import FORK, UPSTREAM, Draft, literal
from buildkit.init.from_site import Choices, account_of
from buildkit.launch.detection import find_launcher
from buildkit.machine.environment import SYSTEM_PATH, Environment
from buildkit.machine.modules import load_modules
from buildkit.machine.tools import find_python
from buildkit.mpi.detection import FoundMpi, find_mpi
from buildkit.schedulers import SCHEDULERS
from buildkit.schedulers.allocation import find_cluster
from buildkit.schedulers.base import Cluster
from buildkit.site import model
from buildkit.site.archs import vendor_of
from buildkit.site.search import default_site

_COMPILERS = (("gcc", "g++"), ("cc", "c++"), ("clang", "clang++"))
_HOME_VARIABLE = re.compile(r"\w+_(HOME|ROOT|DIR)|EBROOT\w+|(CUDA|ROCM|NCCL)_PATH")
_NCCL_HOME = re.compile(r"(\w+_)?NCCL_(HOME|ROOT|DIR|ROOT_DIR|PATH)|EBROOTNCCL")


def draft_this_machine(environ: Mapping[str, str], choices: Choices) -> Draft:
    draft = Draft("Written by `init` from what it found. Check it with `doctor`.")
    draft.put("description", literal(socket.gethostname()))
    environment = _modules(draft, environ)
    cluster = find_cluster(environment)
    _identity(draft, environ, cluster)
    _python(draft, environment)
    _compilers(draft, environment)
    vendor = _gpu(draft, environment, cluster)
    if not vendor:
        draft.put_source(UPSTREAM, "Ohio State's fork does not compile without a GPU toolkit.")
    else:
        draft.put_source(FORK, "Ohio State's fork, which passes GPU tensors to any MPI.")
    if vendor and not vendor.toolkit_has_nccl:
        _nccl(draft, environment)
    draft.put("build.strategy", "full", "`backend` takes minutes: only MPI, on a stock torch.")
    _launch(draft, environment, _mpi(draft, environment, choices.mpi), cluster, vendor)
    if cluster:
        draft.put("scheduler.kind", cluster.kind)
        draft.put("scheduler.partition", cluster.partition)
        draft.put("scheduler.account", account_of(environ))
        draft.put("scheduler.compile.time", "8:00:00")
    choices.apply(draft, has_scheduler=cluster is not None)
    return draft


def _modules(draft: Draft, environ: Mapping[str, str]) -> Environment:
    names = [name for name in environ.get("LOADEDMODULES", "").split(":") if name]
    if not names:
        return Environment(environ)
    files = environ.get("_LMFILES_", "").split(":")
    folders = [
        file.removesuffix(".lua").removesuffix(f"/{name}")
        for name, file in zip(names, files, strict=False)
    ]
    uses = [f"use {shlex.quote(folder)}" for folder in dict.fromkeys(folders) if folder]
    # As cron will load them: without the folders that this shell was told to `use`.
    fresh = {name: value for name, value in environ.items() if name != "MODULEPATH"}
    reason = ""
    for commands in (names, [*uses, *names]):
        try:
            loaded = load_modules([_command(entry) for entry in commands], fresh)
            listed = loaded.from_modules.get("LOADEDMODULES", "").split(":")
            if defaults := [f"unload {name}" for name in listed if name and name not in names]:
                commands = [*commands, *defaults]
                loaded = load_modules([_command(entry) for entry in commands], fresh)
        except PreflightError as error:
            reason = error.message
            continue
        draft.put(
            "modules", [literal(entry) for entry in commands], "Drop those not for the build."
        )
        return Environment(environ, loaded.from_modules, loaded.from_login)
    draft.leave_open("modules", names, f"these do not load in a fresh login. {reason[:200]}")
    return Environment(environ)


def _command(entry: str) -> str:
    return entry if entry.startswith(("use ", "unload ")) else f"load {shlex.quote(entry)}"


def _identity(draft: Draft, environ: Mapping[str, str], cluster: Cluster | None) -> None:
    try:
        default_site({name: value for name, value in environ.items() if name != "BUILDKIT_SITE"})
    except InputError:  # Otherwise a manifest has this host, and two would be ambiguous.
        host = socket.gethostname()
        # A cluster's login nodes differ by their numbers.
        pattern = re.sub(r"\d+(?=\.|$)", "*", host, count=1) if cluster else host
        draft.put("hosts", [pattern], "On these, --site may be left out.")
    if environ.get("SCRATCH"):
        draft.put("workspace", "${SCRATCH}/buildkit")
        kept = "${WORK}" if environ.get("WORK") else "${HOME}"
        draft.put("releases", f"{kept}/buildkit", "Scratch space gets purged.")
    else:
        draft.put("workspace", None, "Default: ~/.local/share/buildkit. A full build takes 25 GB.")


def _is_from_modules(path: str, environment: Environment) -> bool:
    brought = set(environment.from_modules.get("PATH", "").split(":"))
    ordinary = f"{SYSTEM_PATH}:{environment.from_login.get('PATH', '')}".split(":")
    return str(Path(path).parent) in brought.difference(ordinary)


def _modules_provide(program: str, environment: Environment) -> bool:
    """If so, the manifest must not name its folder, which changes with the module's version."""
    found = environment.which(Path(program).name)
    return bool(found and _is_from_modules(found, environment) and Path(found).samefile(program))


def _home_spelling(home: str, environment: Environment) -> str:
    """A module's variable for the folder if there is one, so that it follows the module."""
    names = (name for name, value in environment.from_modules.items() if Path(value) == Path(home))
    homes = sorted(name for name in names if _HOME_VARIABLE.fullmatch(name))
    return f"${{{homes[0]}}}" if homes else literal(home)


def _spelling(path: str, environment: Environment) -> str:
    """A program's name where any shell would find this one by it, else its path."""
    name = Path(path).name
    is_usual = shutil.which(name, path=SYSTEM_PATH) == path == environment.which(name)
    return name if is_usual or _is_from_modules(path, environment) else literal(path)


def _python(draft: Draft, environment: Environment) -> None:
    for name in ("python3", str(Path(sys.executable).resolve())):
        with contextlib.suppress(BuildkitError):
            python = find_python(name, environment)
            if Path(python.include, "Python.h").is_file():
                draft.put("python", _spelling(python.executable, environment), python.version)
                return
    draft.leave_open("python", "python3", "a Python of 3.10 or later, with its headers")


def _compilers(draft: Draft, environment: Environment) -> None:
    exported = (environment.variables.get("CC", ""), environment.variables.get("CXX", ""))
    # An MPI's wrappers, Cray's included, would bring a second copy of its flags.
    is_wrapper = Path(exported[1]).name.startswith("mpi") or Path(exported[1]).name == "CC"
    for c_name, cxx_name in _COMPILERS if is_wrapper else (exported, *_COMPILERS):
        if (c := environment.which(c_name)) and (cxx := environment.which(cxx_name)):
            draft.put("compilers.c", _spelling(c, environment))
            draft.put("compilers.cxx", _spelling(cxx, environment))
            return
    draft.leave_open("compilers.cxx", "g++", "no compiler was found; load or install one")


def _toolkit(vendor: GpuVendor, environment: Environment) -> Toolkit | None:
    exported = environment.environ.get(vendor.home_variables[0])
    for home in dict.fromkeys([exported, None]):
        with contextlib.suppress(BuildkitError):
            return find_toolkit(vendor, home, environment)
    return None


def _gpu(draft: Draft, environment: Environment, cluster: Cluster | None) -> GpuVendor | None:
    here = [arch for vendor in VENDORS.values() for arch in vendor.visible_gpus(environment)]
    archs = here or archs_of_cray_target(environment.variables.get("CRAY_ACCEL_TARGET", ""))
    archs = list(dict.fromkeys(archs or archs_of_models(cluster.gpu_models if cluster else ())))
    per_node = len(here) or (cluster.gpus_per_node if cluster else 0)
    if archs:
        vendor = VENDORS[vendor_of(archs[0])]
        toolkit = _toolkit(vendor, environment)
        draft.put("gpu.archs", [arch for arch in archs if vendor_of(arch) == vendor.name])
    else:
        # A login node has no GPU, but a toolkit that the user loaded shows what is meant.
        found = filter(None, (_toolkit(vendor, environment) for vendor in VENDORS.values()))
        meant = (t for t in found if per_node or _is_from_modules(t.compiler.path, environment))
        if not (toolkit := next(meant, None)):
            refuse_broken_gpu(environment, "Or write the manifest by hand, with gpu.archs.")
            draft.put("gpu.vendor", "none", "No GPU was seen. For one, write archs: [9.0] instead.")
            return None
        vendor = toolkit.gpu
        draft.leave_archs_open(vendor.name)
    draft.put("gpu.vendor", vendor.name)
    draft.put("gpu.per_node", str(per_node) if per_node else None)
    if toolkit and _modules_provide(toolkit.compiler.path, environment):
        draft.put("gpu.home", None, f"The modules provide it, now {vendor} {toolkit.version}.")
    elif toolkit:
        home = _home_spelling(toolkit.home, environment)
        draft.put("gpu.home", home, f"{vendor} {toolkit.version}")
    else:
        variable = "${" + vendor.home_variables[0] + "}"
        draft.leave_open("gpu.home", variable, f"no {vendor} toolkit was found; add its module")
    return vendor


def _nccl(draft: Draft, environment: Environment) -> None:
    variables = environment.variables
    named = [Path(value) for name, value in variables.items() if _NCCL_HOME.fullmatch(name)]
    on_path = [Path(entry).parent for entry in variables.get("LD_LIBRARY_PATH", "").split(":")]
    for home in [*named, *on_path, Path("/usr")]:
        if not home.is_absolute() or not (home / "include/nccl.h").is_file():
            continue
        for library in [*home.glob("lib*/libnccl.so"), *home.glob("lib/*-gnu/libnccl.so")]:
            draft.put("nccl.home", spelt := _home_spelling(str(home), environment))
            if library.parent.parent != home:
                draft.put("nccl.lib", f"{spelt}/{library.parent.relative_to(home)}")
            return


def _mpi(draft: Draft, environment: Environment, chosen: str) -> FoundMpi | None:
    variables = environment.variables
    # This also finds an active conda's MPI, which the manifest then names by its path.
    wrapper = shutil.which("mpicc", path=variables.get("PATH")) or environment.which("mpicc")
    on_path = wrapper and str(Path(wrapper).parent.parent)
    exported = environment.environ.get("MPI_HOME")
    if chosen:
        wanted = [model.Mpi(home=str(Path(chosen).expanduser().absolute()))]
    else:
        wanted = [model.Mpi(home=exported)] if exported else []
        wanted += [model.Mpi(flavor="cray")] if "CRAY_MPICH_DIR" in variables else []
        wanted += [model.Mpi(home=on_path)] if on_path else []
    reason = "No mpicc is on PATH."
    for candidate in wanted:
        try:
            mpi = find_mpi(candidate, None, environment)
        except BuildkitError as error:
            reason = error.message
            continue
        found = f"{mpi.flavor} {mpi.version}"
        if not candidate.home:
            draft.put("mpi.flavor", "cray", found)
        elif chosen:
            draft.put("mpi.home", literal(candidate.home), found)
        elif _modules_provide(mpi.c.path, environment) and "CRAY_MPICH_DIR" not in variables:
            draft.put("mpi", {}, f"The one that the modules provide, now {found}.")
        else:
            draft.put("mpi.home", _home_spelling(candidate.home, environment), found)
        return mpi
    if chosen:
        raise InputError(f"--mpi: {reason}", fix="Give the prefix that holds bin/mpicc.")
    draft.leave_open("mpi.home", "${MPI_HOME}", f"the prefix that holds bin/mpicc. {reason}")
    return None


def _launch(
    draft: Draft,
    environment: Environment,
    mpi: FoundMpi | None,
    cluster: Cluster | None,
    vendor: GpuVendor | None,
) -> None:
    env = {
        name: literal(value)
        for name, value in sorted(environment.environ.items())
        if is_run_time_variable(name) and environment.from_modules.get(name) != value
    }
    has_srun = cluster is not None and SCHEDULERS[cluster.kind].has_srun
    if mpi and mpi.family.launcher == "pals":
        draft.put("launch.launcher", "srun" if has_srun else "mpiexec")
        env |= dict.fromkeys(mpi.family.gpu_switches(mpi, vendor), "1") if vendor else {}
    elif mpi:
        try:
            find_launcher(model.Launch(), mpi, environment)
            draft.put("launch.launcher", "mpirun")
        except BuildkitError as error:
            if has_srun:
                draft.put("launch.launcher", "srun", error.message)
            else:
                draft.leave_open("launch.launcher", "mpirun", f"its path. {error.message}")
    if env:
        draft.put("launch.env", env)
