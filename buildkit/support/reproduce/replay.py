"""Repeats the user's launch on two ranks, with their modules, variables and launcher."""

from __future__ import annotations

import contextlib
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from buildkit import shipped
from buildkit.errors import CommandError, PreflightError, ProofUnavailableError
from buildkit.files import is_inside
from buildkit.gpu import gpu_vendor
from buildkit.launch.detection import find_launcher, presumed_launcher
from buildkit.launch.launchers import Launcher
from buildkit.launch.proof import judge_ranks
from buildkit.machine.environment import Environment, is_pass_through, join_paths
from buildkit.machine.modules import load_modules
from buildkit.mpi import FAMILIES
from buildkit.payload.confine import SESSION_VARIABLES
from buildkit.payload.ranks import marked_lines
from buildkit.pipeline.events import Reporter
from buildkit.process import Completed, Runner
from buildkit.redaction import restored
from buildkit.releases.activation import run_time_variables
from buildkit.schedulers.allocation import current_allocation
from buildkit.site.model import Launch, Site
from buildkit.site.values import ModuleCommand
from buildkit.site.variables import NAME, UNEXPANDED
from buildkit.support.bundle import Bundle
from buildkit.support.job_script import launch_of
from buildkit.support.mpi_facts import shadows_builds_launcher, without_own_module
from buildkit.support.reproduce.confinement import RankRunner, Unmatched
from buildkit.support.reproduce.paths import PathMap, paths_in
from buildkit.support.reproduce.workspace import Workspace
from buildkit.toolchain.build_variables import overlay, run_time_paths
from buildkit.toolchain.host_probe import Toolchain

#: Of the user's variables, those that tune a launch. The rest describe their job or their rank.
_FOR_RANKS = re.compile(
    r"""PATH|LD_\w+|PYTHON(PATH|HOME|NOUSERSITE)|(OMPI|PRTE|PMIX)_MCA_\w+|OPAL_PREFIX
    |(MPICH|MPIR_CVAR|MVP|MV2(?!_COMM)|I_MPI|UCX|UCC|FI|PSM[23]|NCCL|RCCL|HSA|OMP|MKL|TORCH)_\w+""",
    re.VERBOSE | re.ASCII,
)
_PYTHON = re.compile(r"python[\d.]*")


@dataclass(frozen=True)
class Replay:
    modules: list[str]
    #: Whether the modules' variables override `variables`.
    modules_win: bool
    variables: dict[str, str]
    #: What the script exports.
    exports: dict[str, str]
    #: None for the one that `launch` would choose.
    launcher: str | None
    arguments: list[str]
    #: What follows `python`. Empty if only the allreduce of the smoke test is run.
    program: list[str]
    #: The words of the user's command that are not run, such as a wrapper or a container.
    left_out: list[str]
    files: list[Path]
    #: Libraries that are gone on the user's machine, by the start of their names.
    gone: list[str]


def plan_replay(
    bundle: Bundle, site: Site, paths: PathMap, workspace: Workspace, environ: Mapping[str, str]
) -> Replay:
    contents, launch = bundle.contents, launch_of(bundle)
    torch, files = contents.torch, bundle.files("programs")
    package = Path(torch.file).parent if torch and torch.file else None

    def ours(variables: Mapping[str, str]) -> dict[str, str]:
        kept = {n: v for n, v in restored(variables, environ).items() if not is_pass_through(n)}
        for name in SESSION_VARIABLES:  # Only the launcher may say where else ranks can write.
            kept.pop(name, None)
        for name in {"PYTHONPATH", "LD_LIBRARY_PATH"} & kept.keys() if package else ():
            # These entries would bring in the user's own torch.
            theirs = (str(package and package.parent), f"{package}/lib")
            kept[name] = ":".join(e for e in kept[name].split(":") if e.rstrip("/") not in theirs)
        return {
            n: paths.inputs(v) for n, v in kept.items() if re.fullmatch(NAME, n) and "\0" not in v
        }

    # The site's own module would bring the user's build back. Its variables are replayed.
    in_shell = without_own_module(contents.modules, bundle)
    loaded = _commands(in_shell, paths)
    tuning = dict(site.launch.env) if in_shell != contents.modules else {}
    # The tool's own `launch` loads the build's modules, which the bundle's variables have.
    in_script = launch.modules if launch and launch.launcher else []
    scripted = _commands(without_own_module(in_script, bundle), paths)
    # Without a script, an mpirun that the user put in front is taken to be the one that they ran.
    launcher = launch.launcher if launch else "mpirun" if shadows_builds_launcher(bundle) else None
    modules, is_new = merged_modules(loaded, scripted)
    left_out, program = _split_program(launch.program if launch else [], {f.name for f in files})
    in_launch = paths.with_folder(contents.paths.get("cwd", ""), workspace.launch)
    outputs = workspace.launch / "outputs"
    unfound = [name for name, file in (torch.libraries if torch else {}).items() if not file]
    lost = {_stem(file) for file in contents.lost}
    for_ranks = {n: v for n, v in contents.variables.items() if _FOR_RANKS.fullmatch(n)}
    return Replay(
        modules=modules,
        modules_win=is_new,
        variables=tuning | ours(for_ranks),
        exports=ours(launch.env if launch else {}),
        launcher=launcher and paths.inputs(launcher),
        arguments=list(launch.args if launch else site.launch.args),
        program=[in_launch.for_program(word.replace("\0", ""), outputs) for word in program],
        left_out=left_out,
        files=files,
        gone=[
            stem for stem in map(_stem, unfound) if stem in lost and re.fullmatch(r"[\w-]+", stem)
        ],
    )


