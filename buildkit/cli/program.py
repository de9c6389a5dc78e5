"""The `buildkit` command."""

import atexit
import gc
import inspect
import os
import re
import sys

from invoke.collection import Collection
from invoke.config import Config
from invoke.exceptions import Exit, ParseError
from invoke.parser.argument import Argument
from invoke.program import Program

from buildkit import __version__
from buildkit.cli.completion import candidates, completion_script
from buildkit.cli.render.failures import failure_document
from buildkit.cli.render.output import own_command, print_json, tolerate_encoding_errors
from buildkit.cli.tasks import TASKS
from buildkit.errors import InputError, did_you_mean
from buildkit.redaction import learn_secrets

_CORE_FLAGS = ("complete", "help", "list", "print-completion-script", "version")


class _Program(Program):
    """invoke's parser, with only the core flags that mean something here and our exit codes."""

    def create_config(self) -> None:
        self.config = Config(lazy=True)  # A user's invoke.yaml is for other projects.

    def core_args(self) -> list[Argument]:
        return [flag for flag in super().core_args() if flag.names[0] in _CORE_FLAGS]

    def parse_core_args(self) -> None:
        super().parse_core_args()
        for flag in super().core_args():  # invoke reads them all, shown or not.
            self.core[0].args.setdefault(flag.names[0], flag)
        self.core[0].args["write-pyc"].value = True

    def parse_core(self, argv: list[str] | None) -> None:
        self.normalize_argv(argv)
        flag, _, shell = "=".join(self.argv[1:3]).partition("=")
        if flag == "--print-completion-script":
            try:
                print(completion_script(shell), end="")
            except InputError as error:
                raise self._usage_error(error.message) from None
            raise Exit
        own = self._own_words
        if {"--help", "-h"} & set(own[2:]) and not own[1].startswith("-"):
            self.argv = [own[0], "--help", own[1]]  # Or it would be taken for a task's file.
        super().parse_core(self.argv)

    def print_task_help(self, name: str) -> None:
        context = self.parser.contexts[name]
        operands = [str(argument.name).upper() for argument in context.positional_args]
        print(" ".join(["Usage:", self.binary, name, *operands, "[flags]"]), end="\n\n")
        text = inspect.getdoc(self.collection[name]) or ""
        print(text.replace(f"buildkit {name}", f"{self.binary} {name}"), end="\n\n")
        lists = {name for name, flag in context.flags.items() if flag.kind is list}
        rows = context.help_tuples()  # invoke shows a repeatable flag as if it took no value.
        if rows:  # invoke cannot lay out an empty table.
            self.print_columns([(f"{n}=STRING" if n in lists else n, text) for n, text in rows])

    def parse_tasks(self) -> None:
        if self.argv[1:3] == ["--complete", "--"]:
            tasks = {str(context.name): context for context in self.collection.to_contexts()}
            sys.stdout.writelines(f"{word}\n" for word in candidates(self.argv[3:], tasks))
            raise Exit
        try:
            super().parse_tasks()
        except ParseError as error:
            raise self._usage_error(self._reword(str(error))) from None
        if (topic := self.args.help.value) and topic not in (True, *self.parser.contexts):
            raise self._usage_error(self._reword(f"No idea what '{topic}' is!"))
        flags = self.tasks[-1].flags if self.tasks else {}
        own = self._own_words
        if own[-1] in flags and flags[own[-1]].takes_value:
            raise self._usage_error(f"{own[-1]} needs a value.")
        if own != self.argv and self.tasks and self.tasks[0].name not in ("launch", "shell"):
            raise self._usage_error("Only `launch` and `shell` take a program after `--`.")
        if len(self.tasks) > 1:
            raise self._usage_error(f"`{self.tasks[1].name}` is a second task; run one at a time.")

    def update_config(self, merge: bool = True) -> None:
        """There is nothing to configure."""

    @property
    def _own_words(self) -> list[str]:
        """The command line, without the program after `--`."""
        return self.argv[: self.argv.index("--")] if "--" in self.argv else self.argv

    def _reword(self, message: str) -> str:
        if lacking := re.match(r"Flag <Argument: (\w+?)_?\b.* needed value", message):
            return f"--{lacking[1].replace('_', '-')} needs a value."
        if lacking := re.match(
            r"'(\w+)' did not receive required positional arguments: (.*)", message
        ):
            return f"`{lacking[1]}` needs {lacking[2].replace(chr(39), '').upper()}."
        if not (unknown := re.fullmatch(r"No idea what '(.*)' is!", message)):
            return message
        task = next((word for word in self.argv[1:] if word in self.parser.contexts), None)
        if task == "diagnose" and not unknown[1].startswith("-"):
            return f"Give the file as --log {unknown[1]}."
        choices = self.parser.contexts[task].flags if task else self.collection.task_names
        kind = f"a flag of {task}" if task else "a task"
        return f"`{unknown[1]}` is not {kind}. {did_you_mean(unknown[1], choices)}".strip()

    def _usage_error(self, message: str) -> Exit:
        advice = (
            f"`{own_command('--help')}` lists the tasks. Add --help after a task to list its flags."
        )
        document = failure_document(message, advice, InputError.exit_code)
        print(f"error: {document['error']}\nfix: {advice}", file=sys.stderr)
        if "--json" in self._own_words:
            print_json(document)
        return Exit(code=InputError.exit_code)


def main(namespace: Collection | None = None) -> None:
    # At Python's default rate, collecting garbage takes a fifth of a short task's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    namespace = namespace or Collection(*TASKS)
    tolerate_encoding_errors()
    # In a key such as launch.env.MY_KEY, the last part shows whether the value is a secret.
    names = (re.sub(r"^(--set=)?[\w.]*\.(?=\w+=)", "", word) for word in sys.argv[1:])
    learn_secrets({}, names)
    _Program(__version__, namespace, "buildkit", os.environ.get("BUILDKIT_COMMAND")).run()
