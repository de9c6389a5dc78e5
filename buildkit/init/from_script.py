"""A manifest from an install script: each of its variables goes to the key that governs it."""

from __future__ import annotations

import copy
import os
import re
from pathlib import Path

from buildkit.checks.variable_names import corrected_name, is_build_switch, is_build_variable
from buildkit.errors import InputError
from buildkit.init.draft import FORK, UPSTREAM, Draft, Entry
from buildkit.init.expansion import GUESS, SEPARATOR, UNKNOWN, by_default, guessed
from buildkit.init.from_site import Choices
from buildkit.init.recipe import (
    Recipe,
    ScriptCommand,
    is_for_ranks,
    modules_of,
    protocol_options,
    rank_variables,
    read_recipe,
)
from buildkit.init.shell import Setting, State
from buildkit.machine.environment import is_pass_through
from buildkit.payload.secret_patterns import is_secret_name
from buildkit.site.document import ManifestError
from buildkit.site.model import MANAGED_VARIABLES
from buildkit.toolchain.build_variables import SEARCH_PATHS, intended_variables

_SWITCHES = dict.fromkeys(("1", "ON", "TRUE", "YES", "Y"), "1") | dict.fromkeys(
    ("0", "OFF", "FALSE", "NO", "N"), "0"
)
_INHERITED_PATH = re.compile(rf"\$\{{({'|'.join(SEARCH_PATHS)})(:-)?\}}")
_SUBFOLDER = re.compile(r"/(bin|lib|lib64|include)/?$")
_NCCL = ("NCCL_INCLUDE_DIR", "NCCL_LIB_DIR", "NCCL_ROOT", "NCCL_HOME")
#: A folder on PATH with such a name chooses this home.
_ON_PATH = {"MPI_HOME": "(?<!co)mpi|mvapich|hpcx", "CUDA_HOME": "cuda", "ROCM_PATH": "rocm"}
#: Other exported variables that the script reads itself are taken for its own.
_MAY_BE_READ = re.compile(r"(PATH|FLAGS|_HOME|_ROOT)$")


def draft_from_script(script: Path, choices: Choices) -> Draft:
    recipe = read_recipe(script)
    state = recipe.at_the_build()
    if not (recipe.builds or modules_of(state) or any(map(is_build_variable, state))):
        raise InputError(
            f"{script} builds nothing, loads no module and sets no build variable.",
            fix="Give the shell script that installs PyTorch.",
        )
    draft = Draft(f"Imported from {script.name} by `init`. Check it with `doctor`.")
    _Import(recipe, state, draft).run(script.absolute().parent)
    choices.apply(draft, has_scheduler="scheduler.kind" in draft.values)
    return draft


