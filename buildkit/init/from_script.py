"""A manifest from an install script: each of its variables goes to the key that governs it."""

from __future__ import annotations

import copy
import os
import re
from pathlib import Path

from buildkit.checks.variable_names import corrected_name, is_build_variable, is_run_time_variable
from buildkit.errors import InputError
from buildkit.init.draft import FORK, UPSTREAM, Draft, Entry
from buildkit.init.from_site import Choices
from buildkit.init.recipe import Recipe, Setting, read_recipe
from buildkit.init.shell import UNKNOWN
from buildkit.machine.environment import is_pass_through
from buildkit.payload.secret_patterns import is_secret_name
from buildkit.site.document import ManifestError
from buildkit.site.model import MANAGED_VARIABLES
from buildkit.toolchain.build_variables import SEARCH_PATHS, intended_variables

_SWITCHES = dict.fromkeys(("1", "ON", "TRUE", "YES", "Y"), "1") | dict.fromkeys(
    ("0", "OFF", "FALSE", "NO", "N"), "0"
)
_INHERITED_PATH = re.compile(rf"\$\{{({'|'.join(SEARCH_PATHS)})(:-)?\}}")
_NEEDS_RUNNING = "Only running the script would give its value."
_DIRECTIVES = {
    "partition": {"slurm": "-p|--partition", "pbs": "-q"},
    "account": {"slurm": "-A|--account", "pbs": "-A"},
    "qos": {"slurm": "-q|--qos"},
    "compile.time": {"slurm": "-t|--time", "pbs": r"-l\s*walltime"},
}


def draft_from_script(script: Path, choices: Choices) -> Draft:
    recipe = read_recipe(script)
    if not (recipe.builds or recipe.modules or any(map(is_build_variable, recipe.variables))):
        raise InputError(
            f"{script} builds nothing, loads no module and sets no build variable.",
            fix="Give the shell script that installs PyTorch.",
        )
    draft = Draft(f"Imported from {script.name} by `init`. Check it with `doctor`.")
    _Import(recipe, draft).run(script.absolute().parent)
    choices.apply(draft, has_scheduler="scheduler.kind" in draft.values)
    draft.remarks = sorted(dict.fromkeys(recipe.remarks), key=lambda remark: remark.line)
    return draft


