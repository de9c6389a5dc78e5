import pytest

from buildkit.errors import PreflightError
from buildkit.machine.modules import load_modules, module_versions
from tests import components


@pytest.fixture(params=["lmod", "environment-modules"])
def load(request, tmp_path):
    """Lmod is found from cron's environment, and Environment Modules through MODULESHOME."""
    environ = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    if request.param == "lmod":
        components.lmod()
    else:
        environ["MODULESHOME"] = str(components.conda_prefix(request.param))
    for name in ("one", "two", "three"):
        lines = f"setenv {name.upper()} {{a 'b' $c}}\nprepend-path PATH /opt/{name}/bin"
        (tmp_path / name).write_text(f"#%Module\n{lines}\n")
    return lambda *commands, **more: load_modules([f"use {tmp_path}", *commands], environ | more)


def test_load_unload_and_swap(load):
    environment = load("load one two", "unload one", "swap two three", ONE="mine")
    assert set(environment.from_modules) == {"THREE", "PATH", "LOADEDMODULES"}
    assert environment.variables["THREE"] == "a 'b' $c"
    assert environment.variables["ONE"] == "mine"
    assert environment.search_path.startswith("/opt/three/bin:")
    assert "ONE" not in environment.runner().env


def test_a_manifest_reads_the_users_export_and_children_get_the_modules_value(load, tmp_path):
    environment = load("load one", ONE="mine")
    assert (environment.variables["ONE"], environment.runner().env["ONE"]) == ("mine", "a 'b' $c")
    (tmp_path / "other").write_text("#%Module\nsetenv ONE stale\n")
    shell = {"ONE": "stale", "LOADEDMODULES": "other", "MODULEPATH": str(tmp_path)}
    assert load("load one", **shell).variables["ONE"] == "a 'b' $c"
    assert load("load one", **shell | {"ONE": "mine"}).variables["ONE"] == "mine"


def test_a_missing_module_is_named(load):
    with pytest.raises(PreflightError, match=r"`module load absent/1\.0` failed"):
        load("load one", "load absent/1.0", "load two")


def test_a_name_never_becomes_a_command(load, tmp_path):
    with pytest.raises(PreflightError):
        load(f"load '$(touch {tmp_path}/ran)'")
    assert not (tmp_path / "ran").exists()


def test_a_missing_version_lists_those_that_the_site_has(load, tmp_path):
    for module in ("nccl/12.10", "nccl/12.4", "nccl-tests/1.0", "nccl/.hidden"):
        (tmp_path / module).parent.mkdir(exist_ok=True)
        (tmp_path / module).write_text("#%Module\n")
    (tmp_path / "nccl/.version").write_text("#%Module\nset ModulesVersion 12.4\n")
    with pytest.raises(PreflightError) as refusal:
        load("load one nccl/2.19.3")
    assert "This machine has nccl/12.4, nccl/12.10. " in refusal.value.fix


def test_a_module_behind_its_compiler_is_found_in_lmods_hierarchy(tmp_path):
    components.lmod()
    files = {"core/gcc/13": f"prepend-path MODULEPATH {tmp_path}/gcc13", "gcc13/nccl/12.4": ""}
    for name, line in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(f"#%Module\n{line}\n")
    environ, use = {"HOME": str(tmp_path)}, f"use {tmp_path}/core"
    assert module_versions("nccl", [use, "load gcc/13"], environ) == ["nccl/12.4"]
    with pytest.raises(PreflightError) as refusal:
        load_modules([use, "load nccl/12.4"], environ)
    assert "has nccl/12.4, but other modules must be loaded first" in refusal.value.fix