class _Import:
    def __init__(self, recipe: Recipe, state: State, draft: Draft) -> None:
        self._recipe, self._state, self._draft = recipe, state, draft
        #: The variables that have no place yet.
        self._left: State = {}
        #: What the manifest accounts for.
        self._used = [s for name, s in state.items() if not name.isidentifier()]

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
        if not self._is("USE_SYSTEM_NCCL", "1"):
            for name in self._left.keys() & _NCCL:
                reason = "PyTorch ignores this without USE_SYSTEM_NCCL=1. To use it, set nccl.home."
                self._corrected(self._left.pop(name), f"Left out: {reason}")
        self._library("nccl", *_NCCL)
        self._library("cudnn", "CUDNN_INCLUDE_DIR", "CUDNN_LIB_DIR", "CUDNN_ROOT", "CUDNN_HOME")
        if jobs := self._left.pop("MAX_JOBS", None):
            was = f"The script had {jobs.value}." if jobs.value.isdigit() else ""
            self._draft.put("build.jobs", "auto", was)
            self._corrected(jobs, "build.jobs is auto, which follows the job's cores and memory.")
        for name, setting in self._state.items():
            if name.startswith(("scheduler.", "the ")) and setting.value not in (
                "python",
                "python3",
            ):
                self._offer(name.removeprefix("the "), setting.value, setting)
        self._search_paths()
        self._remaining()
        self._launch()
        self._draft.remarks = self._recipe.list_the_rest(self._used)

    def _corrected(self, at: Setting, reason: str) -> None:
        self._recipe.remark("corrected", at, reason)

    def _leave_open(self, key: str, at: Setting, reason: str = "") -> None:
        """Marks the key, and keeps any value that it has as the guess."""
        reason = reason or "Only running the script would give this value for certain."
        self._recipe.remark("not understood", at, reason)
        advice = self._draft.gaps.get(key) or f"see line {at.line} of the script"
        self._draft.leave_open(key, self._draft.values.get(key), advice)

    def _offer(self, key: str, value: Entry, at: Setting) -> bool:
        """Keeps the value if the manifest is still valid with it."""
        self._used.append(at)
        text = "".join(value.values() if isinstance(value, dict) else value or "")
        if isinstance(value, str):
            value = guessed(value).replace(SEPARATOR, " ")
        is_relative = key.endswith((".home", ".include", ".lib")) or text.startswith(("./", "../"))
        if UNKNOWN in text or (is_relative and not guessed(text).startswith(("/", "$"))):
            self._leave_open(key, at)
            return False
        trial = copy.deepcopy(self._draft)
        trial.put(key, value)
        try:
            trial.site()
        except ManifestError as error:
            self._leave_open(key, at, re.sub(r"^manifest:\d+: ", "", error.message) + ".")
            return False
        self._draft.put(key, value)
        if GUESS in text:
            self._leave_open(key, at)
        return True

    def _gather(self) -> None:
        for name, setting in self._state.items():
            if not name.isidentifier() or is_for_ranks(name) or not setting.line:
                continue
            is_read = (setting.line, setting.text) in self._recipe.read
            meant = corrected_name(name)
            if is_secret_name(name.upper()):
                self._corrected(setting, "Left out, because it looks like a secret.")
            elif is_pass_through(name):
                self._corrected(setting, "Left out: export it, and `build` passes it on.")
            elif meant and not is_read:
                self._corrected(setting, f"Left out: PyTorch ignores {name}. The name is {meant}.")
            elif setting.exported:
                self._left[name] = setting
            elif is_build_variable(name) and setting.value and not is_read:
                self._corrected(setting, "Left out: it is not exported, so the build never saw it.")
        path = self._left.get("PATH", Setting(""))
        for name, pattern in _ON_PATH.items():
            found = re.search(
                rf"(?i)(?:^|:)([^:]*({pattern})[^:/]*(/[^:/]+)?)/bin/?(:|$)", path.value
            )
            if found and name not in self._left and not re.search("conda|env", found[1]):
                self._left[name] = Setting(found[1], path.line, path.text)

    def _is(self, name: str, state: str) -> bool:
        value = self._left.get(name, Setting("")).value
        return _SWITCHES.get(by_default(value).upper()) == state

    def _place(self, key: str, *names: str) -> str | None:
        """Takes the first of these variables that has a value."""
        found = [s for name in names if (s := self._left.pop(name, None)) and s.value]
        self._used += found
        for other in found[1:]:
            if Path(other.value).name != Path(found[0].value).name:
                self._corrected(other, f"{key} is one value: that of line {found[0].line}.")
        return found[0].value if found and self._offer(key, found[0].value, found[0]) else None

    def _modules(self) -> None:
        kept: list[str] = []
        doubted = []
        for module in modules_of(self._state):
            is_kept = self._offer("modules", [*kept, guessed(module.value)], module)
            kept += [guessed(module.value)] * is_kept
            doubted += [module] * (not is_kept or GUESS in module.value)
        for module in doubted:
            self._leave_open("modules", module)

    def _gpu(self) -> bool:
        left, draft = self._left, self._draft
        modules = " ".join(module.value for module in modules_of(self._state)).lower()
        signs = [  # The strongest first.
            ("rocm", self._is("USE_ROCM", "1")),
            ("cuda", self._is("USE_CUDA", "1")),
            ("rocm", "hipify step" in self._state or "PYTORCH_ROCM_ARCH" in left),
            ("cuda", "TORCH_CUDA_ARCH_LIST" in left),
            ("rocm", "rocm" in modules or "ROCM_PATH" in left),
            ("cuda", "cuda" in modules or "CUDA_HOME" in left or self._is("USE_CUDA_MPI", "1")),
        ]
        vendor = next(
            (v for v, sign in signs if sign and not self._is(f"USE_{v.upper()}", "0")), ""
        )
        draft.put("gpu.vendor", vendor or "none")
        if not vendor:
            if not self._is("USE_CUDA", "0"):
                draft.leave_open("gpu.vendor", "none", "the script names no GPU; PyTorch uses any")
            return False
        is_cuda = vendor == "cuda"
        draft.leave_archs_open(vendor)
        archs = self._place("gpu.archs", "TORCH_CUDA_ARCH_LIST" if is_cuda else "PYTORCH_ROCM_ARCH")
        if archs and "${" not in archs:
            draft.values["gpu.archs"] = list(draft.site().gpu.archs)
        self._place("gpu.home", *(("CUDA_HOME", "CUDA_PATH") if is_cuda else ("ROCM_PATH",)))
        return True

    def _source(self, beside: Path, *, has_gpu: bool) -> None:
        draft, folder = self._draft, self._state["."].value
        git, ref = self._state.get("source.git"), self._state.get("source.ref")
        is_in_checkout = os.path.isfile(beside / folder / "version.txt")  # noqa: PTH113
        is_named = re.fullmatch(rf"(?i)(?=[/$])[^{UNKNOWN}{GUESS}]*torch[^/{UNKNOWN}]*", folder)
        if git and self._offer("source.git", git.value, git):
            del draft.values["source.ref"]
        elif not ref and (is_in_checkout or is_named):
            del draft.values["source.git"], draft.values["source.ref"]
            path = folder if folder.startswith("$") else str(beside / folder)
            draft.put("source.path", path, "It is copied, and never changed.")
        else:
            source = FORK if has_gpu and not ref else UPSTREAM
            draft.put_source(source, "")
            draft.leave_open("source.git", source["git"], "a guess; the script names no repository")
        if ref and ref.value:
            self._offer("source.ref", ref.value if guessed(ref.value) else UNKNOWN, ref)
        if edit := self._state.get("source.patches"):
            self._leave_open("patches", edit)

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
                    self._corrected(wrapper, reason)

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
                both = {"include": guessed(headers.value), "lib": guessed(libraries.value)}
                self._offer(key, both, headers)
            self._used.append(libraries)
            if GUESS in headers.value + libraries.value:
                self._leave_open(key, headers)

    def _search_paths(self) -> None:
        """Keeps the entries that neither the modules nor the manifest's own homes bring."""
        written = self._draft.values.items()
        homes = [str(home).rstrip("/") for key, home in written if key.endswith(".home")]
        for name in SEARCH_PATHS:
            if not (setting := self._left.pop(name, None)):
                continue
            entries = re.findall(r"(?:\$\{[^}]*\}|[^:;])+", guessed(setting.value))
            kept = [
                entry
                for entry in dict.fromkeys(entries)
                if UNKNOWN not in entry
                and not _INHERITED_PATH.fullmatch(entry)
                and _SUBFOLDER.sub("", entry) not in homes
                and not (name == "CMAKE_PREFIX_PATH" and _SUBFOLDER.search(entry))
            ]
            for section in ("build", "launch") if name == "LD_LIBRARY_PATH" else ("build",):
                if kept:
                    self._offer(f"{section}.env.{name}", ":".join(kept), setting)
                if UNKNOWN in setting.value or (kept and GUESS in setting.value):
                    self._leave_open(f"{section}.env.{name}", setting)
            if kept and name == "PATH":
                reason = (
                    "Kept. But `python`, `compilers` and `mpi` need full paths to be found here."
                )
                self._recipe.remark("not understood", setting, reason)
            elif set(entries) - {*kept, f"${{{name}}}"}:
                reason = "`build` adds the modules', the MPI's and the toolkit's folders itself."
                self._corrected(setting, reason)

    def _remaining(self) -> None:
        intended = intended_variables(self._draft.site())
        for name, setting in self._left.items():
            value, key = setting.value, MANAGED_VARIABLES.get(name)
            value = value.replace(f"${{{name}}}", f"${{{name}:-}}")  # As in LDFLAGS="-g $LDFLAGS".
            is_switch = name.startswith(("USE_", "BUILD_"))
            is_read = (setting.line, setting.text) in self._recipe.read
            if intended.get(name) == (_SWITCHES.get(value.upper(), value) if is_switch else value):
                self._used.append(setting)
            elif key == "gpu.vendor" and value != by_default(value):
                self._leave_open(key, setting)
            elif key:
                now = f", and is {intended[name]}" if name in intended else ""
                self._corrected(setting, f"Left out: {name} follows from `{key}`{now}.")
            elif is_read and not is_build_variable(name) and not _MAY_BE_READ.search(name):
                reason = (
                    "Taken for the script's own variable. If the build reads it, add build.env."
                )
                self._recipe.remark("not used", setting, reason)
            elif self._offer(f"build.env.{name}", value, setting) and not (
                is_build_switch(name) or (is_build_variable(name) and not is_switch)
            ):
                reason = f"Kept as it is, but check the name: PyTorch is not known to read {name}."
                self._recipe.remark("not understood", setting, reason)

    def _launch(self) -> None:
        launch = self._recipe.launch
        if launch:
            self._offer("launch.launcher", launch.argv[0], launch.at)
            for option in protocol_options(launch.argv):
                self._offer("launch.args", option, launch.at)
        at_the_end = ScriptCommand([], Setting(""), self._recipe.state)
        for name, setting in rank_variables(launch or at_the_end).items():
            if name not in SEARCH_PATHS and not is_secret_name(name.upper()):
                self._offer(f"launch.env.{name}", setting.value, setting)