class _Import:
    def __init__(self, recipe: Recipe, draft: Draft) -> None:
        self._recipe, self._draft = recipe, draft
        #: The variables that have no place yet.
        self._left: dict[str, Setting] = {}

    def run(self, beside: Path) -> None:
        # The least that is a manifest, so that each value can be tried as it is added.
        self._draft.put_source(FORK, "")
        self._draft.put("mpi", {}, "the one on PATH, once the modules are loaded")
        self._gather()
        self._modules()
        self._source(beside, has_gpu=self._gpu())
        self._place("compilers.c", "CMAKE_C_COMPILER", "CC")
        self._place("compilers.cxx", "CMAKE_CXX_COMPILER", "CXX")
        self._mpi()
        self._library("nccl", "NCCL_INCLUDE_DIR", "NCCL_LIB_DIR", "NCCL_ROOT", "NCCL_HOME")
        self._library("cudnn", "CUDNN_INCLUDE_DIR", "CUDNN_LIB_DIR", "CUDNN_ROOT", "CUDNN_HOME")
        if jobs := self._left.pop("MAX_JOBS", None):
            was = f"The script had {jobs.value}." if jobs.value.isdigit() else ""
            self._draft.put("build.jobs", "auto", was)
            reason = "build.jobs is auto, which follows the job's cores and memory."
            self._recipe.corrected(jobs, reason)
        for key, setting in self._recipe.keys.items():
            if not key.startswith("source."):
                self._offer(key, setting.value, setting)
        self._scheduler()
        self._search_paths()
        self._remaining()

    def _offer(self, key: str, value: Entry, at: Setting) -> bool:
        """Keeps the value if the manifest is still valid with it."""
        if UNKNOWN in "".join(value.values() if isinstance(value, dict) else value or ""):
            self._recipe.not_understood(at, _NEEDS_RUNNING)
            return False
        trial = copy.deepcopy(self._draft)
        trial.put(key, value)
        try:
            trial.site()
        except ManifestError as error:
            self._recipe.not_understood(at, re.sub(r"^manifest:\d+: ", "", error.message) + ".")
            return False
        self._draft.put(key, value)
        return True

    def _gather(self) -> None:
        recipe = self._recipe
        for name, setting in recipe.variables.items():
            meant, is_exported = corrected_name(name), name in recipe.exported
            is_helper = name in recipe.used and not is_build_variable(name)
            is_path = name in SEARCH_PATHS or name.endswith(("_HOME", "_ROOT"))
            if is_secret_name(name.upper()):
                hidden = Setting("", setting.line, f"{name}=...")
                recipe.corrected(hidden, "Left out, because it looks like a secret.")
            elif is_run_time_variable(name):
                recipe.rank_variables.setdefault(name, setting)
            elif is_pass_through(name):
                recipe.corrected(setting, "Left out: export it, and `build` passes it on.")
            elif meant and (is_exported or not is_helper):
                recipe.corrected(setting, f"PyTorch ignores {name}. The name is {meant}.")
                self._left.setdefault(meant, setting)
            elif not is_exported and is_build_variable(name) and name not in recipe.used:
                recipe.corrected(setting, "It was not exported, so the build never saw it.")
                self._left[name] = setting
            elif is_build_variable(name) or (is_exported and not is_helper) or is_path:
                self._left[name] = setting

    def _is(self, name: str, state: str) -> bool:
        return name in self._left and _SWITCHES.get(self._left[name].value.upper()) == state

    def _place(self, key: str, *names: str) -> str | None:
        """Takes the first of these variables that has a value."""
        found = [s for name in names if (s := self._left.pop(name, None)) and s.value]
        for other in found[1:]:
            if Path(other.value).name != Path(found[0].value).name:
                self._recipe.corrected(other, f"{key} is one value: that of line {found[0].line}.")
        return found[0].value if found and self._offer(key, found[0].value, found[0]) else None

    def _modules(self) -> None:
        kept: list[str] = []
        for module in self._recipe.modules:
            if self._offer("modules", [*kept, module.value], module):
                kept.append(module.value)

    def _gpu(self) -> bool:
        left, draft = self._left, self._draft
        modules = " ".join(module.value for module in self._recipe.modules).lower()
        signs = {
            "rocm": (self._is("USE_ROCM", "1"), self._recipe.hipifies, "PYTORCH_ROCM_ARCH" in left),
            "cuda": (self._is("USE_CUDA", "1"), "TORCH_CUDA_ARCH_LIST" in left),
        }
        hints = {
            "rocm": "rocm" in modules or "ROCM_PATH" in left,
            "cuda": "cuda" in modules or "CUDA_HOME" in left or self._is("USE_CUDA_MPI", "1"),
        }
        ranked = [v for v in signs if self._is(f"USE_{v.upper()}", "1")]
        ranked += [v for v in signs if any(signs[v])] + [v for v in hints if hints[v]]
        vendor = next((v for v in ranked if not self._is(f"USE_{v.upper()}", "0")), None)
        if not vendor:
            draft.put("gpu.vendor", "none", "The script names no GPU.")
            return False
        is_cuda = vendor == "cuda"
        draft.put("gpu.vendor", vendor)
        draft.leave_archs_open(vendor)
        if self._place("gpu.archs", "TORCH_CUDA_ARCH_LIST" if is_cuda else "PYTORCH_ROCM_ARCH"):
            draft.put("gpu.archs", list(draft.site().gpu.archs))
        self._place("gpu.home", *(("CUDA_HOME", "CUDA_PATH") if is_cuda else ("ROCM_PATH",)))
        return True

    def _source(self, beside: Path, *, has_gpu: bool) -> None:
        draft, keys, folder = self._draft, self._recipe.keys, self._recipe.folder
        git, ref = keys.get("source.git"), keys.get("source.ref")
        is_in_checkout = os.path.isfile(beside / folder / "version.txt")  # noqa: PTH113
        is_named = UNKNOWN not in folder and re.match(r"[/$].*torch", folder, re.IGNORECASE)
        if git and self._offer("source.git", git.value, git):
            del draft.values["source.ref"]
        elif not ref and (is_in_checkout or is_named):
            del draft.values["source.git"], draft.values["source.ref"]
            path = folder if folder.startswith("$") else str(beside / folder)
            draft.put("source.path", path, "It is copied, and never changed.")
        else:
            source = FORK if has_gpu else UPSTREAM
            draft.put_source(source, "")
            draft.leave_open("source.git", source["git"], "a guess; the script names no repository")
        if ref:
            self._offer("source.ref", ref.value, ref)

    def _mpi(self) -> None:
        home = self._place("mpi.home", "MPI_HOME", "MPI_ROOT")
        for name, key, usual in (
            ("MPI_C_COMPILER", "mpi.cc", "mpicc"),
            ("MPI_CXX_COMPILER", "mpi.cxx", "mpicxx"),
        ):
            if wrapper := self._left.pop(name, None):
                is_usual = wrapper.value in (usual, f"{home}/bin/{usual}")
                if is_usual or self._offer(key, wrapper.value, wrapper):
                    reason = "CMake ignores this in the environment. `mpi` makes it hold."
                    self._recipe.corrected(wrapper, reason)

    def _library(self, key: str, include: str, lib: str, *homes: str) -> None:
        left = self._left
        home = self._place(f"{key}.home", *homes)
        if include in left and lib in left:
            headers, libraries = left.pop(include), left.pop(lib)
            parent = headers.value.rstrip("/").removesuffix("/include")
            if libraries.value.rstrip("/") in (f"{parent}/lib", f"{parent}/lib64"):
                self._offer(f"{key}.home", parent, headers)
            elif home:
                self._offer(f"{key}.include", headers.value, headers)
                self._offer(f"{key}.lib", libraries.value, libraries)
            else:
                self._offer(key, {"include": headers.value, "lib": libraries.value}, headers)

    def _scheduler(self) -> None:
        kind = self._draft.values.get("scheduler.kind")
        for directive in self._recipe.directives:
            for key, flags in _DIRECTIVES.items():
                pattern = flags.get(str(kind))
                if pattern and (
                    given := re.fullmatch(rf"(?:{pattern})[ =]*(\S+)", directive.value)
                ):
                    self._offer(f"scheduler.{key}", given[1].strip("'\""), directive)
                    break
            else:
                reason = "Left out. If the site needs it, add it to scheduler.options."
                self._recipe.not_understood(directive, reason)

    def _search_paths(self) -> None:
        """Keeps the entries that neither the modules nor the manifest's own homes bring."""
        site = self._draft.site()
        homes = [site.mpi.home, site.gpu.home, *(lib.home for lib in site.libraries.values())]
        for name in SEARCH_PATHS:
            if not (setting := self._left.pop(name, None)):
                continue
            entries = re.findall(r"(?:\$\{[^}]*\}|[^:;])+", setting.value)
            kept = [
                entry
                for entry in dict.fromkeys(entries)
                if UNKNOWN not in entry
                and not _INHERITED_PATH.fullmatch(entry)
                and not any(home and f"{entry}/".startswith(f"{home}/") for home in homes)
                and not (
                    name == "CMAKE_PREFIX_PATH" and re.search("/(bin|lib|lib64|include)$", entry)
                )
            ]
            if UNKNOWN in setting.value:
                self._recipe.not_understood(setting, _NEEDS_RUNNING)
            elif set(entries) - {*kept, f"${{{name}}}"}:
                reason = "`build` adds the modules', the MPI's and the toolkit's folders itself."
                self._recipe.corrected(setting, reason)
            sections = ("build", "launch") if name == "LD_LIBRARY_PATH" else ("build",)
            for section in sections if kept else ():
                self._offer(f"{section}.env.{name}", ":".join(kept), setting)

    def _remaining(self) -> None:
        intended = intended_variables(self._draft.site())
        for name, setting in self._left.items():
            value = setting.value
            is_switch = name.startswith(("USE_", "BUILD_"))
            if intended.get(name) == (_SWITCHES.get(value.upper(), value) if is_switch else value):
                continue
            if key := MANAGED_VARIABLES.get(name):
                now = f", and is {intended[name]}" if name in intended else ""
                self._recipe.corrected(setting, f"Left out: {name} follows from `{key}`{now}.")
            elif is_build_variable(name) or name not in self._recipe.used:
                self._offer(f"build.env.{name}", value, setting)
        for name, setting in self._recipe.rank_variables.items():
            if name not in SEARCH_PATHS and not is_secret_name(name.upper()):
                self._offer(f"launch.env.{name}", setting.value, setting)
