"""The parts of caching that need no build."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from buildkit.compile.depfiles import read_ninja_log
from buildkit.compile.progress import TimeLeft, follow_ninja
from buildkit.errors import BuildkitError
from buildkit.lock.changes import changed_inputs
from buildkit.lock.lockfile import LockFile, Package, PackageSet, Patch, SourcePin, Submodule
from buildkit.lock.without_mpi import objects_key
from buildkit.machine.environment import Environment
from buildkit.mpi.detection import find_mpi
from buildkit.mpi.headers import mpi_headers
from buildkit.process import Runner
from buildkit.site.manifest import load_manifest
from buildkit.site.model import Mpi
from buildkit.store.node_local import private_folder
from buildkit.store.packages import OfferedPins, Wheelhouse, describe_wheel
from buildkit.store.shared_wheels import (
    DamagedEntryError,
    SharedWheels,
    is_for_this_cpu,
    shared_pins,
)
from buildkit.store.wheel_install import write_bytecode
from buildkit.store.wheels import Compiled
from buildkit.toolchain.cmake_pins import cache_entries
from buildkit.toolchain.host_probe import probe_host
from tests import components


@pytest.fixture(scope="module")
def host_probe():
    overrides = [f"mpi.cc={components.mpi('mpich')['cc']}", f"python={sys.executable}"]
    return probe_host(load_manifest("local", {}, overrides), os.environ)


@pytest.fixture(scope="module")
def lock(host_probe):
    six = Package(name="six", version="1", file="six-1-py3-none-any.whl", sha256="1")
    packages = PackageSet(request="a" * 64, packages=[six])
    return LockFile(
        site_name="test",
        manifest=host_probe.site.model_dump(mode="json", by_alias=True, exclude_none=True),
        source=SourcePin(
            kind="git",
            location="x",
            commit="a" * 40,
            submodules=[Submodule(path="sub", url="y", commit="b" * 40)],
        ),
        release="2.8.0",
        patches=[Patch(name="s/1", text="1"), Patch(name="s/2", text="2")],
        toolchain=host_probe.toolchain(),
        variables={"PATH": "/usr/bin", "CFLAGS": "-O1"},
        build_packages=packages,
        run_packages=packages,
        key_version=2,
    )


def edited(lock, path, value):
    data = place = lock.model_dump()
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        place = place[key]
    place[last] = value
    return LockFile.model_validate(data)


@pytest.mark.parametrize(
    ("path", "value", "name"),
    [
        ("source.commit", "c" * 40, "commit"),
        ("source.submodules.0.commit", "c" * 40, "submodule sub"),
        ("source.snapshot", "c" * 64, "source files"),
        ("patches.1.text", "3", "patch s/2"),
        ("patches", [{"name": "s/2", "text": "2"}, {"name": "s/1", "text": "1"}], "patch order"),
        ("variables.CFLAGS", "", "variable CFLAGS"),
        ("toolchain.python.abi", "other", "Python"),
        ("toolchain.c.digest", "other", "C compiler"),
        ("toolchain.contents.cxx", "other", "C++ compiler"),
        ("toolchain.contents.mpi", "other", "MPI"),
        ("toolchain.contents", {}, "buildkit's key"),
        ("build_packages.packages.0.sha256", "2", "build package six"),
        ("secrets", "c" * 64, "secrets in the variables"),
        ("key_version", 1, "buildkit's key"),
    ],
)
def test_each_input_changes_the_key_and_is_named(lock, path, value, name):
    other = edited(lock, path, value)
    assert other.compile_key != lock.compile_key
    assert [change.input for change in changed_inputs(lock, other)] == [name]
    assert not changed_inputs(other, other)


def test_only_what_an_mpis_module_sets_keeps_the_objects(lock):
    module = {"TACC_IMPI_DIR": "/opt/m", "MV2_X": "1", "MPICC": "/opt/m/bin/mpicc"}
    module |= {"PATH": "/opt/m/bin:/usr/bin", "PKG_CONFIG_PATH": "/opt/m/lib/pkgconfig"}
    other = edited(
        edited(lock, "toolchain.mpi.home", "/opt/m"), "variables", lock.variables | module
    )
    assert objects_key(other) == objects_key(lock)
    for name in ("USE_CUDA_MPI", "COMPILER_PATH", "CPATH", "PATH"):
        assert objects_key(edited(other, f"variables.{name}", "/opt/x")) != objects_key(lock), name


@pytest.mark.parametrize("name", ["openmpi", "mpich", "mvapich", "openmpi5"])
def test_the_copied_headers_are_all_that_an_mpi_needs_and_only_its_own(name, tmp_path):
    mpi = find_mpi(Mpi.model_construct(**components.mpi(name)), None, Environment(os.environ))
    headers = mpi_headers(mpi)
    for label, file in headers.items():
        (tmp_path / label).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / label)
    source = "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n"
    command = ["g++", "-M", f"-I{tmp_path}", "-xc++", "-"]
    used = subprocess.run(command, input=source, text=True, capture_output=True, check=True).stdout
    assert f"{tmp_path}/mpi.h" in used
    assert all("mpi" in label for label in headers)


def test_any_path_reaches_cmake_as_text(tmp_path):
    chance = random.Random(8)
    pieces = [*"\"\\$ ()#{}@'é", "${CMAKE_VERSION}", "$ENV{HOME}", "]]"]
    values = ["/" + "".join(chance.choices(pieces, k=8)) + "x" for _ in range(50)]
    script = cache_entries({f"V{i}": value for i, value in enumerate(values)})
    kept = range(len(values))
    (tmp_path / "s.cmake").write_text(
        script + "".join(f'file(WRITE {i} "${{V{i}}}")\n' for i in kept)
    )
    subprocess.run([components.program("cmake"), "-P", "s.cmake"], cwd=tmp_path, check=True)
    assert [(tmp_path / str(i)).read_text() for i in kept] == values


def give(folder, lock, scratch, *, replace=False):
    """Like real compiles, no two of these wheels are the same."""
    wheel = scratch / "torch-2.8.0-py3-none-any.whl"
    scratch.mkdir(parents=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("lib.so", os.urandom(200_000))
    compiled = Compiled(wheel=describe_wheel(wheel), lacks=[], outside=None)
    SharedWheels(folder).publish(lock, compiled, wheel, replace=replace)
    return compiled


def take(folder, lock, cache):
    wheelhouse = Wheelhouse(cache, lock.toolchain.python, Runner({}))
    compiled = SharedWheels(folder).copy_to_workspace(lock.compile_key, wheelhouse)
    assert not compiled or wheelhouse.holds(compiled.wheel)
    return compiled


def test_ten_runs_at_once_leave_one_whole_entry(lock, tmp_path):
    folder = tmp_path / "wheels"

    def run(number):
        take(folder, lock, tmp_path / f"before-{number}")
        given = give(folder, lock, tmp_path / str(number))
        return given, take(folder, lock, tmp_path / f"after-{number}")

    with ThreadPoolExecutor(10) as pool:
        given, taken = zip(*pool.map(run, range(10)), strict=True)
    assert taken[0] in given
    assert all(each == taken[0] for each in taken)
    assert {path.name for path in folder.iterdir()} == {lock.compile_key, "pins"}
    assert [pins.packages for pins in shared_pins(str(folder))] == [lock.build_packages.packages]


@pytest.mark.parametrize("damage", ["cut", "gone", "description", "elsewhere"])
def test_a_damaged_entry_is_refused_and_replaced(lock, tmp_path, damage):
    folder = tmp_path / "wheels"
    wheel = folder / lock.compile_key / give(folder, lock, tmp_path / "first").wheel.file
    description = wheel.with_name("compiled.json")
    if damage == "cut":
        wheel.write_bytes(wheel.read_bytes()[:-1])
    elif damage == "gone":
        wheel.unlink()
    elif damage == "description":
        description.write_text(description.read_text()[:40])
    else:
        description.write_text(description.read_text().replace('"torch-', '"../../first/torch-'))
    with pytest.raises(DamagedEntryError):
        take(folder, lock, tmp_path / "cache")
    again = give(folder, lock, tmp_path / "second", replace=True)
    assert take(folder, lock, tmp_path / "cache") == again


def test_a_colleague_in_the_group_reads_and_replaces_whatever_the_umask(lock):
    components.root()
    group, umask = 4321, os.umask(0o077)
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            os.chown(folder, -1, group)
            folder.chmod(0o770)
            with tempfile.TemporaryDirectory() as scratch:
                give(folder, lock, Path(scratch, "own"))

            def works_as(groups):
                script = f"cat pins/* */*.whl */*.json && mv {lock.compile_key} old && rm -r old"
                command = ["sh", "-c", f"cd {folder} && {script}"]
                user = {"user": 4322, "group": 4322, "extra_groups": groups}
                return subprocess.run(command, capture_output=True, **user).returncode == 0

            assert not works_as([])
            assert works_as([group])
    finally:
        os.umask(umask)


def test_a_wheel_for_this_very_cpu_is_not_for_sharing(lock):
    assert is_for_this_cpu(edited(lock, "variables.CFLAGS", "-O2 -march=native"))
    assert not is_for_this_cpu(edited(lock, "variables.CFLAGS", "-O2 -march=znver3"))


@pytest.mark.parametrize("opened", ["disk/buildkit-*", "disk"])
def test_a_node_local_folder_that_others_can_replace_is_refused(tmp_path, opened):
    private_folder(tmp_path / "disk")
    next(tmp_path.glob(opened)).chmod(0o777)
    with pytest.raises(BuildkitError, match="another user can write"):
        private_folder(tmp_path / "disk")


def test_shared_pins_are_plain_and_from_a_folder_that_not_all_can_write(lock, tmp_path):
    folder = tmp_path / "wheels"
    give(folder, lock, tmp_path / "first")
    assert shared_pins(str(folder))
    folder.chmod(0o777)
    assert not shared_pins(str(folder))
    folder.chmod(0o770)
    give(folder, edited(lock, "run_packages.packages.0.version", "1\n--pre"), tmp_path / "second")
    assert not shared_pins(str(folder))


def test_a_colleagues_version_is_taken_only_if_the_index_has_it(lock, tmp_path):
    for version in "12":
        with zipfile.ZipFile(tmp_path / f"six-{version}-py3-none-any.whl", "w") as wheel:
            info = f"six-{version}.dist-info"
            wheel.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: six\nVersion: {version}"
            )
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0")
    runner = Runner({"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)})
    for offered, taken in (("1", "1"), ("3", "2")):
        wheelhouse = Wheelhouse(tmp_path / offered, lock.toolchain.python, runner)
        six = lock.run_packages.packages[0].model_copy(update={"version": offered})
        pins = OfferedPins(request=wheelhouse.request(["six"]), packages=[six])
        assert wheelhouse.resolve(["six"], earlier=[pins]).version_of("six") == taken


def test_bytecode_is_borrowed_only_for_equal_modules(tmp_path):
    def make(name, text, earlier):
        packages = tmp_path / name / "lib/python3/site-packages"
        packages.mkdir(parents=True)
        (tmp_path / name / "bin").mkdir()
        (tmp_path / name / "bin/python").symlink_to(sys.executable)
        for module, value in (("same", "0"), ("other", text)):
            (packages / f"{module}.py").write_text(f"value = {value}\n")
            os.utime(packages / f"{module}.py", (10**9 + len(name),) * 2)
        write_bytecode(tmp_path / name, Runner({}), 1, earlier)
        return {file.name.partition(".")[0]: file.read_bytes() for file in packages.rglob("*.pyc")}

    make("old", "1", None)
    code = make("newer", "2", tmp_path / "old")
    stamp = code["same"][8:12]
    assert int.from_bytes(stamp, "little") == 10**9 + len("newer")
    # Bytecode holds the path that it was compiled at.
    assert b"/old/lib/" in code["same"]
    assert b"/newer/lib/" in code["other"]


def test_the_time_left_follows_the_last_ninja_log(tmp_path):
    """Counting commands would say 100 s after the quick half, and the kernels take 5,000."""
    seconds = {f"{n}.cpp.o": 2 for n in range(100)} | {f"{n}.cu.o": 100 for n in range(100)}
    lines = [f"7\t{7 + 1000 * s}\t1\t{name}\tabc" for name, s in seconds.items()]
    (tmp_path / "log").write_text("\n".join(["# ninja log v7", *lines, "7\t9"]))
    assert read_ninja_log(tmp_path / "log") == seconds

    def after_the_quick_half(slowdown):
        time_left = TimeLeft(seconds, jobs=2)
        return [time_left.after(f"{n}.cpp.o", 199 - n, (n + 1) * slowdown) for n in range(100)][-1]

    assert after_the_quick_half(slowdown=1) == pytest.approx(5000)
    assert after_the_quick_half(slowdown=2) == pytest.approx(10000, rel=0.15)
    assert TimeLeft({}, jobs=2).after("0.cpp.o", 199, 1) is None


@pytest.mark.parametrize(
    "status",
    [
        "Building CXX object c10/slow.cpp.o",
        "ccache /usr/bin/c++ -MT c10/slow.cpp.o -o c10/slow.cpp.o -c /src/c10/slow.cpp",
    ],
)
def test_the_time_left_follows_a_verbose_build_too(status):
    seen = []
    reporter = SimpleNamespace(progress=lambda *progress: seen.append(progress))
    time_left = TimeLeft({"c10/slow.cpp.o": 1000, "c10/quick.cpp.o": 1}, jobs=1)
    follow_ninja(reporter, time_left)(f"[1/2] {status}\n")
    ((done, total, seconds),) = seen
    assert (done, total) == (1, 2)
    assert seconds < 1
