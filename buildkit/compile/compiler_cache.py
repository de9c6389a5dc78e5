"""Configures ccache or sccache for a compile, and counts its hits and misses."""

from __future__ import annotations

import abc
import contextlib
import json
import re
import shlex
import stat
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from buildkit import shipped
from buildkit.errors import CommandError, CompileError
from buildkit.files import digest_of, write_atomically
from buildkit.gpu import VENDORS, gpu_vendor
from buildkit.lock.lockfile import LockFile
from buildkit.machine.environment import Environment, join_paths
from buildkit.payload.secret_patterns import REMOVED
from buildkit.process import Runner
from buildkit.store.node_local import private_folder
from buildkit.store.runs import CacheUse
from buildkit.toolchain.build_variables import is_true

#: These variables change a compiler's output, but the caches do not hash them.
_UNHASHED = re.compile(
    r"CCC_OVERRIDE_OPTIONS|(NVCC|HIPCC)_\w+|CRAY_(CPU|ACCEL)_TARGET|PE_ENV|SPACK_\w*(FLAGS|ARGS)"
)
#: sccache's remote stores read their providers' own variables.
_STORE_ACCESS = re.compile(r"(AWS|AZURE|GOOGLE|ACTIONS|ALIBABA_CLOUD|TENCENTCLOUD)_\w+")
_SIZE = "20G"

Counter = Callable[[], CacheUse | None]


def unhashed_inputs(lock: LockFile) -> str:
    """Returns a digest of what changes a compiler's output but is not hashed by the caches."""
    toolchain = lock.toolchain
    variables = {name: v for name, v in lock.variables.items() if _UNHASHED.fullmatch(name)}
    tools = [toolchain.contents.get(part) for part in ("c", "cxx", "toolkit")]
    secrets = [lock.secrets] * any(REMOVED in value for value in variables.values())
    return digest_of([variables, tools, toolchain.c.digest, toolchain.cxx.digest, *secrets])


@dataclass(frozen=True)
class CompilerCache(abc.ABC):
    program: str
    lock: LockFile
    #: The user's settings, from the environment and the manifest. They override our defaults.
    settings: Mapping[str, str]
    #: Holds the cached objects.
    store: Path
    #: Paths below it are hashed as relative ones, so that another workspace gets hits.
    base: Path
    #: The folder for small files that belong to one tree, such as the statistics log.
    home: Path

    @abc.abstractmethod
    def variables(self, runner: Runner) -> dict[str, str]: ...

    @abc.abstractmethod
    def in_use(self, runner: Runner) -> contextlib.AbstractContextManager[Counter]:
        """Wraps the compile. It yields a function that counts the hits and misses so far."""

    def launchers(self) -> dict[str, str]:
        """The program that goes in front of the compiler, by CMake's name for the language."""
        languages = ["C", "CXX", *(vendor.cmake_language for vendor in VENDORS.values())]
        return dict.fromkeys(languages, self.program)

    def _own_settings(self, prefix: str) -> dict[str, str]:
        given = {**self.lock.variables, **self.settings}
        return {name: value for name, value in given.items() if name.startswith(prefix)}


