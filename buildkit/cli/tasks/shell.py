import os
from collections.abc import Sequence

from buildkit.cli.command import command
from buildkit.cli.flags import open_reporter, open_site, program_words, site_in_use


@command(
    build="The build's id. Default: the active or current one; with --compile, the last attempt.",
    compile_="Use the compile's environment instead of the run-time one, and start in the source "
    "tree.",
)
def shell(
    site: str = "", set_: Sequence[str] = (), build: str = "", compile_: bool = False
) -> None:
    """Open a shell in a build's exact environment, or run the command after `--` in it.

    Example: buildkit shell --site vista --compile -- ninja -C build torch_cpu
    """
    from buildkit.pipeline.shell import compile_time_runner, exec_in, run_time_runner

    manifest = open_site(site or site_in_use(), set_)
    reporter = open_reporter(stderr=True)
    if compile_:
        runner = compile_time_runner(manifest, os.environ, build, reporter)
        exec_in(runner, program_words(), "compile", os.environ)
    with run_time_runner(manifest, os.environ, build, reporter) as runner:
        exec_in(runner, program_words(), "run", os.environ)
