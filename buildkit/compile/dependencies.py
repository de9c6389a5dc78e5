"""What a compile depends on: the files that it read, and the places where it looked for them."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from buildkit.process import Runner
from buildkit.store.outside_files import UNKNOWN, Digests, OutsideFiles, Search
from buildkit.toolchain.host_probe import Toolchain

_OPTION = re.compile(r"(-I|-isystem|-iquote|-idirafter|-L|-l)=?(.*)")
_QUOTED_INCLUDE = re.compile(rb'(?:#[ \t]*|__has_)include(?:_next)?[ \t(]*"([^"\n]+)"')
_HAS_INCLUDE = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')
#: The GPU driver's libraries differ from node to node, and are only loaded at run time.
_DRIVER = re.compile(r".*\blib(cuda|nvidia-ml)\.so[.\d]*")


@dataclass(frozen=True)
class Dependencies:
    #: The sources and headers that the compiler read.
    sources: set[str]
    #: Libraries, linker scripts and other files that a command names by their path.
    named: set[str]
    include_folders: set[str]
    library_folders: set[str]
    #: What follows -l.
    libraries: set[str]

    @classmethod
    def of(
        cls,
        sources: set[str],
        commands: Iterable[Sequence[str]],
        toolchain: Toolchain,
        runner: Runner,
    ) -> Dependencies:
        """`runner` has the variables and the working folder of the commands."""
        base = (runner.cwd or Path()).resolve()
        includes, library_folders = _default_folders(toolchain, runner)
        libraries, parts = set(), set()
        pairs = {pair for words in commands for pair in itertools.pairwise([*words, ""])}
        for word, following in pairs:
            if not (option := _OPTION.fullmatch(word)):
                parts.update(re.split("[,=]", word))
            elif option[1] == "-l":
                libraries.add(option[2] or following)
            else:
                folder = os.path.normpath(base / (option[2] or following))
                (library_folders if option[1] == "-L" else includes).add(folder)
        named = set(filter(os.path.isfile, filter(os.path.isabs, parts)))
        return cls(sources, named, includes, library_folders, libraries)

    def affected_by(self, paths: Collection[str]) -> set[str]:
        """Returns the files whose dependents must be recompiled if `paths` appear or disappear."""
        names = {name for path in paths for name in self._include_names(path)}
        affected = {f"{folder}/{name}" for folder in self.include_folders for name in names}
        basenames = {os.fsencode(path.rpartition("/")[2]) for path in paths}
        for file in self.sources if paths else ():
            text = _content(file)
            # A name in quotes is looked for beside the file that includes it first.
            quoted = (n for n in _QUOTED_INCLUDE.findall(text) if n.split(b"/")[-1] in basenames)
            is_beside = any(_beside(file, name) in paths for name in quoted)
            if is_beside or not names.isdisjoint(_probed_names(text)):
                affected.add(file)
        return affected | set(paths)

    def outside(
        self, own: Iterable[Path], digests: Digests, started_ns: int, known: OutsideFiles
    ) -> OutsideFiles:
        """Returns the dependencies outside the `own` folders, which the compile key covers.

        If a file changed after `started_ns`, the compile may have read either version. `known`
        describes the files as they were at `started_ns`.
        """
        roots = tuple({f"{root}/" for path in own for root in (path, path.resolve())})

        def outside(paths: Iterable[str]) -> list[str]:
            return sorted(p for p in paths if not f"{p}/".startswith(roots))

        names = {name for file in self.sources for name in self._include_names(file)}
        beside: set[str] = set()
        for file in self.sources:
            text = _content(file)
            names.update(_probed_names(text))
            if not file.startswith(roots):
                beside.update(_beside(file, name) for name in _QUOTED_INCLUDE.findall(text))
        files = [f"lib{name}.{kind}" for name in self.libraries for kind in ("so", "a")]
        files += [name[1:] for name in self.libraries if name.startswith(":")]
        files = sorted(name for name in files if not _DRIVER.fullmatch(name))
        linked = Search(folders=outside(self.library_folders), names=files)
        searches = [
            Search(folders=outside(self.include_folders), names=sorted(names)),
            Search(folders=["/"], names=[path[1:] for path in outside(beside - self.sources)]),
            linked,
        ]
        paths = outside({*self.sources, *self.named, *linked.matches()})
        read = digests.of([path for path in paths if not _DRIVER.fullmatch(path)])
        unread = OutsideFiles(read=read, searches=searches).found_now()
        suspects = [path for path in read if read[path] != known.read.get(path)]
        suspects += unread - set(known.unread) - known.read.keys()
        read |= {path: UNKNOWN for path in suspects if _changed_at(path) > started_ns}
        return OutsideFiles(read=read, searches=searches, unread=sorted(unread - read.keys()))

    def _include_names(self, path: str) -> Iterator[str]:
        """The names under which `#include` finds the file."""
        slashes = (match.start() for match in re.finditer("/", path))
        return (path[at + 1 :] for at in slashes if path[:at] in self.include_folders)


def _default_folders(toolchain: Toolchain, runner: Runner) -> tuple[set[str], set[str]]:
    """Returns the default header and library folders, including CPATH and LIBRARY_PATH."""
    runner = runner.unlogged().with_env({"LC_ALL": "C"})
    listing = runner.capture(
        [toolchain.cxx.path, "-E", "-v", "-xc++", os.devnull], check=False
    ).output
    includes = re.findall(r"^ (/.*)", listing.partition("search starts here")[2], re.MULTILINE)
    listing = runner.capture([toolchain.cxx.path, "-print-search-dirs"], check=False).stdout
    libraries = ":".join(re.findall(r"^libraries: =?(.*)", listing, re.MULTILINE)).split(":")
    # The compiler does not list a folder that is missing, and one may be made later.
    for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"):
        includes += runner.env.get(name, "").split(":")
    libraries += runner.env.get("LIBRARY_PATH", "").split(":")
    return _absolute(includes), _absolute(libraries)


def _absolute(folders: Iterable[str]) -> set[str]:
    return {os.path.normpath(folder) for folder in folders if folder.startswith("/")}


def _probed_names(text: bytes) -> Iterator[str]:
    return map(os.fsdecode, _HAS_INCLUDE.findall(text) if b"__has_include" in text else ())


def _beside(file: str, name: bytes) -> str:
    return os.path.normpath(PurePosixPath(file).parent / os.fsdecode(name))


def _content(path: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(path).read_bytes()
    return b""


def _changed_at(path: str) -> int:
    with contextlib.suppress(OSError):
        return max(Path(path).stat().st_ctime_ns, Path(path).lstat().st_ctime_ns)
    return 0