class _Ccache(CompilerCache):
    @property
    def _statistics(self) -> Path:
        return self.home / "ccache-statistics.log"

    def launchers(self) -> dict[str, str]:
        vendor = gpu_vendor(self.lock.site)
        if not vendor or not vendor.ccache_wrapper:
            return super().launchers()
        script = self.home.resolve() / f"{vendor.compiler}-ccache"
        python = self.lock.toolchain.python.base
        words = [python, "-I", "-S", str(shipped.PAYLOAD / vendor.ccache_wrapper), self.program]
        write_atomically(script, f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        script.chmod(script.stat().st_mode | stat.S_IXUSR)
        return super().launchers() | {vendor.cmake_language: str(script)}

    def variables(self, runner: Runner) -> dict[str, str]:
        own = self._own_settings("CCACHE_")
        defaults = {
            "CCACHE_BASEDIR": str(self.base),
            "CCACHE_NOHASHDIR": "1",
            "CCACHE_COMPILERCHECK": "content",
            # Direct mode checks only the headers that were read before, and so misses a new one.
            "CCACHE_NODIRECT": "1",
        }
        if "CCACHE_DIR" not in own:  # Do not change the size limit of the user's own cache.
            defaults |= {"CCACHE_DIR": str(self.store / "ccache"), "CCACHE_MAXSIZE": _SIZE}
            defaults |= self._configured_store(runner)
        unseen = self.home / "compiler-inputs.txt"
        write_atomically(unseen, unhashed_inputs(self.lock))
        extra = join_paths(unseen, own.get("CCACHE_EXTRAFILES"))
        return (
            defaults | own | {"CCACHE_EXTRAFILES": extra, "CCACHE_STATSLOG": str(self._statistics)}
        )

    def _configured_store(self, runner: Runner) -> dict[str, str]:
        """With CCACHE_DIR set, ccache no longer reads the ccache.conf in the user's home."""
        # ccache before 4.7 uses the second name.
        for key in ("remote_storage", "secondary_storage"):
            done = runner.unlogged().capture([self.program, "--get-config", key], check=False)
            if done.ok:
                store = done.stdout.strip()
                return {f"CCACHE_{key.upper()}": store} if store else {}
        return {}

    @contextlib.contextmanager
    def in_use(self, runner: Runner) -> Iterator[Counter]:
        def count() -> CacheUse | None:
            if not self._statistics.exists():  # Nothing ran, or this ccache is older than 4.4.
                return None
            events = self._statistics.read_text(errors="replace").splitlines()
            hits = sum(map(events.count, ("direct_cache_hit", "preprocessed_cache_hit")))
            misses = sum(map(events.count, ("cache_miss", "could_not_use_precompiled_header")))
            return CacheUse(hits=hits, misses=misses)

        self._statistics.unlink(missing_ok=True)
        yield count


class _Sccache(CompilerCache):
    @property
    def _socket(self) -> Path | None:
        """The socket of a private sccache server. The default port may belong to another user."""
        if {"SCCACHE_SERVER_PORT", "SCCACHE_SERVER_UDS"} & self.settings.keys():
            return None
        return private_folder(Path("/tmp")) / f"sccache-{digest_of(str(self.home))[:12]}"

    def variables(self, runner: Runner) -> dict[str, str]:
        own = self._own_settings("SCCACHE_")
        # Direct mode is off, because it misses a new header that shadows an old one.
        defaults = {"SCCACHE_BASEDIRS": str(self.base), "SCCACHE_DIRECT": "false"}
        if "SCCACHE_DIR" not in own:
            defaults |= {"SCCACHE_DIR": str(self.store / "sccache"), "SCCACHE_CACHE_SIZE": _SIZE}
        if self._socket:
            defaults |= {"SCCACHE_SERVER_UDS": str(self._socket), "SCCACHE_IDLE_TIMEOUT": "0"}
        buster = unhashed_inputs(self.lock) + own.get("SCCACHE_C_CUSTOM_CACHE_BUSTER", "")
        return defaults | own | {"SCCACHE_C_CUSTOM_CACHE_BUSTER": buster}

    @contextlib.contextmanager
    def in_use(self, runner: Runner) -> Iterator[Counter]:
        access = {name: v for name, v in self.settings.items() if _STORE_ACCESS.fullmatch(name)}
        server = runner.with_env(access).with_cwd(Path("/"))
        try:
            # "In use" is no error here: the user's own server is already running.
            started = server.capture([self.program, "--start-server"], check=False)
            if not started.ok and "in use" not in started.output:
                raise CommandError(
                    "sccache's server did not start.",
                    fix="Correct its SCCACHE_ settings, or add --set cache.compiler=none.",
                    output=started.output,
                )
            before = self._totals(server)

            def count() -> CacheUse | None:
                if not before or not (now := self._totals(server)):
                    return None
                return CacheUse(hits=now.hits - before.hits, misses=now.misses - before.misses)

            yield count
        finally:
            if self._socket and self._socket.exists():
                server.unlogged().capture([self.program, "--stop-server"], check=False)
                self._socket.unlink(missing_ok=True)

    def _totals(self, runner: Runner) -> CacheUse | None:
        question = [self.program, "--show-stats", "--stats-format=json"]
        try:
            stats = json.loads(runner.unlogged().capture(question, check=False).stdout)["stats"]
            hits, misses = (sum(stats[f"cache_{k}"]["counts"].values()) for k in ("hits", "misses"))
        except (ValueError, KeyError):
            return None
        return CacheUse(hits=hits, misses=misses)


def choose_compiler_cache(
    lock: LockFile, settings: Mapping[str, str], environment: Environment
) -> tuple[type[CompilerCache], str] | None:
    """Returns the cache's class and its program's path, or None if no cache is used."""
    kinds: dict[str, type[CompilerCache]] = {"ccache": _Ccache, "sccache": _Sccache}
    wanted = lock.site.cache.compiler
    is_off = not is_true(lock.variables.get("USE_CCACHE", "1"))
    if wanted == "none" or (wanted == "auto" and is_off):
        return None
    prefers_sccache = any(name.startswith("SCCACHE_") for name in settings)
    for name in sorted(kinds, reverse=prefers_sccache) if wanted == "auto" else [wanted]:
        if program := environment.which(name):
            return kinds[name], program
    if wanted != "auto":
        raise CompileError(
            f"cache.compiler is {wanted}, which was not found.",
            fix="Install it, add its module to `modules`, or set cache.compiler to auto.",
        )
    return None
