import os
import shutil
import signal
from collections.abc import Sequence
from typing import NoReturn

from invoke.context import Context

from buildkit.cli.command import command
from buildkit.cli.flags import open_site, program_words
from buildkit.cli.render.output import console
from buildkit.errors import InputError
from buildkit.process import Runner

_TERMINAL_VARIABLES = ("TERM", "TERMINFO", "COLORTERM", "LANG", "DISPLAY", "EDITOR")


@command(
    build="The build's id. Default: the active or current one; with --compile, the last attempt.",
    compile_="Take the compile's variables in place of the ranks', and start in its tree.",
)
def shell(
    _: Context, site: str = "", set_: Sequence[str] = (), build: str = "", compile_: bool = False
) -> None:
    """Open a shell in a build's exact environment, or run the command after `--` in it.

    Example: buildkit shell --site vista --compile -- ninja -C build torch_cpu
    """
    from buildkit.cli.render.progress import ConsoleReporter
    from buildkit.pipeline.shell import compile_time_runner, run_time_runner

    manifest, reporter = open_site(site, set_), ConsoleReporter(console(stderr=True))
    if compile_:
        _exec_in(compile_time_runner(manifest, os.environ, build, reporter), "compile")
    with run_time_runner(manifest, os.environ, build, reporter) as runner:
        _exec_in(runner, "run")


def _exec_in(runner: Runner, label: str) -> NoReturn:
    env = dict(runner.env)
    program = program_words()
    if not program:
        program = ["bash", "--noprofile", "--norc"]  # Start-up files would load other modules.
        env = {name: os.environ[name] for name in _TERMINAL_VARIABLES if name in os.environ} | env
        env["PS1"] = rf"(buildkit {label}) \W\$ "
    if runner.cwd:
        os.chdir(runner.cwd)
    if not (path := shutil.which(program[0], path=env["PATH"])):
        raise InputError(
            f"{program[0]} is not on this build's PATH.", fix="Give the program's whole path."
        )
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; the program must not.
        signal.signal(ignored, signal.SIG_DFL)
    # The program replaces this process, because a shell needs the terminal for its job control.
    os.execve(path, program, env)