def merged_modules(loaded: list[str], scripted: list[str]) -> tuple[list[str], bool]:
    """The commands to replay, and whether the job's script loads more than was loaded."""
    folders = [command for command in scripted if command.startswith("use ")]
    rest = [command for command in scripted if command not in folders]
    # A bundle that was made inside the job has the script's modules loaded already.
    is_new = not all(any(f"{m}/".startswith(f"{s}/") for m in loaded) for s in rest)
    return [*folders, *loaded, *(rest if is_new else [])], is_new


def _stem(library: str) -> str:
    return Path(library).name.partition(".so")[0]


def _commands(modules: Sequence[str], paths: PathMap) -> list[str]:
    commands = []
    for text in modules:
        with contextlib.suppress(ValueError):  # It is no module command.
            commands.append(paths.inputs(TypeAdapter(ModuleCommand).validate_python(text)))
    return commands


def _split_program(command: list[str], files: set[str]) -> tuple[list[str], list[str]]:
    """The words that cannot be run here, and the arguments for our own Python."""
    for index, word in enumerate(command):
        is_python = _PYTHON.fullmatch(Path(word).name)
        if is_python or word.endswith(".py"):
            rest = command[index + bool(is_python) :]
            script = next((word for word in rest if word.endswith(".py")), None)
            if script and Path(script).name not in files:
                break
            return command[:index], [Path(w).name if w == script else w for w in rest]
    return command, []


