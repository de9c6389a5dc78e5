"""The trees here are fakes, with the names that PyTorch's build files use for their pins."""

import dataclasses
import shutil

import pytest

from buildkit.errors import SourceError
from buildkit.files import file_digest
from buildkit.lock.keys import source_inputs
from buildkit.lock.lockfile import Patch
from buildkit.site.source import Source
from buildkit.source.additions import pin_additions
from buildkit.source.build_downloads import find_build_downloads
from buildkit.source.kinds import export_source, pin_source, read_source_file
from buildkit.source.patches import apply_patches, as_patched
from tests import components
from tests.projects import Repository, git
from tests.servers import serving

PINS = ".ci/docker/ci_commit_pins"
AOTRITON = "cmake/External/aotriton.cmake"
BASE = "https://example.invalid/ROCm/aotriton/releases/download/"
CUDA, ROCM = {"USE_CUDA": "1"}, {"USE_CUDA": "0", "USE_ROCM": "1", "PYTORCH_ROCM_ARCH": "gfx90a"}
TREE = {
    "tools/optional_submodules.py": 'get("https://a.invalid/nccl")\nget("https://a.invalid/eigen")',
    f"{PINS}/nccl.txt": "v2.29\n",
    f"{PINS}/nccl-cu126.txt": "v2.28\n",
}


def aotriton(base=BASE, sha256="a" * 64, images=()):
    text = f"""\
set(__AOTRITON_VER "0.9b")
set(__AOTRITON_MANYLINUX_LIST "manylinux_2_17" # The first.
    "manylinux_2_28")
set(__AOTRITON_ROCM_LIST "rocm6.3" "rocm6.4")
set(__AOTRITON_SHA256_LIST "{"b" * 64}" "{sha256}")
set(__AOTRITON_BASE_URL "{base}")
"""
    for name, values in (("IMAGE", images), ("IMAGE_SHA256", ["c" * 64] * len(images))):
        text += f"""set(__AOTRITON_{name}_LIST {" ".join(f'"{v}"' for v in values)})\n"""
    return text


@pytest.mark.parametrize(
    ("files", "variables", "refs"),
    [
        ({}, CUDA, ["v2.29"]),
        ({}, CUDA | {"CUDA_VERSION": "12.6.3"}, ["v2.28"]),
        ({}, CUDA | {"USE_SYSTEM_NCCL": "1"}, []),
        ({}, CUDA | {"USE_NCCL": "OFF"}, []),
        ({}, ROCM, []),
        ({"third_party/nccl/Makefile": ""}, CUDA, []),
        ({"tools/build_pytorch_libs.py": "def build():\n    checkout_nccl()"}, ROCM, ["v2.29"]),
        ({"third_party/eigen_pin.txt": "5.0.1"}, ROCM, ["5.0.1"]),
    ],
)
def test_clones_follow_the_tree_and_the_settings(files, variables, refs):
    assert [c.ref for c in find_build_downloads((TREE | files).get, variables, None).clones] == refs


@pytest.mark.parametrize(
    ("images", "toolkit", "ends"),
    [
        ((), "6.2", ["2_17_x86_64-rocm6.3-shared"]),
        ((), "7.0", ["2_28_x86_64-rocm6.4-shared"]),
        ((), None, ["6.3-shared", "6.4-shared"]),
        (("amd-gfx9xa", "amd-gfx11xx"), "6.4", ["6.3-shared", "6.4-shared", "images-amd-gfx9xa"]),
        (("amd-gfx90a",), "7.0", []),
    ],
)
def test_aotriton_is_chosen_by_toolkit_and_architecture(images, toolkit, ends):
    wanted = find_build_downloads({AOTRITON: aotriton(images=images)}.get, ROCM, toolkit)
    for file, end in zip(wanted.downloads, ends, strict=True):
        assert file.url.startswith(f"{BASE}0.9b/aotriton-0.9b-")
        assert file.url.endswith(f"{end}.tar.gz")
    assert bool(wanted.left_to_compile) == (not ends)


