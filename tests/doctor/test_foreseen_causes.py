"""Causes that `diagnose` knows, and that show before a build."""

import platform

import pytest

from tests import components
from tests.doctor.conftest import script, shared_library

CHECKS = "host-compiler assembler protobuf ssh file-locks"
PYTORCH = {"git": "https://github.com/pytorch/pytorch", "ref": "v2.8.0"}  # Never fetched.


def test_a_sound_machine_passes(kit, doctor):
    components.program("ssh")
    report = doctor(CHECKS, source=PYTORCH, launch={"env": {"LD_LIBRARY_PATH": str(kit.folder)}})
    assert report.with_status("pass") == set(CHECKS.split())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the old assembler is for x86-64")
def test_each_cause_is_named(kit, doctor):
    """FAKES: nvc's banner, an assembler without VNNI, an empty libcrypto, a flock that fails."""
    components.program("ssh")
    folder, gcc = kit.folder, components.program("gcc")
    banner = "echo; echo 'nvc 24.7-0 linuxarm64 target on aarch64 Linux'"
    cc = script(folder / "cc", f'[ "$1" = --version ] && {{ {banner}; exit; }}\nexec {gcc} "$@"')
    older = "-march=generic64"
    script(folder / "binutils/as", f'exec {components.program("as")} "$@" {older}')
    header = folder / "conda/include/google/protobuf/stubs/common.h"
    header.parent.mkdir(parents=True)
    header.touch()
    shared_library(folder / "conda/lib/libcrypto.so.3", "int nothing;")
    no_locks = "#include <errno.h>\nint flock(int fd, int how) { errno = ENOSYS; return -1; }"
    shared_library(folder / "lustre.so", no_locks)
    variables = {
        "CFLAGS": f"-B{folder}/binutils",
        "CPATH": f"{folder}/conda/include",
        "LD_PRELOAD": f"{folder}/lustre.so",
    }
    report = doctor(
        CHECKS,
        source=PYTORCH,
        compilers={"c": cc},
        build={"env": variables},
        launch={"env": {"LD_LIBRARY_PATH": f"{folder}/conda/lib"}},
    )
    report.says("host-compiler", "fail", "NVHPC's nvc", "c: gcc")
    report.says("assembler", "fail", "too old", "binutils")
    report.says("protobuf", "warn", str(header), f"Take {folder}/conda/include off CPATH")
    report.says("ssh", "warn", "libcrypto", f"Take {folder}/conda/lib off LD_LIBRARY_PATH")
    report.says("file-locks", "warn", "no file locks (Function not implemented)")
