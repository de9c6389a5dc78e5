"""A warm tree, the compiler cache or a shared wheel gives what an empty workspace would."""

import hashlib
import shutil
import stat
import subprocess

import pytest

from tests import components
from tests.caching.world import World
from tests.projects import Repository, git


@pytest.fixture
def world(kit, project, manifest):
    components.program("ccache")
    return World(kit, project)


def test_a_new_header_that_hides_another_is_compiled_and_nothing_else(world):
    before = world.compile().wheel
    world.project.commit({"first/found.h": "#define FOUND 1\n", "first/unused.h": ""})
    warm = world.compile()
    expected = world.compile_afresh()
    assert warm.wheel == expected != before
    assert warm.built == ["tensor.c"]

    # The compiler cache alone has an object that was compiled with the other header.
    for folder in ("test/trees", "cache/compiled"):
        shutil.rmtree(world.kit.home / folder)
    world.project.commit({"first/found.h": None, "csrc/found.h": "#define FOUND 1\n"})
    assert world.compile().wheel == expected

    world.project.commit({"second/also_unused.h": ""})
    assert world.compile().built == []


def test_a_changed_outside_header_reaches_the_build_and_the_groups_wheel(world, tmp_path):
    cache = {"wheels": str(tmp_path / "wheels")}
    before = world.compile(until="install", cache=cache).wheel
    assert world.compile(until="install", cache=cache).step("install") == "reused"

    world.install_header("module/outside.h", "OUTSIDE", 1)
    colleague = world.compile(tmp_path / "colleague", cache=cache)
    assert colleague.wheel != before
    assert f"{tmp_path}/module/outside.h" in colleague.text

    world.install_header("other-module/outside.h", "OUTSIDE", 2)
    warm = world.compile(until="install", cache=cache)
    assert (warm.step("install"), warm.built) == ("done", ["tensor.c"])
    assert warm.wheel == world.compile_afresh() != colleague.wheel


def test_an_outside_header_that_changes_during_the_compile_is_not_vouched_for(world):
    header = world.kit.folder / "module/outside.h"
    edit = f"COMMAND sed -i s/0/1/ {header}"
    step = f"add_custom_command(TARGET torch_cpu POST_BUILD {edit})\nif(USE_MPI)"
    world.project.edit("CMakeLists.txt", "if(USE_MPI)", step)
    first = world.compile().wheel
    assert world.compile().wheel != first


EXTRA_BACKEND = """\
import subprocess, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    # Many packages' builds use ccache whenever they find it.
    subprocess.run("echo 'int x;' >x.c && ccache gcc -c x.c && test -s x.o", shell=True, check=True)
    number = subprocess.check_output(["gcc", "-E", "-P", "number.c"])
    with zipfile.ZipFile(f"{folder}/number-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("number.py", number)
        info = "number-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: number\\nVersion: 1.0")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return "number-1.0-py3-none-any.whl"
"""
EXTRA_PYPROJECT = """\
build-system = {requires = ["wheel"], build-backend = "backend", backend-path = ["."]}
project = {name = "number", version = "1.0", dependencies = []}
"""


def test_a_changed_outside_header_reaches_an_extra_in_a_workspace_with_a_space(world, tmp_path):
    components.program("ccache")
    files = {"backend.py": EXTRA_BACKEND, "pyproject.toml": EXTRA_PYPROJECT}
    source = Repository(tmp_path / "number", files | {"number.c": "#include <extra.h>\nNUMBER\n"})
    extras, home = {"number": {"source": {"git": source.url}}}, tmp_path / "my workspace"
    for number in (1, 2):
        world.install_header("module/extra.h", "NUMBER", number)
        result = world.compile(home, until="install", extras=extras)
    assert (result.step("compile"), result.step("install")) == ("reused", "done")
    installed = home.glob("test/builds/*/lib/python*/site-packages/number.py")
    assert sorted(file.read_text().strip() for file in installed) == ["1", "2"]
    assert world.compile(home, until="install", extras=extras).step("install") == "reused"
    assert not (tmp_path / "my").exists()


def test_a_changed_secret_is_compiled_and_cannot_be_guessed_from_the_records(world, tmp_path):
    world.project.edit(
        "csrc/tensor.c", "const char *commit", "int key = API_KEY;\nconst char *commit"
    )
    cache = {"wheels": str(tmp_path / "wheels")}

    def compile_with(secret, home=None):
        world.manifest["build"]["env"]["CFLAGS"] = f"-DFLAG=0 -DAPI_KEY={secret}"
        return world.compile(home, cache=cache)

    first = compile_with("0x1111aaaa").wheel
    assert compile_with("0x2222bbbb").wheel != first
    assert compile_with("0x1111aaaa").step("compile") == "reused"
    assert not list(tmp_path.glob("wheels/*/*.whl"))

    # Someone who knows the secret, but not this user's salt, gets another digest.
    own = world.kit.last_lock()["secrets"]
    (salt,) = world.kit.home.glob("test/.key-salt-*")
    assert stat.S_IMODE(salt.stat().st_mode) == 0o600
    salt.unlink()
    world.compile(until="fetch")
    assert own != world.kit.last_lock()["secrets"] != hashlib.sha256(b"0x1111aaaa").hexdigest()
    assert stat.S_IMODE(world.kit.tree().parent.stat().st_mode) == 0o700


def test_an_edit_to_the_host_code_of_a_cuda_file_is_compiled(world):
    """ccache hashes `nvcc -E`, which has only the GPU's side of the file."""
    components.program("nvcc")
    changes = {"gpu": {"archs": "9.0"}, "build": {"env": {"USE_NCCL": 0}}}
    host = '#ifndef __CUDA_ARCH__\nconst char *side = "the first text";\n#endif\n__global__'
    world.project.edit("csrc/kernel.cu", "__global__", host)
    world.compile(**changes)
    world.project.edit("csrc/kernel.cu", "the first text", "the other text")
    assert b"the other text" in world.compile(**changes).wheel["torch/lib/libtorch_cuda.so"]


def test_edits_in_a_develop_tree_survive_a_failed_first_compile(kit, project, manifest):
    project.edit("csrc/tensor.c", "int revision", "not C at all\nint revision")
    kit.site(manifest, build={"install": "develop"})
    kit.build("--until", "install", code=5)
    (tree,) = kit.home.glob("test/builds/*/src/pytorch")
    source = tree / "csrc/tensor.c"
    source.write_text(mended := source.read_text().replace("not C at all", "int mended = 1;"))
    git(tree, "commit", "--all", "--message=Mend")
    commit = git(tree, "rev-parse", "HEAD")

    kit.build("--until", "install", "--force")
    assert (source.read_text(), git(tree, "rev-parse", "HEAD")) == (mended, commit)
    symbols = subprocess.check_output(["nm", tree / "torch/lib/libtorch_cpu.so"], text=True)
    assert " mended" in symbols

    shutil.rmtree(tree / "build")  # As `python setup.py clean` does.
    assert kit.build("--until", "install").step("compile") == "done"


def test_edits_in_the_workspaces_tree_are_saved_before_they_are_undone(kit, manifest):
    kit.build("--until", "patch")
    source = kit.tree() / "csrc/tensor.c"
    original = source.read_text()
    source.write_text("an afternoon's work\n")
    result = kit.build("--until", "patch")
    (saved,) = kit.home.glob("test/runs/*/edited/csrc/tensor.c")
    assert (saved.read_text(), source.read_text()) == ("an afternoon's work\n", original)
    assert str(saved.parent.parent) in result.text
