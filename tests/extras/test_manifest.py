"""How `extras` may be written, and what the shipped recipes come to."""

import pytest

from buildkit.errors import InputError, SourceError
from buildkit.extras.fetch import ExtraPinner
from buildkit.extras.recipes import TargetTorch, choose_origin, compile_variables, read_recipe
from buildkit.pipeline.events import Reporter
from buildkit.site.extras import Extra
from buildkit.site.manifest import load_manifest
from buildkit.source.project import Project

TRITON_PINS = {
    ".ci/docker/ci_commit_pins/triton.txt": "c0ffee" * 6 + "abcd\n",
    ".ci/docker/triton_version.txt": "3.4.0\n",
}


@pytest.fixture
def extras(tmp_path):
    def load(own, inherited="[]", overrides=()):
        (tmp_path / "base.yaml").write_text(f"extends: local\nextras: {inherited}\n")
        (tmp_path / "own.yaml").write_text(f"extends: base\nextras: {own}\n")
        site, _ = load_manifest(str(tmp_path / "own.yaml"), {}, overrides).resolve({})
        return {
            name: extra.model_dump(exclude_defaults=True) for name, extra in site.extras.items()
        }

    return load


@pytest.mark.parametrize(
    "text",
    [
        "[mpi4py, triton]",
        "mpi4py, triton",
        "{mpi4py: {}, Triton: {}}",
        "\n  mpi4py:\n  triton:",
        "\n  - mpi4py\n  - triton: {}",
    ],
)
def test_names_in_any_form(extras, text):
    assert extras(text) == {"mpi4py": {}, "triton": {}}


def test_a_mapping_adds_and_removes_and_a_list_chooses(extras):
    inherited = "{mpi4py: {version: 4.10}, horovod: {}}"
    kept = {"mpi4py": {"version": "4.10"}, "triton": {}}
    assert extras("{triton: {}, horovod: null}", inherited) == kept
    assert extras("[mpi4py, triton]", inherited) == kept
    assert extras("[]", inherited) == {}
    changed = extras("[mpi4py, triton]", overrides=["extras.mpi4py.env.CFLAGS=-O0"])
    assert changed == {"mpi4py": {"env": {"CFLAGS": "-O0"}}, "triton": {}}


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[mpi4pi]", "did you mean mpi4py"),
        ("[torch]", "the build itself"),
        ("[--pre]", "not a package name"),
        ("[../x]", "not a package name"),
        ("[[mpi4py]]", "lines below it"),
        ("{mpi4py: 4.1}", "write keys below it"),
        ("{mpi4py: {verison: 4}}", "did you mean `version`"),
        ("{mpi4py: {version: --pre}}", "not a version"),
        ("{mpi4py: {folder: ../..}}", "outside the source"),
        ("{mpi4py: {supports: new}}", "not a range"),
        ("{mpi4py: {prebuilt: maybe}}", "extras.mpi4py.prebuilt"),
        ("{mpi4py: {source: {gti: x}}}", "did you mean `git`"),
        ("{mpi4py: {version: 4, source: {path: x}}}", "keep one"),
        ("{triton: {prebuilt: true, env: {A: b}}}", "env has no effect with prebuilt"),
    ],
)
def test_a_mistake_is_named_with_its_line(extras, text, advice):
    with pytest.raises(InputError, match=f"own.yaml:2: .*{advice}"):
        extras(text)


def origin(name, release, tree=None, **settings):
    torch = TargetTorch({"torch": release}, "none", {}, tree and Project(tree.get))
    return choose_origin(name, Extra(**settings), read_recipe(name), torch)


@pytest.mark.parametrize(
    ("torch", "tag"), [("2.6.0", "v0.21.0"), ("2.7.1", "v0.22.1"), ("2.14.1+cu130", "v0.29.1")]
)
def test_torchvision_is_the_release_that_goes_with_torch(torch, tag):
    assert origin("torchvision", torch).ref == tag


def test_triton_is_the_one_that_the_tree_pins():
    assert origin("triton", "2.8.0", TRITON_PINS).ref == "c0ffee" * 6 + "abcd"
    assert origin("triton", "2.8.0", TRITON_PINS, prebuilt=True) == "3.4.0"
    assert origin("triton", "2.8.0", TRITON_PINS, version="3.5.0").ref == "v3.5.0"
    with pytest.raises(SourceError, match="does not name a version of triton"):
        origin("triton", "2.8.0", dict.fromkeys(TRITON_PINS, "--upload-pack=x"))


def test_horovod_gets_the_sites_nccl_only_on_gpus():
    def variables(vendor, **known):
        torch = TargetTorch({"torch": "2.0.1"}, vendor, known, None)
        return compile_variables(Extra(env={"A": "{B}"}), read_recipe("horovod"), torch)

    on_gpus = variables("cuda", NCCL_LIB_DIR="/nccl/lib")
    assert (on_gpus["HOROVOD_GPU_OPERATIONS"], on_gpus["HOROVOD_NCCL_LIB"]) == ("NCCL", "/nccl/lib")
    assert "HOROVOD_NCCL_INCLUDE" not in on_gpus
    assert on_gpus["A"] == "{B}"
    assert "HOROVOD_GPU_OPERATIONS" not in variables("none")


def test_horovod_is_refused_on_a_newer_torch_before_anything_is_fetched():
    torch = TargetTorch({"torch": "2.8.0"}, "none", {}, None)
    pinning = ExtraPinner(torch, None, None, None, reporter=Reporter())
    with pytest.raises(SourceError, match=r"extras.horovod: It works with PyTorch <2.1"):
        pinning.pin({"horovod": Extra()})
