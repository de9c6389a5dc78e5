"""Unpacking pinned wheels into a virtual environment. pip would take a second only to start."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import shutil
import stat
import struct
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildkit.errors import BuildkitError
from buildkit.files import have_same_bytes, is_inside, list_files
from buildkit.process import Runner
from buildkit.store.checksums import CHECKSUMS, Checksums
from buildkit.store.hard_links import MemberLinker

Part = Literal["all", "shared", "rest"]
_OUTSIDE_PACKAGES = re.compile(r"[^/]+\.data/(scripts|data|headers)/")
#: Modules that no job imports: more than a quarter of the code.
_NEVER_IMPORTED = re.compile(r"/site-packages/(pip|setuptools|.*/tests|torch/testing/_internal)/")
_MODULES_A_PROCESS = 300
_LIBRARY_SCHEMES = ("purelib", "platlib")
#: Follows a .pyc's magic number and flags: its source's time and size.
_SOURCE_STAMP = struct.Struct("<II")


def site_packages(venv: Path) -> Path:
    (folder,) = venv.glob("lib/python*/site-packages")
    return folder


def unpack_wheel(
    wheel: Path,
    venv: Path,
    *,
    staging: Path | None = None,
    part: Part = "all",
    earlier: Path | None = None,
) -> None:
    """With `staging`, the files for `venv` are written below that folder, like make's DESTDIR.

    The `shared` part is the same for every venv. The `rest` is what lies outside site-packages.
    Files that the environment `earlier` already has are hard-linked from there.
    """
    # Imported here, because most runs install nothing.
    from installer import install
    from installer.destinations import SchemeDictionaryDestination
    from installer.exceptions import InstallerError
    from installer.records import Hash, RecordEntry
    from installer.sources import WheelContentElement, WheelFile
    from installer.utils import Scheme

    class Rest(WheelFile):
        def get_contents(self) -> Iterator[WheelContentElement]:
            if any(map(_OUTSIDE_PACKAGES.match, archive.namelist())):
                yield from (c for c in super().get_contents() if _OUTSIDE_PACKAGES.match(c[0][0]))

    class Destination(SchemeDictionaryDestination):
        def write_to_fs(
            self, scheme: Scheme, path: str, stream: BinaryIO, is_executable: bool
        ) -> RecordEntry:
            if linker and scheme in _LIBRARY_SCHEMES and isinstance(stream, zipfile.ZipExtFile):
                size = archive.getinfo(stream.name).file_size
                if digest := linker.link(path, stream, size, is_executable):
                    text = base64.urlsafe_b64encode(digest).decode().rstrip("=")
                    return RecordEntry(path, Hash("sha256", text), size)
            # Another wheel may have brought this file, as a hard link to the earlier build's.
            target = Path(self.scheme_dict[scheme], path)
            if linker and target.is_file() and is_inside(target, packages):
                target.unlink()
            return super().write_to_fs(scheme, path, stream, is_executable)

    packages = site_packages(venv)
    linker = earlier and MemberLinker(packages, earlier / packages.relative_to(venv))
    try:
        with (
            zipfile.ZipFile(wheel) as archive,
            tempfile.TemporaryDirectory() as nowhere,
            warnings.catch_warnings(),
        ):
            source = Rest(archive) if part == "rest" else WheelFile(archive)
            if part == "all" and not staging:
                _unshare(venv, archive.namelist())
            headers = venv / "include/site" / packages.parent.name / wheel.name.partition("-")[0]
            folders = {"headers": headers, "scripts": venv / "bin", "data": venv}
            destination = Destination(
                {scheme: str(folder) for scheme, folder in folders.items()}
                | dict.fromkeys(_LIBRARY_SCHEMES, nowhere if part == "rest" else str(packages)),
                interpreter="python" if part == "shared" else str(venv / "bin/python"),
                script_kind="posix",
                overwrite_existing=True,  # NVIDIA's wheels all bring nvidia/__init__.py.
                destdir=str(staging) if staging else None,
            )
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


def _unshare(venv: Path, files: Iterable[str]) -> None:
    """Makes sure that writing or removing these files of a wheel changes no other build."""
    packages = site_packages(venv)
    names = [re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name) for name in files]
    tops = {name.partition("/")[0] for name in names} & {p.name for p in packages.iterdir()}
    for link in (packages / top for top in tops):
        if link.is_symlink() and link.is_dir():
            shared = link.resolve()
            link.unlink()
            no_bytecode = shutil.ignore_patterns("__pycache__")
            shutil.copytree(shared, link, ignore=no_bytecode, copy_function=_writable_copy)
    for path in (packages / name for name in names if name.partition("/")[0] in tops):
        if path.is_file() and path.stat().st_nlink > 1:
            _writable_copy(str(path), f"{path}.part")
            Path(f"{path}.part").replace(path)


def _writable_copy(source: str, target: str) -> None:
    Path(shutil.copyfile(source, target)).chmod(Path(source).stat().st_mode | stat.S_IWUSR)


def unshare_package(venv: Path, name: str) -> None:
    """Call it before pip removes the package, which it would do through the links."""
    from importlib.metadata import distributions

    for package in distributions(name=name, path=[str(site_packages(venv))]):
        _unshare(venv, map(str, package.files or ()))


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


def write_bytecode(
    venv: Path,
    runner: Runner,
    jobs: int,
    earlier: Path | None,
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Precompiles the venv, or each rank of a user who cannot write there would compile torch.

    `earlier` is a similar environment, whose bytecode is copied for the modules that are the same.
    `meanwhile` runs beside the compile. Modules that it adds are not compiled.
    """
    if earlier:
        _copy_bytecode(earlier / "lib", venv / "lib", set(list_files(venv / "lib")))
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
        batches = pool.map(compile_from, range(0, len(modules), _MODULES_A_PROCESS))
        meanwhile()
        list(batches)


def _module_of(bytecode: str) -> str | None:
    folder, is_cached, file = bytecode.rpartition("/__pycache__/")
    return f"{folder}/{file.partition('.')[0]}.py" if is_cached and file.endswith(".pyc") else None


def _copy_bytecode(old: Path, new: Path, own: set[str]) -> None:
    """`own` lists the files of `new`, less those behind links."""
    checksums = Checksums.load_if_intact(old.parent / CHECKSUMS) or Checksums(files={})
    for name in list_files(old):
        if not (module := _module_of(name)) or module not in own or name in own:
            continue
        with contextlib.suppress(OSError):
            code = (old / name).read_bytes()
            if checksums.is_bad_bytecode(f"lib/{name}", code):
                continue
            theirs, ours = (old / module).stat(), (new / module).stat()
            if code[8:16] != _source_stamp(theirs):
                continue
            target = new / name
            target.parent.mkdir(exist_ok=True)
            if os.path.samestat(theirs, ours):
                os.link(old / name, target)
            elif have_same_bytes(old / module, new / module):
                _write_atomically(target, code[:8] + _source_stamp(ours) + code[16:])


def _write_atomically(path: Path, content: bytes) -> None:
    """Writes atomically, because Python checks only the first bytes of a .pyc."""
    part = path.with_suffix(".part")
    part.write_bytes(content)
    part.replace(path)


def _source_stamp(status: os.stat_result) -> bytes:
    return _SOURCE_STAMP.pack(int(status.st_mtime) & 0xFFFFFFFF, status.st_size & 0xFFFFFFFF)
