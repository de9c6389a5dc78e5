"""The causes that the facts in a bundle show, such as a libmpi that was removed."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

from buildkit.checks.diagnose.finding import Finding
from buildkit.gpu import VENDORS
from buildkit.lock.changes import changed_inputs
from buildkit.payload.build_patterns import MPI_LIBRARY
from buildkit.payload.collector_parts.bundle_format import INDEX
from buildkit.payload.collector_parts.listing import short_list
from buildkit.site.archs import vendor_of
from buildkit.support.bundle import Bundle
from buildkit.support.contents import TorchFacts
from buildkit.support.inference import is_stock, real_settings
from buildkit.support.job_script import launch_of
from buildkit.support.mpi_facts import (
    built_modules,
    family_of,
    launcher_in_use,
    mpi_family,
    mpi_modules,
    shadows_builds_launcher,
    without_own_module,
)

_ERROR_LOCATION = re.compile(
    r"(?<![^\s:])([^\s:]+):\d+(?::\d+)?: (?:fatal )?error\b.*|^CMake Error at ([^\s:]+):\d+.*"
    r'|^ *File "([^"]+)", line \d+.*',
    re.MULTILINE,
)
_JOB_STATES = {
    "TIMEOUT": ("time-limit", "reached its time limit", "Request a longer time limit."),
    "OUT_OF_MEMORY": ("job-out-of-memory", "ran out of memory", "Request more memory."),
    "NODE_FAIL": ("node-failure", "lost a node", "Submit it again, and report the node."),
    "PREEMPTED": ("job-preempted", "was preempted", "Submit it again."),
}
_FULL_BYTES = 16 << 20
_BUILD_AGAIN = "Run `buildkit build` again."


def suspect_logs(bundle: Bundle) -> list[Path]:
    """The logs to search. Steps that passed are left out, as they print alarming lines too."""
    step, attempt = bundle.failed_step, bundle.contents.attempt
    names = ["logs"]
    if step and step.name != "preflight":  # The error of preflight already says everything.
        # A later run's log of the same step has a number in front.
        logs = [log for log in bundle.files("steps") if log.name.endswith(f"{step.name}.log")]
        names = [f"steps/{log.name}" for log in sorted(logs)[:1]] + names
    elif attempt and attempt.state in ("failed", "unfinished") and not step:
        names = ["jobs", "steps", *names]
    return [bundle.folder / name for name in names if (bundle.folder / name).exists()]


class FactFindings:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._contents = bundle, bundle.contents
        self._launch = launch_of(bundle)
        self.torch = bundle.contents.torch or TorchFacts(python="")
        #: Whether the user's environment has put another torch, or none, in the build's place.
        self._is_other_torch = any(self._wrong_environment())

    def certain(self, *, has_failed: bool, symptoms: Collection[str] = ()) -> Iterator[Finding]:
        """`symptoms` are the causes that the logs show."""
        attempt = self._contents.attempt
        if attempt and attempt.state == "never started":
            yield from self._site_problems()
        yield from self._missing_mpi()
        yield from self._wrong_environment()
        is_launched = self._launch is not None or "launcher-mismatch" in symptoms
        yield from self._other_mpi(is_launched=is_launched)
        yield from self._wrong_torch()
        if has_failed:
            yield from self._edits()
        if ending := _JOB_STATES.get(self._contents.job_state):
            cause, what, fix = ending
            yield self._finding(cause, '"job_state"', f"Job {self._contents.job} {what}.", fix)

    def possible(self, *, has_failed: bool) -> Iterator[Finding]:
        if not self._launch and (
            not self._contents.attempt or shadows_builds_launcher(self._bundle)
        ):
            yield from self._other_mpi(is_launched=True)
        yield from self._gpu_architecture()
        if has_failed or not self._bundle.record:
            yield from self._site_problems()
        if self.torch.error and not self._is_other_torch:
            message = f"`import torch` fails: {self.torch.error}"
            yield self._finding("import-failed", '"error"', message, "See logs/import-torch.log.")
        if has_failed:
            yield from self._recent_changes_and_space()

    def failed_step(self) -> Iterator[Finding]:
        if (step := self._bundle.failed_step) and (run := self._bundle.run):
            fix = step.diagnosis.fix if step.diagnosis else ""
            message, fix = f"{step.name} failed: {run.error}", fix or f"Read steps/{step.name}.log."
            yield self._finding(f"{step.name}-failed", '"error"', message, fix, "result.json")

    def _finding(
        self, cause: str, needle: str, explanation: str, fix: str, file: str = INDEX
    ) -> Finding:
        """Points at the first line of `file` that holds `needle`."""
        lines = (self._bundle.text(file) or "").split("\n")
        number = next((n for n, line in enumerate(lines) if needle in line), 0)
        return Finding(
            cause=cause,
            file=file,
            line=number + 1,
            text=lines[number].strip()[:400],
            explanation=explanation,
            fix=fix,
        )

    def _site_problems(self) -> Iterator[Finding]:
        if (attempt := self._contents.attempt) and attempt.problems:
            message = f"The site {attempt.site} cannot be built as it is now: "
            fix = "Correct the manifest or the modules, until `buildkit doctor` passes."
            yield self._finding(
                "site-unusable", '"problems"', message + "\n".join(attempt.problems), fix
            )

    def _missing_mpi(self) -> Iterator[Finding]:
        libraries = self.torch.libraries
        missing = [name for name in libraries if MPI_LIBRARY.match(name) and not libraries[name]]
        if lost := self._contents.lost:
            yield self._finding(
                "libmpi-removed",
                lost[0],
                f"torch was linked with {short_list(lost)}, which is no longer there.",
                "Restore that MPI, or build again with the MPI that replaced it.",
            )
        elif missing:
            place = self._contents.linked_mpi
            where = (
                f"It is still in {Path(place).parent}." if place else "It may have been removed."
            )
            yield self._finding(
                "libmpi-not-on-path",
                f'"{missing[0]}"',
                f"torch needs {missing[0]}, but the dynamic loader cannot find it. {where}",
                "Load the MPI module that torch was built with. If it is gone, build again.",
            )

    def _other_mpi(self, *, is_launched: bool) -> Iterator[Finding]:
        """Another MPI's module is a cause only if its library or its launcher is in use."""
        contents, launch = self._contents, self._launch
        is_direct = is_launched and (not launch or launch.launcher)
        built = built_modules(self._bundle.lock)
        scripted = without_own_module(launch.modules if launch else [], self._bundle)
        in_shell = without_own_module(contents.modules, self._bundle)
        others = mpi_modules([*in_shell, *scripted], apart_from=built)
        loaded, linked = self.torch.libmpi, contents.linked_mpi
        family, launcher = mpi_family(self._bundle), launcher_in_use(self._bundle, launch)
        if loaded and linked and loaded.file != linked and not contents.lost:
            cause, needle = "wrong-libmpi-at-runtime", loaded.file
            message = f"torch loads {loaded.file}, but was linked with {linked}."
        elif is_direct and family and launcher and launcher[1] != family:
            cause, needle = "launcher-mismatch", launcher[0]
            message = (
                f"{launcher[0]} is {launcher[1]}'s launcher, but torch's MPI is {family}, so the "
                "ranks cannot find each other."
            )
        elif is_direct and built and mpi_modules(scripted, apart_from=built):
            cause, needle, message = "", '"modules"', "The job starts its ranks with that MPI."
        else:
            return
        # Without a record, a loaded module may as well be the right one.
        others = [n for n in others if built is not None or family_of(n) not in (family, None)]
        if others:
            right = f", but the build was made with {short_list(built)}" if built else ""
            message = f"The module {short_list(others)} is loaded{right}. {message}"
            fix = f"Unload {short_list(others)}, and load the MPI module that torch was built with."
            yield self._finding("wrong-mpi-module", f'"{others[0]}"', message, fix)
        else:
            fix = "Put the build's own MPI first on PATH and LD_LIBRARY_PATH, and unset LD_PRELOAD."
            if cause == "launcher-mismatch" and self._bundle.record and "/" in needle:
                folder = Path(needle).parent
                fix = f"Start the ranks with `buildkit launch`, or take {folder} off PATH."
            yield self._finding(cause, needle, message, fix)

    def _wrong_environment(self) -> Iterator[Finding]:
        torch, attempt, record = self.torch, self._contents.attempt, self._bundle.record
        site = f" --site {record.lock.site_name}" if record else ""
        make_one = f'Make a venv on the build with `eval "$(buildkit env{site} --venv FOLDER)"`.'
        if attempt and attempt.state == "deleted":
            message = "The build that the active environment was made on has been deleted."
            yield self._finding("build-deleted", '"state"', message, make_one)
        if not record or not torch.prefix or torch.mpi or Path(torch.prefix).name == record.id:
            return
        if not torch.is_on_build:
            message = (
                f"`python` is {torch.python}, which does not use build {record.id} and has no "
                "torch with the MPI backend."
            )
            fix = f"Deactivate that environment, or unload the module that brings it. {make_one}"
            yield self._finding("environment-not-on-build", '"python"', message, fix)
        elif torch.file and torch.file.startswith(f"{torch.prefix}/"):
            message = (
                f"{torch.installer or 'Something'} installed torch {torch.version} into "
                f"{torch.prefix}. It hides the torch {record.torch_version} of build {record.id}."
            )
            fix = shlex.join([torch.python, "-m", "pip", "uninstall", "-y", "torch"])
            yield self._finding("torch-replaced", torch.file, message, f"Remove it: {fix}")

    def _wrong_torch(self) -> Iterator[Finding]:
        torch, attempt, record = self.torch, self._contents.attempt, self._bundle.record
        if attempt and attempt.state == "damaged":
            message = f"Files of build {attempt.build} are gone or changed, perhaps by a purge."
            yield self._finding("build-damaged", '"state"', message, _BUILD_AGAIN)
        if self._is_other_torch:
            return
        if torch.python_version and not torch.file:
            fix = "Activate the environment that has torch, or run `buildkit bundle --python PATH`."
            yield self._finding(
                "torch-not-installed", '"file": null', f"{torch.python} has no torch.", fix
            )
        homes = (torch.prefix, f"/{record.id}/") if record and not record.lock.foreign_torch else ()
        if homes and torch.file and not any(home in torch.file for home in homes):
            message = f"The build's Python imports {torch.file}, which is not the build's torch."
            yield self._finding(
                "torch-shadowed", torch.file, message, "Take its folder off PYTHONPATH."
            )
        if torch.mpi is not False or (not record and attempt):
            return
        if record:
            message = f"The torch that build {record.id} imports has no MPI backend."
            fix = "`buildkit smoke` shows why. If torch or the MPI was replaced, build again."
        elif is_stock(self._bundle):
            message = (
                f"{torch.installer} installed a prebuilt torch {torch.version}, which lacks MPI."
            )
            fix = "Use a torch built with MPI, or add the backend: `buildkit build --site local`."
        else:
            asked = self._bundle.cmake_cache.get("USE_MPI")
            why = f" CMake's cache has USE_MPI={asked}." if asked is not None else ""
            found = real_settings(self._bundle).get("MPI_CXX_COMPILER") or not why
            why += "" if found else " CMake found no MPI."
            message = f"{torch.file} has no MPI backend.{why}"
            fix = "Load the MPI, export USE_MPI=1, remove the build folder and build again."
        yield self._finding("mpi-not-built-in", '"mpi": false', message, fix)

    def _edits(self) -> Iterator[Finding]:
        """Finds an error that the compiler, CMake or Python reports in a file the user changed."""
        source, lock = self._contents.source, self._bundle.lock
        edited = dict.fromkeys(source.changed if source else (), "")
        for patch in lock.patches if lock else ():
            edited |= dict.fromkeys(re.findall(r"(?m)^\+\+\+ b/(\S+)", patch.text), patch.name)
        for log in suspect_logs(self._bundle) if edited else ():
            for file in sorted(log.iterdir()) if log.is_dir() else [log]:
                name = str(file.relative_to(self._bundle.folder))
                if found := self._error_in(name, edited):
                    yield found
                    return
        if source and source.empty_submodules and not self.torch.mpi:
            message = (
                f"Submodules of {source.path} are empty: {short_list(source.empty_submodules)}."
            )
            fix = "Run `git submodule update --init --recursive`, and build again."
            yield self._finding("submodules-missing", '"empty_submodules"', message, fix)

    def _error_in(self, log: str, edited: dict[str, str]) -> Finding | None:
        text = self._bundle.text(log) or ""
        for error in _ERROR_LOCATION.finditer(text):
            is_python = error[3] is not None
            if is_python and re.match(r"\n(?: {4}.*\n){0,4} *File \"", text[error.end() :][:2000]):
                continue  # Only a traceback's last frame is where it went wrong.
            place = "/" + (error[1] or error[2] or error[3])
            if path := next((path for path in edited if place.endswith(f"/{path}")), None):
                if patch := edited[path]:
                    message = f"The error is in {path}, which the patch {patch} changes."
                    return self._finding(
                        "patch-breaks-build", error[0], message, "Correct the patch.", log
                    )
                message = f"The error is in {path}, which has local edits."
                fix = "Correct or undo the edits. They are in the bundle's source/ folder."
                return self._finding("local-edit", error[0], message, fix, log)
        return None

    def _gpu_architecture(self) -> Iterator[Finding]:
        built = {arch.partition(":")[0] for arch in self.torch.archs}
        for gpu in self._contents.machine.gpus if built else ():
            arch = re.search(r"gfx\w+|(?<=, )\d{1,2}\.\d(?=,)", gpu)
            if not arch:
                continue
            vendor = VENDORS[vendor_of(arch[0])]
            if f"sm_{vendor.target(arch[0])}a" in built:
                continue
            # sm_100f runs wherever sm_100 does.
            portable = {re.sub(r"^(sm_\d+)f$", r"\1", name) for name in built}
            if not vendor.has_code_for(arch[0], portable, or_compatible=True):
                message = (
                    f"This GPU is {arch[0]}, but torch was built for {short_list(sorted(built))}."
                )
                yield self._finding("gpu-arch-not-built", gpu, message, f"Build for {arch[0]}.")

    def _recent_changes_and_space(self) -> Iterator[Finding]:
        bundle, attempt = self._bundle, self._contents.attempt
        if full := [
            name for name, free in self._contents.machine.free.items() if free < _FULL_BYTES
        ]:
            message = f"There is almost no space left in {short_list(full)}."
            yield self._finding("disk-space", '"free"', message, "Free some space there.")
        if attempt and attempt.changes and bundle.record:
            message = f"Since the build, the site has changed: {'; '.join(attempt.changes[:5])}."
            yield self._finding("changed-since-build", '"changes"', message, _BUILD_AGAIN)
        if bundle.last_good and bundle.lock:
            changes = list(map(str, changed_inputs(bundle.last_good.lock, bundle.lock)))
            message = f"Build {bundle.last_good.id} worked. Since then: {'; '.join(changes[:5])}."
            if changes:
                fix = "Undo these changes one at a time."
                yield self._finding(
                    "changed-since-last-good", '"id"', message, fix, "last-good.json"
                )