@dataclass(frozen=True)
class ReplayRunner:
    replay: Replay
    site: Site
    #: Of the environment that holds the torch.
    prefix: Path
    #: None for a torch that was not compiled here.
    toolchain: Toolchain | None
    folder: Path
    environ: Mapping[str, str]

    def environment(self, reporter: Reporter) -> dict[str, str]:
        replay = self.replay
        try:
            modules = load_modules(replay.modules, self.environ)
        except PreflightError as error:
            reporter.note(
                f"Launching without the user's modules, which do not load: {error.message}"
            )
            modules = Environment(self.environ)
        own = run_time_paths(self.toolchain) if self.toolchain and not replay.variables else {}
        env = run_time_variables(own, modules) | replay.variables
        env = overlay(env, dict(modules.from_modules)) if replay.modules_win else env
        known = dict(env)  # The script's values may use variables that its modules set.
        exports = {
            name: UNEXPANDED.sub(lambda unset: known.get(unset[1], ""), value)
            for name, value in replay.exports.items()
        }
        env = overlay(env, exports)
        env["PATH"] = join_paths(self.prefix / "bin", env["PATH"])
        return env | {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1"}

    def run(self, env: Mapping[str, str], log: Path, tell: Callable[[Unmatched], None]) -> str:
        """Raises what went wrong. Otherwise returns a line on what ran.

        `tell` is called if the user's program had to be left out.
        """
        self._fill_folder()
        runner, allocation = Runner(env, log, self.folder), current_allocation(self.environ)
        vendor, launcher = gpu_vendor(self.site), self._launcher(runner)
        if launcher.needs_allocation and not allocation:
            raise ProofUnavailableError(f"{launcher.path} only works inside a scheduler's job.")
        if vendor and not (allocation or vendor.visible_gpus(Environment(self.environ))):
            raise ProofUnavailableError("The build is for GPUs, but this host has none.")
        exported = [name for name in env if not is_pass_through(name)]
        python = [*self._hide_libraries(), str(self.prefix / "bin/python")]
        start = launcher.two_ranks(allocation, exported)
        ranks = RankRunner(start, python, self.folder, runner, self.site.launch.timeout)
        payload = [str(shipped.PAYLOAD / "run.py"), "allreduce", "gpu" if vendor else "cpu"]
        ran = ""
        if self.replay.program:
            done = ranks.run(self.replay.program, confined=True)
            if not done.ok and (problem := ranks.confinement_problem(done, payload)):
                tell(problem)
            else:
                self._checked(done)
                ran = "ran the user's program, and "
        # A program also exits with 0 when each of its ranks worked alone.
        reports = marked_lines(self._checked(ranks.run(payload, confined=False)))
        if any(report.get("no_gpu") for report in reports):
            raise ProofUnavailableError("The ranks see no GPU.")
        judge_ranks(reports, vendor.torch_device if vendor else "cpu", launcher.path)
        return f"2 ranks of {launcher.path} {ran}summed exactly"

    def _fill_folder(self) -> None:
        self.folder.mkdir(exist_ok=True)
        for file in self.replay.files:
            # An earlier run may have left a link.
            (self.folder / file.name).unlink(missing_ok=True)
            shutil.copy(file, self.folder / file.name)
        for path in (path for word in self.replay.program for path in paths_in(word)):
            # The program expects the folders that the user had.
            with contextlib.suppress(OSError):
                if is_inside(path.parent, self.folder):
                    path.parent.mkdir(parents=True, exist_ok=True)

    def _checked(self, done: Completed) -> str:
        if done.timed_out:
            raise CommandError(
                f"The ranks were still running after {self.site.launch.timeout} s.",
                fix="If they need longer, add --set launch.timeout=SECONDS.",
                output=done.output,
            )
        return done.checked().output

    def _launcher(self, runner: Runner) -> Launcher:
        """The launcher that the user's PATH finds, even if it belongs to another MPI."""
        name, toolchain = self.replay.launcher, self.toolchain
        if not name and toolchain:
            modules = Environment(self.environ, {"PATH": runner.env["PATH"]})
            return find_launcher(self.site.launch, toolchain.mpi, modules)
        name = name or self.site.launch.launcher
        if not (path := shutil.which(name, path=runner.env["PATH"])):
            raise PreflightError(
                f"{name} was not found here in any folder of the user's PATH.",
                fix="Add --map THEIR_FOLDER=YOUR_FOLDER for the folder that holds it.",
            )
        version = runner.unlogged().capture([path, "--version"], timeout=20, check=False).output
        is_cray = toolchain and toolchain.mpi.flavor == "cray"
        is_open_mpi = "Open MPI" in version or "OpenRTE" in version
        flavor = "openmpi" if is_open_mpi else "cray" if is_cray else "mpich"
        # Under `srun --pty bash`, a further step would wait for the shell's to end.
        overlap = ["--overlap"] * (Path(path).name == "srun" and "SLURM_STEP_ID" in self.environ)
        launch = Launch.model_construct(launcher=path, args=(*overlap, *self.replay.arguments))
        return presumed_launcher(launch, FAMILIES[flavor], None)

    def _hide_libraries(self) -> list[str]:
        """Hides our libmpi from the ranks' loader, because the user's libmpi is gone."""
        if not self.replay.gone or not (toolchain := self.toolchain):
            return []
        stems = set(self.replay.gone)
        if any(stem.startswith("libmpi") and "gtl" not in stem for stem in stems):
            stems.add(_stem(toolchain.mpi.library))
        names = ",".join(f'"{stem}.so"' for stem in sorted(stems))
        source, audit = shipped.PAYLOAD / "hide_libraries.c", self.folder / "hide_libraries.so"
        compiler = Runner(run_time_variables({}, load_modules(self.site.modules, self.environ)))
        compiler.run(
            [toolchain.c.path, "-shared", "-fPIC", f"-DHIDDEN={names}", source, "-o", audit]
        )
        return [shutil.which("env") or "env", f"LD_AUDIT={audit}"]
