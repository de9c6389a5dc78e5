"""The cache keys: digests that say when a source tree, a wheel or a build can be reused.

Every input is listed here by hand, and the names in quotes are part of what is hashed. So a field
can be renamed or added elsewhere without changing a key. To change what a key covers, raise
KEY_VERSION in lockfile.py, and keep the earlier form for lock files of an earlier version.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from buildkit.files import digest_of
from buildkit.gpu import gpu_vendor
from buildkit.machine.tools import Compiler, Python
from buildkit.mpi.detection import FoundMpi, MpiWrapper
from buildkit.toolchain.host_probe import Toolchain

if TYPE_CHECKING:
    from buildkit.lock.lockfile import ExtraPin, LockFile, PackageSet, SourcePin


def tree_key(lock: LockFile) -> str:
    """Covers the patched and hipified source."""
    patches = [patch.text for patch in lock.patches]
    vendor = gpu_vendor(lock.site)
    inputs = [source_inputs(lock.source), patches, bool(vendor and vendor.needs_hipify)]
    return digest_of([*inputs, lock.key_version] if lock.key_version > 1 else inputs)


def toolchain_key(lock: LockFile) -> str:
    """Covers everything that affects a compile, apart from the source."""
    pinned = lock.build_packages.packages
    packages = [(p.name, p.sha256 if lock.key_version > 1 else p.version) for p in pinned]
    foreign = lock.foreign_torch.digest if lock.foreign_torch else None
    payload = None if lock.has_second_wheel else lock.payload
    inputs = [toolchain_inputs(lock.toolchain), lock.variables, packages, foreign, payload]
    inputs += [lock.backend] if lock.backend and not lock.has_second_wheel else []
    return digest_of([*inputs, lock.secrets] if lock.secrets else inputs)


def compile_key(lock: LockFile) -> str:
    """Covers the wheel. Job counts, proxies, and launch or scheduler settings are left out."""
    return digest_of([lock.site.build.strategy, tree_key(lock), toolchain_key(lock)])


def backend_key(lock: LockFile) -> str:
    """Covers a full build's second wheel, whose inputs stay out of PyTorch's own key."""
    return digest_of([compile_key(lock), lock.backend, lock.payload])


def build_key(lock: LockFile) -> str:
    """Covers the installed build."""
    packages, install = checksums(lock.run_packages), lock.site.build.install
    torch_paths = lock.foreign_torch.paths if lock.foreign_torch else None
    extras = sorted(map(extra_key, lock.extras))
    # A develop build gets its backend again in place, because a new build would be a new tree.
    backend = [backend_key(lock)] if lock.has_second_wheel and install != "develop" else []
    return digest_of([compile_key(lock), packages, install, torch_paths, *extras, *backend])


def extra_key(extra: ExtraPin) -> str:
    """Covers what an extra adds to a build."""
    packages = checksums(extra.run_packages)
    return digest_of([extra.name, _extra_inputs(extra), extra.after, packages, extra.check])


def extra_wheel_key(lock: LockFile, extra: ExtraPin, compiled_against: list[str]) -> str:
    """Covers an extra's wheel. `compiled_against` has the checksums of the wheels that it needs."""
    torch = [lock.compile_key, lock.run_packages.version_of("numpy")] if extra.needs_torch else []
    others = [extra_key(other) for other in lock.extras if other.name in extra.after]
    toolchain, packages = toolchain_inputs(lock.toolchain), checksums(extra.build_packages)
    inputs = [toolchain, lock.variables, lock.secrets, packages, torch, others, compiled_against]
    return digest_of([extra.name, _extra_inputs(extra), *inputs])


def checksums(pins: PackageSet) -> list[str]:
    return [package.sha256 for package in pins.packages]


def source_inputs(pin: SourcePin) -> object:
    own = pin.snapshot or [pin.commit, [(s.path, s.commit) for s in pin.submodules]]
    added = [(clone.path, clone.commit) for clone in pin.clones]
    added += [(download.path, download.sha256) for download in pin.downloads]
    return [own, added] if added else own


def _extra_inputs(extra: ExtraPin) -> object:
    patches = [patch.text for patch in extra.patches]
    packages = [(package.name, package.version) for package in extra.build_packages.packages]
    source = extra.source and source_inputs(extra.source)
    inputs = [source, extra.folder, patches, extra.variables, extra.needs_torch, packages]
    return [*inputs, extra.secrets] if extra.secrets else inputs


def toolchain_inputs(toolchain: Toolchain) -> dict[str, object]:
    toolkit = toolchain.toolkit and {
        "vendor": toolchain.toolkit.vendor,
        "home": toolchain.toolkit.home,
        "version": toolchain.toolkit.version,
        "compiler": _compiler(toolchain.toolkit.compiler),
    }
    inputs: dict[str, object] = {
        "platform": toolchain.platform,
        "python": _python(toolchain.python),
        "c": _compiler(toolchain.c),
        "cxx": _compiler(toolchain.cxx),
        "mpi": _mpi(toolchain.mpi),
        "toolkit": toolkit,
        "libraries": {
            name: {"include_dir": one.include_dir, "lib_dir": one.lib_dir, "digest": one.digest}
            for name, one in toolchain.libraries.items()
        },
    }
    # A lock file from before `contents` existed must give the keys that it gave then.
    return {**inputs, "contents": toolchain.contents} if toolchain.contents else inputs


def _python(python: Python) -> dict[str, str]:
    """The executable is left out, so that every venv of one Python gives the same key."""
    return {
        "base": python.base,
        "version": python.version,
        "abi": python.abi,
        "include": python.include,
    }


def _compiler(compiler: Compiler) -> dict[str, str]:
    return {"path": compiler.path, "version": compiler.version, "digest": compiler.digest}


def _mpi(mpi: FoundMpi) -> dict[str, object]:
    def wrapper(one: MpiWrapper) -> dict[str, object]:
        return {"path": one.path, "include_dirs": one.include_dirs, "libraries": one.libraries}

    return {
        "home": mpi.home,
        "flavor": mpi.flavor,
        "version": mpi.version,
        "c": wrapper(mpi.c),
        "cxx": wrapper(mpi.cxx),
        "header": mpi.header,
        "library": mpi.library,
        "gtl": mpi.gtl,
        "digest": mpi.digest,
    }
