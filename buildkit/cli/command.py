"""Declares a task, and turns its errors and signals into exit codes."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.tasks import Task

from buildkit.cli.render.failures import failure_document, show_failure
from buildkit.cli.render.output import console, print_json
from buildkit.errors import BuildkitError, InputError, Interrupted
from buildkit.process import signals_as_exceptions

_COMMON_HELP = {
    "site": "The site's name, or the path of its manifest. Default: $BUILDKIT_SITE, else the site "
    "whose `hosts` matches this host.",
    "set_": "Override a manifest key, as KEY=VALUE. Repeatable.",
    "json_": "Print one JSON document on stdout.",
    "ref": "Build this branch, tag or commit.",
    "source": "Build this local checkout or git URL.",
    "strategy": "full compiles all of PyTorch; backend only the MPI backend, for a prebuilt torch.",
    "account": "The account that the scheduler charges.",
    "skip": "Skip this `doctor` check. Repeatable.",
    "nodes": "How many hosts to use. Default: all.",
    "promote": "Make the build current even though --ref, --source, --set or --strategy was used.",
}
Body = Callable[..., None]


class _Task(Task[Body]):
    def argspec(self, body: Body) -> inspect.Signature:
        # invoke would drop the first parameter as its Context, which our tasks do not take.
        return inspect.signature(body)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        # invoke removes each help text as it uses it, so a second call would find none.
        texts = dict(self.help)
        arguments = super().get_arguments(ignore_unknown_help)
        self.help = texts
        return arguments

    def arg_opts(self, name: str, default: str, taken_names: set[str]) -> dict[str, Any]:
        # invoke takes a flag's type from its default, and repeats only a list.
        options = super().arg_opts(name, default, taken_names)
        return options | {"kind": list, "default": []} if name in self.iterable else options


def command(**flags: str) -> Callable[[Body], Task[Body]]:
    """`flags` gives each parameter's help. One whose default is a tuple is repeatable."""

    def declare(body: Body) -> Task[Body]:
        parameters = inspect.signature(body).parameters

        @functools.wraps(body)
        def guarded(context: Context, **arguments: Any) -> None:
            try:
                if context.config.run.dry:
                    raise InputError("--dry is invoke's own flag.", fix="Use `plan` instead.")
                with signals_as_exceptions():
                    body(**arguments)
            except BrokenPipeError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                raise Exit(code=141) from None
            except (BuildkitError, OSError) as cause:
                error = cause if isinstance(cause, BuildkitError) else BuildkitError(str(cause))
                show_failure(error)
                if arguments.get("json_"):
                    print_json(failure_document(error.message, error.fix, error.exit_code))
                raise Exit(code=error.exit_code) from None
            except Interrupted as stop:
                console(stderr=True).print(f"{stop}. {stop.advice}")
                if arguments.get("json_"):
                    print_json(failure_document(str(stop), stop.advice, stop.exit_code))
                raise Exit(code=stop.exit_code) from None

        return _Task(
            guarded,
            name=body.__name__.rstrip("_"),
            auto_shortflags=False,
            iterable=[name for name, p in parameters.items() if p.default == ()],
            help={
                name: text for name, text in (_COMMON_HELP | flags).items() if name in parameters
            },
        )

    return declare
