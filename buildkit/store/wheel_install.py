"""Unpacking pinned wheels into a virtual environment. pip would take a second only to start."""

from __future__ import annotations

import contextlib
import filecmp
import re
import struct
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BuildkitError
from buildkit.files import list_files
from buildkit.process import Runner
from buildkit.store.checksums import CHECKSUMS, Checksums

#: Modules that no job imports: more than a quarter of the code.
_NEVER_IMPORTED = re.compile(r"/site-packages/(pip|setuptools|.*/tests)/")
_MODULES_A_PROCESS = 300
#: Follows a .pyc's magic number and flags: its source's time and size.
_SOURCE_STAMP = struct.Struct("<II")


def site_packages(venv: Path) -> Path:
    (folder,) = venv.glob("lib/python*/site-packages")
    return folder


def unpack_wheel(wheel: Path, venv: Path, *, staging: Path | None = None) -> None:
    """With `staging`, the files for `venv` are written below that folder, like make's DESTDIR."""
    # Imported here, because most runs install nothing.
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.sources import WheelFile

    packages = site_packages(venv)
    folders = {
        "purelib": packages,
        "platlib": packages,
        "headers": venv / "include/site" / packages.parent.name / wheel.name.partition("-")[0],
        "scripts": venv / "bin",
        "data": venv,
    }
    destination = SchemeDictionaryDestination(
        {scheme: str(folder) for scheme, folder in folders.items()},
        interpreter=str(venv / "bin/python"),
        script_kind="posix",
        overwrite_existing=True,  # NVIDIA's wheels all bring nvidia/__init__.py.
        destdir=str(staging) if staging else None,
    )
    try:
        with WheelFile.open(wheel) as source, warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # It left out a stray __pycache__.
            install(source, destination, {"INSTALLER": b"buildkit\n"})
    except (
        InstallerError,
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        ValueError,
    ) as error:
        raise BuildkitError(
            f"{wheel.name} is not a valid wheel: {error}", fix="Use another build of that package."
        ) from error


def unmet_requirements(venv: Path, python_version: str) -> Iterator[str]:
    """What `pip check` would report."""
    from importlib.metadata import distributions

    installed = list(distributions(path=[str(site_packages(venv))]))
    versions = {canonicalize_name(package.name): package.version for package in installed}
    markers = {
        "python_version": python_version.rpartition(".")[0],
        "python_full_version": python_version,
        "implementation_version": python_version,
        "extra": "",
    }
    for package in installed:
        for line in package.requires or ():
            try:
                wanted = Requirement(line)
            except InvalidRequirement:
                continue
            if wanted.marker and not wanted.marker.evaluate(markers):
                continue
            found = versions.get(canonicalize_name(wanted.name))
            if not found or not wanted.specifier.contains(found, prereleases=True):
                state = f"{found} is installed" if found else "it is not installed"
                yield f"{package.name} needs {wanted.name}{wanted.specifier}, and {state}."


def write_bytecode(venv: Path, runner: Runner, jobs: int, earlier: Path | None) -> None:
    """Precompiles the venv, or each rank of a user who cannot write there would compile torch.

    `earlier` is a similar environment, whose bytecode is copied for the modules that are the same.
    """
    if earlier:
        _copy_bytecode(earlier / "lib", venv / "lib")
    names = list_files(venv / "lib")
    done = {module for name in names if (module := _module_of(name))}
    wanted = (name for name in names if name.endswith(".py") and not _NEVER_IMPORTED.search(name))
    modules = [venv / "lib" / name for name in wanted if name not in done]
    runner.note(f"Writing the bytecode of {len(modules):,} modules")

    def compile_from(start: int) -> None:
        # compileall's own workers would spend seconds only on passing over torch's headers.
        command = [str(venv / "bin/python"), "-I", "-S", "-m", "compileall", "-qq"]
        batch = modules[start : start + _MODULES_A_PROCESS]
        runner.unlogged().run([*command, *batch], check=False)  # Some are for newer Pythons.

    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(compile_from, range(0, len(modules), _MODULES_A_PROCESS)))


def _module_of(bytecode: str) -> str | None:
    folder, is_cached, file = bytecode.rpartition("/__pycache__/")
    return f"{folder}/{file.partition('.')[0]}.py" if is_cached and file.endswith(".pyc") else None


def _copy_bytecode(old: Path, new: Path) -> None:
    checksums = Checksums.load_if_intact(old.parent / CHECKSUMS) or Checksums(files={})
    for name in list_files(old):
        if not (module := _module_of(name)) or (new / name).exists():
            continue
        with contextlib.suppress(OSError):
            code = (old / name).read_bytes()
            if checksums.is_bad_bytecode(f"lib/{name}", code):
                continue
            is_fresh = code[8:16] == _source_stamp(old / module)
            if is_fresh and filecmp.cmp(old / module, new / module, shallow=False):
                (new / name).parent.mkdir(exist_ok=True)
                _write_atomically(new / name, code[:8] + _source_stamp(new / module) + code[16:])


def _write_atomically(path: Path, content: bytes) -> None:
    """Writes atomically, because Python checks only the first bytes of a .pyc."""
    part = path.with_suffix(".part")
    part.write_bytes(content)
    part.replace(path)


def _source_stamp(module: Path) -> bytes:
    status = module.stat()
    return _SOURCE_STAMP.pack(int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
