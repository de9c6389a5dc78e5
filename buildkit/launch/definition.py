"""An Apptainer definition file for an image that holds a finished build."""

from __future__ import annotations

import os
import platform
import re
import shlex
import textwrap
from pathlib import Path

from buildkit.errors import InputError
from buildkit.files import digest_of, write_atomically
from buildkit.launch.containers import folders_of
from buildkit.machine.environment import SYSTEM_PATH
from buildkit.process import Runner
from buildkit.store.builds import Build
from buildkit.store.shared_packages import shared_links

#: Base images by the ID in os-release. The vendors' own images need a subscription for most
#: packages, and Docker's official `rockylinux` image stops at version 9.
_IMAGES = {
    "debian": "debian:{major}",
    "ubuntu": "ubuntu:{version}",
    "fedora": "fedora:{major}",
    "almalinux": "almalinux:{major}",
    "rocky": "rockylinux/rockylinux:{major}",
    "rhel": "rockylinux/rockylinux:{major}",
    "sles": "opensuse/leap:{version}",
    "opensuse-leap": "opensuse/leap:{version}",
}
#: The NVIDIA driver's libraries. `--nv` binds in the host's, which match its kernel module.
_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+)\.so")


def definition_for(build: Build, base: str | None = None) -> str:
    """`base` is an image that has the system's libraries. Default: this system's, plus packages."""
    lock, folders = build.record.lock, folders_of(build)
    packages = _packages_owning(_system_files(build, folders))
    paths = {
        "PATH": str(build.prefix / "bin"),
        "LD_LIBRARY_PATH": lock.variables.get("LD_LIBRARY_PATH"),
    }
    sections = {
        # %files would follow links, and so copy a virtual environment's libraries twice.
        "setup": [
            'root="${APPTAINER_ROOTFS:-${SINGULARITY_ROOTFS:?}}"',
            *map(copy_command, folders),
        ],
        "post": [] if base else _install_command(packages),
        "environment": [
            f'export {name}={shlex.quote(value)}"${{{name}:+:${name}}}"'
            for name, value in paths.items()
            if value
        ],
        "labels": [
            f"buildkit.build {build.id}",
            f"buildkit.mpi {lock.toolchain.mpi.flavor} {lock.toolchain.mpi.version}",
        ],
    }
    lines = [
        f"# Build {build.id}. Run `apptainer build IMAGE.sif THIS-FILE` on a host that has it."
    ]
    if base and packages:
        needs = f"The base image must provide the files of these packages: {' '.join(packages)}"
        lines += textwrap.wrap(needs, 98, initial_indent="# ", subsequent_indent="# ")
    lines += _header(base or image_of_this_system())
    for name, body in sections.items():
        lines += ["", f"%{name}", *(f"    {line}" for line in body)] if body else []
    return _with_checksum("\n".join(lines) + "\n")


def _with_checksum(text: str) -> str:
    return f"# Written by buildkit. Checksum of the lines below: {digest_of(text)[:16]}\n{text}"


def write_definition(path: Path, text: str) -> None:
    """Replaces only an empty file, or an earlier definition that nobody has edited."""
    old = os.fsdecode(path.read_bytes()) if path.is_file() and not path.is_symlink() else None
    is_ours = old is not None and old in ("", _with_checksum(old.partition("\n")[2]))
    if os.path.lexists(path) and not is_ours:
        raise InputError(
            f"{path} exists, and was edited or was not written by buildkit.",
            fix="Choose another file with --output, or move this one away.",
        )
    write_atomically(path, text)


def copy_command(folder: str) -> str:
    """A shell command. An unprivileged image build cannot preserve the files' owners."""
    source, target = shlex.quote(f"{folder}/."), f'"$root"{shlex.quote(folder)}'
    return f"mkdir -p {target} && cp -a --no-preserve=ownership {source} {target}"


def _header(base: str) -> list[str]:
    if not re.fullmatch(r"[^\s#]+", base):
        raise InputError(f"--base must name an image, got '{base}'.", fix="Try --base debian:12.")
    if Path(base).exists():
        return ["Bootstrap: localimage", f"From: {Path(base).absolute()}"]
    if base.endswith(".sif") or base.startswith(("/", ".")):
        raise InputError(f"--base {base}: there is no such file.", fix="Check the path.")
    agent, _, name = base.rpartition("://")
    return [f"Bootstrap: {agent or 'docker'}", f"From: {name}"]


def image_of_this_system() -> str:
    release = platform.freedesktop_os_release()
    version = release.get("VERSION_ID", "")
    if release["ID"] not in _IMAGES or not version:
        raise InputError(
            f"buildkit knows no base image for {release['PRETTY_NAME']}.",
            fix="Add --base IMAGE, with an image that has the same system libraries as this host.",
        )
    return _IMAGES[release["ID"]].format(version=version, major=version.partition(".")[0])


def _system_files(build: Build, copied: list[str]) -> list[str]:
    """What the build and its Python load from outside the copied folders."""
    lock = build.record.lock
    python = Path(lock.toolchain.python.base)
    release = f"lib*/python{lock.toolchain.python.version.rpartition('.')[0]}"
    home = python.parent.parent
    programs = [python, Path(lock.toolchain.mpi.library), *home.glob(f"{release}/lib-dynload/*.so")]
    for venv in {build.prefix, *shared_links(build.prefix).values()}:
        programs += venv.glob(f"{release}/site-packages/**/*.so")
    runner = Runner({"PATH": SYSTEM_PATH, **lock.variables})
    loaded = re.findall(r"=> (/.*) \(0x", runner.capture(["ldd", *programs], check=False).stdout)
    files = {*map(Path, loaded), python, *home.glob(f"{release}/json/__init__.py")}
    return sorted(
        str(file.resolve())
        for file in files
        if not _DRIVER.match(file.name) and not any(map(file.is_relative_to, copied))
    )


def _packages_owning(files: list[str]) -> list[str]:
    runner = Runner({"PATH": SYSTEM_PATH, "LC_ALL": "C"})
    if Path("/etc/debian_version").exists():
        # dpkg knows some of /usr/lib's files by their old place in /lib.
        names = [*files, *(file.removeprefix("/usr") for file in files)]
        output = runner.capture(["dpkg-query", "--search", *names], check=False).stdout
        return sorted(set(re.findall(r"^([\w.+-]+)(?::\w+)?: /", output, re.MULTILINE)))
    if Path("/usr/bin/rpm").exists():
        output = runner.capture(
            ["rpm", "-qf", "--queryformat", "%{NAME}\\n", *files], check=False
        ).stdout
        return sorted(set(re.findall(r"^[\w.+-]+$", output, re.MULTILINE)))
    return []


def _install_command(packages: list[str]) -> list[str]:
    listed = " ".join(packages)
    if Path("/etc/debian_version").exists():
        install = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends"
        return ["apt-get update", f"{install} {listed}"]
    tool = "zypper --non-interactive" if Path("/usr/bin/zypper").exists() else "dnf -y"
    return [f"{tool} install {listed}"]
