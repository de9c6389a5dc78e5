"""Explains why two lock files have different keys. The most important inputs come first."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from buildkit.files import digest_of
from buildkit.lock.keys import extra_key, toolchain_inputs
from buildkit.lock.lockfile import LockFile, PackageSet
from buildkit.migrations import comparable_locks
from buildkit.payload.secret_patterns import REMOVED


@dataclass(frozen=True)
class Change:
    #: Such as `commit`, `MPI`, `patch site/0001-fix.patch` or `variable CXXFLAGS`.
    input: str
    #: None where that side has no such input.
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before is None:
            return f"{self.input}: added ({self.after})"
        if self.after is None:
            return f"{self.input}: removed (was {self.before})"
        return f"{self.input}: {self.before} -> {self.after}"


@dataclass(frozen=True)
class _Value:
    shown: str
    #: The rest of what the key covers, beyond the text that is shown.
    content: object = None


_Inputs = Iterator[tuple[str, _Value]]


def changed_inputs(old: LockFile, new: LockFile) -> list[Change]:
    """Never empty if the build keys differ. It has variables' values, so redact it to share it."""
    changes: list[Change] = []
    keys_differ, versions = old.build_key != new.build_key, (old.key_version, new.key_version)
    old, new = map(LockFile.model_validate, comparable_locks(old.model_dump(), new.model_dump()))
    for group in (_kind, _toolchain, _source, _variables, _packages, _extras):
        changes += _compare(dict(group(old)), dict(group(new)))
    if not changes and old.build_key != new.build_key:  # The same inputs, in another order.
        before, after = (", ".join(patch.name for patch in lock.patches) for lock in (old, new))
        changes.append(Change("patch order", before, after))
    if not changes and keys_differ:
        changes.append(Change("buildkit's key", *(f"version {number}" for number in versions)))
    return changes


def _compare(old: Mapping[str, _Value], new: Mapping[str, _Value]) -> Iterator[Change]:
    for name in {**new, **old}:
        before, after = old.get(name), new.get(name)
        if before == after:
            continue
        if before and after and before.shown == after.shown:
            yield Change(name, before.shown, "the same with other content")
        else:
            yield Change(name, before.shown if before else None, after.shown if after else None)


def _kind(lock: LockFile) -> _Inputs:
    yield "strategy", _Value(lock.site.build.strategy)
    yield "build.backend", _Value(lock.backend or "source, without the guard")
    yield "install", _Value(lock.site.build.install)
    yield "GPU vendor", _Value(lock.site.gpu.vendor)


def _toolchain(lock: LockFile) -> _Inputs:
    def part(shown: str, name: str) -> _Value:
        return _Value(shown, [inputs[name], toolchain.contents.get(name)])

    toolchain = lock.toolchain
    inputs = toolchain_inputs(toolchain)
    mpi, toolkit, python = toolchain.mpi, toolchain.toolkit, toolchain.python
    yield "MPI", part(f"{mpi.flavor} {mpi.version} in {mpi.home}", "mpi")
    if toolkit:
        shown = f"{toolkit.vendor} {toolkit.version} in {toolkit.home}"
        yield "GPU toolkit", part(shown, "toolkit")
    for title, name, found in (("C++", "cxx", toolchain.cxx), ("C", "c", toolchain.c)):
        yield f"{title} compiler", part(f"{found.version} at {found.path}", name)
    yield "Python", part(f"{python.version} at {python.base}", "python")
    for name, library in toolchain.libraries.items():
        yield name, _Value(library.lib_dir, library)
    yield "platform", _Value(toolchain.platform)
    if torch := lock.foreign_torch:
        yield "installed torch", _Value(torch.version, torch)


def _source(lock: LockFile) -> _Inputs:
    pin = lock.source
    if pin.commit:
        yield "commit", _Value(pin.commit[:12], pin.commit)
    if pin.snapshot:
        name = "local edits" if pin.dirty else "source files"
        yield name, _Value(f"content {pin.snapshot[:12]}", pin.snapshot)
    for download in pin.downloads:
        yield f"download {download.path}", _Value(download.sha256[:12], download.sha256)
    for submodule in [*pin.submodules, *pin.clones]:
        yield f"submodule {submodule.path}", _Value(submodule.commit[:12], submodule.commit)
    for patch in lock.patches:
        yield f"patch {patch.name}", _Value(f"content {digest_of(patch.text)[:12]}", patch.text)
    if lock.payload:
        yield "buildkit's backend sources", _Value(f"content {lock.payload[:12]}", lock.payload)


def _variables(lock: LockFile) -> _Inputs:
    for name, value in sorted(lock.variables.items()):
        yield f"variable {name}", _Value(value or '""', value)
    if lock.secrets:
        yield "secrets in the variables", _Value(REMOVED, lock.secrets)


def _packages(lock: LockFile) -> _Inputs:
    def listed(kind: str, pinned: PackageSet) -> _Inputs:
        for package in pinned.packages:
            yield f"{kind} {package.name}", _Value(package.version, package.sha256)

    yield from listed("package", lock.run_packages)
    if lock.build_packages != lock.run_packages:
        yield from listed("build package", lock.build_packages)


def _extras(lock: LockFile) -> _Inputs:
    for extra in lock.extras:
        yield f"extra {extra.name}", _Value(str(extra.source or "prebuilt"), extra_key(extra))
