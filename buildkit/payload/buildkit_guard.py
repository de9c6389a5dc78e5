"""Keeps pip and uv from breaking a build, or a user's environment on top of one.

A .pth file runs this in every Python there, so it imports nothing until it has an error to show.
"""

import os
import sys

_PIP_CHANGES = ("pip._internal.commands.install", "pip._internal.commands.uninstall")
#: With one of these, pip leaves the environment as it is.
_ELSEWHERE = {"-t", "--target", "--prefix", "--root", "--dry-run", "-h", "--help", "help"}
_PACKAGES = f"{sys.prefix}/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
_MARK = f"{sys.prefix}/buildkit-overlay.json"


def _exists(path: str) -> bool:
    return os.access(path, os.F_OK)


def _read(path: str) -> str:
    from pathlib import Path

    return Path(path).read_text("utf-8", "replace") if _exists(path) else ""


def _refuse_to_change_the_build() -> None:
    print(
        f"buildkit: build {sys.prefix.rpartition('/')[2]} is shared and read-only, so packages "
        "cannot be added or removed.\nfix: Create your own environment on top of it, and "
        'install there: eval "$(buildkit env --venv ~/my-env)"',
        file=sys.stderr,
        flush=True,
    )
    os._exit(1)  # Python would report a SystemExit in a .pth file as a crash.


def _is_asked_by_uv_to_install() -> bool:
    """uv installs by itself, but first runs this Python to learn about it."""
    if "get_interpreter_info" not in " ".join(getattr(sys, "orig_argv", ())[1:5]):
        return False
    words = set(_read(f"/proc/{os.getppid()}/cmdline").split("\0"))
    is_change = "pip" in words and not words.isdisjoint(("install", "uninstall", "sync"))
    return is_change and not words & _ELSEWHERE


def _constraints() -> "dict[str, tuple[str, str]]":
    """The version and the advice, by name. A line is `NAME===VERSION  # ADVICE`."""
    import re

    lines = re.findall(r"(?m)^([\w-]+)===(\S+) +# (.*)", _read(f"{sys.prefix}/constraints.txt"))
    return {name: (version, advice) for name, version, advice in lines}


def _explain_pips_conflicts() -> None:
    """pip names the constraint that refused a package, but not why it is there."""
    import atexit
    import logging
    import re

    make_record, names = logging.getLogRecordFactory(), set()

    def watch(*arguments: object, **keywords: object) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if record.name.endswith("resolvelib.factory"):
            names.update(
                re.findall(r"(?:\(constraint\)|Cannot install) (\w+)", record.getMessage())
            )
        return record

    def explain() -> None:
        for name, (_, advice) in _constraints().items():
            if name in names:
                print(f"buildkit: {advice}", file=sys.stderr)

    logging.setLogRecordFactory(watch)
    atexit.register(explain)


def _refuse_own_copy(name: str) -> None:
    """Catches what was installed in spite of the constraints."""
    import json
    import shlex
    from importlib.metadata import distributions

    uninstall = shlex.join([f"{sys.prefix}/bin/python", "-m", "pip", "uninstall", "-y", name])
    if name == "torch":
        build = json.loads(_read(_MARK))["prefix"].rpartition("/")[2]
        raise ImportError(
            f"buildkit: {sys.prefix} has its own torch, which hides the one of build {build}. "
            f"To use the build's torch again, run: {uninstall}"
        )
    wanted, advice = _constraints().get(name, ("", ""))
    for own in distributions(name=name, path=[_PACKAGES]) if wanted else ():
        # One that the user compiled here has a plain `linux` tag.
        if own.version != wanted and "manylinux" in (own.read_text("WHEEL") or ""):
            raise ImportError(
                f"buildkit: {sys.prefix} has a {name} that was compiled for another torch. "
                f"Remove it: {uninstall}\n{advice}"
            )


class Guard:
    """An import finder that finds nothing, and only watches."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("torch", "torchvision"):
            if _exists(f"{_PACKAGES}/{name}/__init__.py") and _exists(_MARK):
                _refuse_own_copy(name)
        elif name in _PIP_CHANGES and _exists(_MARK):
            _explain_pips_conflicts()
        elif name in _PIP_CHANGES and _exists(f"{sys.prefix}/record.json"):
            flags = {word.partition("=")[0] for word in sys.argv}
            if not flags & _ELSEWHERE and not os.environ.get("PIP_TARGET"):
                _refuse_to_change_the_build()


sys.meta_path.insert(0, Guard())
if _is_asked_by_uv_to_install() and _exists(f"{sys.prefix}/record.json"):
    _refuse_to_change_the_build()
