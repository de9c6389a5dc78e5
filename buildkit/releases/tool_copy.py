"""The `buildkit` command that a site's module gives its users.

With `permissions` it runs a copy in `releases`, since the publisher's own is often private.
"""

from __future__ import annotations

import shlex
import shutil
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from buildkit import shipped
from buildkit.errors import ProofError
from buildkit.files import digest_of, file_digest, list_files, remove, write_atomically
from buildkit.machine.tools import Python
from buildkit.process import Runner
from buildkit.releases.venv_constraints import requirements_of
from buildkit.store.inventory import Inventory, is_complete
from buildkit.store.permissions import make_shared_folder, share, share_tree
from buildkit.store.wheel_install import site_packages

_NAME = "torch-mpi-buildkit"
_MAIN = "import sys; del sys.argv[0]; from buildkit.cli.program import main; main()"


def command_script(python: Path) -> str:
    return f'#!/bin/sh\nexec {shlex.join([str(python), "-I", "-c", _MAIN])} "$0" "$@"\n'


def tool_files() -> dict[str, Path]:
    """This tool's own files, by the names that they have in its wheel."""
    roots = {
        "buildkit": shipped.PAYLOAD.parent,
        "buildkit/shipped/sites": shipped.SITES,
        "buildkit/shipped/patches": shipped.PATCHES,
    }
    return {
        f"{target}/{name}": root / name
        for target, root in roots.items()
        for name in list_files(root)
        if "__pycache__/" not in name
    }


def python_for_tool(python: Python) -> Path:
    """The build's Python, which users need anyway, if it can load the tool's compiled packages."""
    fits = python.abi == sysconfig.get_config_var("SOABI")
    return Path(python.base) if fits else Path(sys.executable).resolve()


def copy_tool(folder: Path, python: Python, runner: Runner) -> Path:
    """Returns the Python of a venv in `folder` that has this tool. Each version is copied once."""
    own, base, needed = tool_files(), python_for_tool(python), _requirements()
    digests = {name: file_digest(path) for name, path in own.items()}
    key = digest_of([str(base), digests, {name: one.version for name, one in needed.items()}])
    venv, mark = folder / key[:16], folder / f"{key[:16]}.json"
    if not is_complete(mark, venv):
        remove(venv)
        make_shared_folder(folder)
        runner.run([base, "-I", "-m", "venv", "--without-pip", venv])
        packages = site_packages(venv)
        theirs = (file for one in needed.values() for file in one.files or ())
        files = {str(file): Path(file.locate()) for file in theirs if ".." not in file.parts} | own
        for name, source in files.items():
            if source.is_file():  # Some installations drop their bytecode.
                (packages / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(source, packages / name)  # Bytecode is valid for its source's time.
        # With this, the copy can tell what it needs, and so publish too.
        about = metadata.distribution(_NAME).read_text("METADATA") or ""
        write_atomically(packages / f"{_NAME.replace('-', '_')}-0.dist-info/METADATA", about)
        isolated = [str(venv / "bin/python"), "-I"]
        runner.run([*isolated, "-m", "compileall", "-qq", packages / "buildkit"], check=False)
        runner.run([*isolated, "-c", _MAIN, "buildkit", "--version"])
        share_tree(venv)
        Inventory.take(venv).save(mark)
        share(mark)
    return venv / "bin/python"


def _requirements() -> dict[str, metadata.Distribution]:
    """The packages that this tool needs, directly or not."""
    found: dict[str, metadata.Distribution] = {}
    names = [_NAME]
    for name in names:
        try:
            found[name] = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            raise ProofError(
                f"buildkit cannot copy itself for the module's users, because the package {name} "
                "is not installed.",
                fix="Install buildkit with pip, or run it as ./invoke.",
            ) from None
        names += sorted({need.name for need in requirements_of(found[name])} - set(names))
    return {name: found[name] for name in names[1:]}