def test_aotriton_of_older_trees_and_of_the_site():
    files = {
        AOTRITON: f'string(CONCAT URL "{BASE}" "${{FILE}}")\n',
        ".ci/docker/aotriton_version.txt": f"0.8b\nmanylinux_2_28\nrocm6.2\ncommit\n{'d' * 64}\n",
    }
    (file,) = find_build_downloads(files.get, ROCM, "6.2").downloads
    assert file.url == f"{BASE}0.8b/aotriton-0.8b-manylinux_2_28_x86_64-rocm6.2-shared.tar.gz"
    assert not find_build_downloads(
        files.get, ROCM | {"AOTRITON_INSTALLED_PREFIX": "/x"}, "6.2"
    ).downloads


def test_a_patch_may_move_a_pin(access):
    name = f"{PINS}/nccl.txt"
    patch = Patch(name="p", text=f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-v2.29\n+v3\n")
    assert (
        find_build_downloads(as_patched(TREE.get, [patch], access), CUDA, None).clones[0].ref
        == "v3"
    )


def test_cmake_finds_it_all_once_the_servers_are_gone(tmp_path, access):
    nccl = Repository(tmp_path / "remote/nccl", {"Makefile": "tagged"})
    git(nccl.path, "tag", "v2.29")
    nccl.commit({"Makefile": "later"})
    (tmp_path / "aotriton").mkdir()
    (tmp_path / "aotriton/kernels").write_text("kernels")
    name = "0.9b/aotriton-0.9b-manylinux_2_28_x86_64-rocm6.4-shared"
    archive = tmp_path / shutil.make_archive(
        tmp_path / "remote/aotriton" / name, "gztar", tmp_path, "aotriton"
    )
    with serving(tmp_path / "remote") as server:
        files = {
            **TREE,
            "tools/optional_submodules.py": f'get("{nccl.url}")',
            AOTRITON: aotriton(f"{server.url}/aotriton/", file_digest(archive)),
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.21)\nproject(Fake NONE)\n"
            f"include(ExternalProject)\ninclude({AOTRITON})\n"
            f'ExternalProject_Add(a URL "${{__AOTRITON_BASE_URL}}{name}.tar.gz" SOURCE_DIR got\n'
            f'URL_HASH SHA256={file_digest(archive)} CONFIGURE_COMMAND "" BUILD_COMMAND ""\n'
            'INSTALL_COMMAND "")',
        }
        bare = pin_source(Source(git=Repository(tmp_path / "remote/torch", files).url), access)
        wanted = find_build_downloads(
            lambda path: read_source_file(bare, access, path), ROCM | CUDA, "6.4"
        )
        good = archive.read_bytes()
        archive.write_text("A proxy's login page")
        with pytest.raises(SourceError, match="has checksum"):
            pin_additions(bare, wanted, access)
        archive.write_bytes(good)
        pin = pin_additions(bare, wanted, access)
    shutil.rmtree(tmp_path / "remote")
    assert pin_additions(bare, wanted, dataclasses.replace(access, offline=True)) == pin
    assert source_inputs(pin) != source_inputs(bare) == [bare.commit, []]

    tree = tmp_path / "a tree"
    export_source(pin, access, tree)
    apply_patches(wanted.redirect, tree, access.runner)
    for arguments in (["-GNinja", "-B", "build"], ["--build", "build"]):
        access.runner.with_cwd(tree).run([components.program("cmake"), *arguments])
    assert (tree / "build/got/kernels").read_text() == "kernels"
    assert (tree / "third_party/nccl/Makefile").read_text() == "tagged"


def test_a_rocm_site_gets_aotriton_into_its_hipified_tree(kit, manifest, project, tmp_path):
    components.program("hipcc")
    name = "0.9b/aotriton-0.9b-manylinux_2_17_x86_64-rocm6.3-shared.tar.gz"
    (archive := tmp_path / "aotriton" / name).parent.mkdir(parents=True)
    archive.write_text("kernels")
    kit.site(manifest, gpu={"archs": "gfx90a"})
    with serving(tmp_path) as server:
        text = aotriton(f"{server.url}/aotriton/").replace("b" * 64, file_digest(archive))
        project.commit({AOTRITON: text})
        kit.run("fetch", "--site", "test")
    kit.build("--offline", "--until", "hipify")
    assert (kit.tree("full-rocm") / "third_party/downloads" / name).read_text() == "kernels"
    assert server.url not in (kit.tree("full-rocm") / AOTRITON).read_text()
