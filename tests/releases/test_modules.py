"""Modulefiles and activation scripts, through the real Lmod, Environment Modules and bash."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from buildkit.errors import InputError
from buildkit.machine.environment import Environment
from buildkit.pipeline.operations import use_build
from buildkit.releases.publication import Publisher
from buildkit.site.model import Launch
from buildkit.store.builds import Builds
from tests import components
from tests.releases.conftest import SYSTEMS, FakeSite, in_module_shell

PIECES = [*"\"'`$\\[]{}()<>;&|#!*?~%^=, \t\r\n\x1a", "é", "漢", "a", "--", "]]", "]===]", "\\\n"]
PIECES += ["$(touch ran)", "`touch ran`", "[exec touch ran]", '")os.execute("touch ran', "\nls\n"]
ALLREDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("mpi")
tensor = torch.arange(2, "cpu") + 1
dist.all_reduce(tensor)
print(f"{dist.get_world_size()} ranks: {tensor.data[1]}\\n", end="")
dist.destroy_process_group()
"""
#: The tests' Python may be closed to other users, so this loads the tool before it becomes one.
AS_COLLEAGUE = """
import contextlib, io, os, sys
from buildkit.cli.program import main
asked, sys.argv[1:] = sys.argv[1:], ["status", "--site", "test"]
with contextlib.redirect_stdout(io.StringIO()):
    main()
os.setgroups([]), os.setgid(4242), os.setuid(4243), os.umask(0o077)
sys.argv[1:] = asked
main()
"""


def variables(listing):
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


@pytest.mark.parametrize("system", [*SYSTEMS, "script"])
def test_values_and_paths_stay_text(tmp_path, system):
    dice = random.Random(2)
    locale = "C.UTF-8" if system == "environment-modules" else "C"  # Else it garbles accents.
    env = {f"V{n}": "".join(dice.choices(PIECES, k=dice.randint(1, 6))) for n in range(150)}
    env |= {f"ALONE{n}": piece for n, piece in enumerate(PIECES)}
    site = FakeSite(tmp_path / 'é "$(touch ran)" [x] it\'s')
    build, shelf = site.build("2.8.0-a", 1), Publisher(site.layout)
    shelf.offer(build, Launch.model_construct(env=env), replace=True)
    Builds(site.layout).make_current(build)
    shelf.offer(site.build("2.9.0-b", 0.5), Launch(), replace=True)
    if system == "script":
        system, script, argument = "lmod", '. "$1"', site.layout.current / "activate.sh"
    else:
        script = 'module use "$1"; module load pytorch-mpi'
        argument = shelf.lua_modules if system == "lmod" else shelf.tcl_modules
        env = {name: None if "\n" in value else value for name, value in env.items()}
    if system == "environment-modules":  # It lets the shell expand a lone tilde.
        env = {name: value for name, value in env.items() if value != "~"}
    listing = in_module_shell(
        system, f"{script}; env -0", argument, env={"LC_ALL": locale}, cwd=tmp_path
    )
    found = variables(listing)
    assert {name: found.get(name) for name in env} == env
    assert found["PATH"].startswith(f"{build.prefix}/bin:")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_sites_modules_come_and_go_with_it(site, system):
    for name in ("mine", "gcc/1", "gcc/2", "old", "new", "helper", "extra/mpi"):
        (path := site.home / "site-modules" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("#%Module\n")
    (site.home / "site-modules/extra").rename(site.home / "extra")
    commands = ["purge", "swap old new", "switch gcc/2", "load helper", "unload helper absent"]
    build = site.build("2.8.0-a", 1, modules=[*commands, f"use {site.home}/extra", "load mpi"])
    Publisher(site.layout).offer(
        build, Launch(env={"A": "b", "HF_TOKEN": "hush-1234"}), replace=True
    )
    show = 'echo "$LOADEDMODULES ${A-unset} ${HF_TOKEN-unset} ${PYTHONHOME-unset}"'
    script = f"""module use "$1/site-modules" "$1/test/modules"; module load mine old gcc/1
        for _ in 1 2; do module load pytorch-mpi; {show}; module unload pytorch-mpi; {show}; done
    """
    lines = in_module_shell(system, script, site.home, env={"PYTHONHOME": "/x"}).splitlines()
    assert lines == 2 * [
        "mine:new:gcc/2:mpi:pytorch-mpi/2.8.0-a b unset unset",
        "mine unset unset unset",
    ]


@pytest.mark.parametrize("system", SYSTEMS)
def test_the_default_is_current_and_a_shell_keeps_what_it_loaded(site, system):
    for number, name in enumerate(["2.7.0-a", "2.9.0-b", "2.8.0-c"]):
        site.build(name, 3 - number)
        use_build(site.manifest(), site.env, name)
    script = """module use "$1/modules"; module load pytorch-mpi; echo $VIRTUAL_ENV
        ln -sfn builds/2.7.0-a "$1/current"; command -v python; env | grep -c /current || true
        module unload pytorch-mpi; module load pytorch-mpi; echo $LOADEDMODULES
    """
    assert in_module_shell(system, script, site.home / "test").splitlines() == [
        f"{site.layout.builds}/2.8.0-c",
        f"{site.layout.builds}/2.8.0-c/bin/python",
        "0",
        "pytorch-mpi/2.7.0-a",
    ]
    asking = 'module use "$1/modules"; module help pytorch-mpi 2>&1'
    said = in_module_shell(system, asking, site.home / "test")
    assert "init_process_group('mpi')" in said and "env --venv" in said and "launch --" in said


@pytest.mark.parametrize("folder", ["plain", "a space"])
@pytest.mark.parametrize("system", SYSTEMS)
def test_a_version_stands_for_its_build_that_was_current_last(tmp_path, system, folder):
    site = FakeSite(tmp_path / folder)
    for number, name in enumerate(["2.8.0-c", "2.8.0-a", "2.9.0-c", "2.9.0-a"]):
        site.build(name, 5 - number)
        use_build(site.manifest(), site.env, name)
    shelf = Publisher(site.layout)
    shelf.offer(site.build("2.8.0-f", 1), Launch(), replace=False)  # A trial.

    def loaded(*versions):
        script = """module use "$1"; shift; for version; do
            module load pytorch-mpi/$version; echo ${BUILDKIT_BUILD##*/}; module unload pytorch-mpi
        done"""
        modules = shelf.lua_modules if system == "lmod" else shelf.tcl_modules
        return in_module_shell(system, script, modules, *versions).split()

    assert loaded("2.8.0", "2.9.0") == ["2.8.0-a", "2.9.0-a"]
    shelf.withdraw(Builds(site.layout).get("2.8.0-a"))
    Builds(site.layout).make_current(Builds(site.layout).get("2.9.0-c"))  # The link is enough.
    assert loaded("2.8.0", "2.9.0") == ["2.8.0-c", "2.9.0-c"]


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_renamed_module_has_the_sites_help_and_its_old_name_still_works(site, system):
    site.build("2.8.0-a", 2)
    use_build(site.manifest(), site.env, "2.8.0-a")
    text = 'Data is in $SCRATCH/[sets] "${HERE}".'
    settings = site.manifest("module.name=torch", f"module.help={text}").resolve({})[0]
    build = site.build("2.9.0-b", 1)
    Publisher(site.layout).publish(build, settings, Environment({}), replace=True)
    Publisher(site.layout).make_current(build)
    assert Publisher(site.layout).module_of(build) == "torch/2.9.0-b"
    script = """module use "$1/test/modules"; module help torch 2>&1
        module load pytorch-mpi; echo $LOADEDMODULES; module load torch || echo refused
        module purge; module load torch; echo $LOADEDMODULES"""
    said = in_module_shell(system, script, site.home)
    assert text in said
    assert said.split()[-3:] == ["pytorch-mpi/2.9.0-b", "refused", "torch/2.9.0-b"]


@pytest.mark.parametrize("name", ["a/b", "a b", "-a", "..", "a;b"])
def test_a_name_that_no_module_can_have_is_refused(site, name):
    with pytest.raises(InputError, match="write letters, digits and"):
        site.manifest(f"module.name={name}")


def test_only_proved_builds_and_current_are_offered(site):
    """These builds have no modulefiles at first, like those of the first release."""
    shelf, manifest = Publisher(site.layout), site.manifest()
    first, second = site.build("2.8.0-a", 3), site.build("2.8.0-b", 2)
    site.build("2.8.0-c", 1, "built")
    Builds(site.layout).make_current(first)
    with pytest.raises(InputError, match="only a proved build"):
        use_build(manifest, site.env, "2.8.0-c")
    assert not shelf.offered()
    shelf.offer(second, Launch(), replace=True)
    assert set(shelf.offered()) == {first, second}
    site.prove(first.id, 0.5, passes=False)
    use_build(manifest, site.env, second.id)
    names = {path.name for path in shelf.lua_modules.glob("*/*")}
    assert names == {".modulerc", "2.8.0-b", "2.8.0-b.lua"}


@pytest.fixture
def project_space():
    """A folder of group 4242, outside pytest's private one."""
    components.root()
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    os.chown(folder, 0, 4242)
    folder.chmod(0o2750)
    yield folder
    shutil.rmtree(folder)


def test_a_colleague_loads_a_build_made_under_umask_077_and_runs_two_ranks(
    kit, manifest, project_space
):
    releases, sites = project_space / "made/by/buildkit", project_space / "sites"
    (sites / "modules").mkdir(parents=True)
    (sites / "modules/site-mpi").write_text("#%Module\nsetenv SITE_MPI loaded\n")
    settings = {"workspace": str(kit.home), "releases": str(releases), "python": "/usr/bin/python3"}
    settings |= {"modules": ["use modules", "site-mpi"], "launch": {"env": {"TUNING": "^dc,x"}}}
    kit.sites = sites
    kit.env |= {"BUILDKIT_SITES": str(sites), "BUILDKIT_HOME": ""}
    kit.site(manifest, **settings)
    closed = ["sh", "-c", 'umask 077; exec "$@"', "sh"]
    made = kit.build("--json", wrapper=closed).json
    shutil.rmtree(made["logs"])
    assert not releases.stat().st_mode & 0o027

    colleague = {"user": 4243, "group": 4242, "extra_groups": [], "cwd": "/"}
    ranks = 'echo $SITE_MPI $TUNING; mpirun.openmpi --oversubscribe -np 2 python -c "$2"'
    load = 'module use "$1/modules"; module load pytorch-mpi'
    ways = [*((system, load) for system in SYSTEMS), ("lmod", '. "$1/current/activate.sh"')]
    for system, way in ways:
        said = in_module_shell(system, f"{way}; {ranks}", releases / "test", ALLREDUCE, **colleague)
        assert said.splitlines() == ["loaded ^dc,x", "2 ranks: 4.0", "2 ranks: 4.0"]

    def as_colleague(*arguments):
        command = [sys.executable, "-c", AS_COLLEAGUE, *arguments, "--site", "test"]
        env = {"BUILDKIT_SITES": str(sites), "HOME": str(sites), "USER": "ann"}
        return subprocess.check_output(command, env=env, cwd="/", text=True)

    as_colleague("pin", "--why", "a paper")
    (seen,) = json.loads(as_colleague("status", "--json"))["builds"]
    assert (seen["state"], seen["pinned_by"]) == ("proved", ["ann (a paper)"])

    # A proof that fails leaves current's users their module, as it was.
    modulefile = releases / "test/modules" / seen["module"]
    before = modulefile.read_text()
    broken = ["--set", "launch.args=--no-such-flag", "--set", "launch.env.TUNING=other"]
    kit.run("smoke", "--site", "test", *broken, code=6, env={"BUILDKIT_HOME": str(releases)})
    assert modulefile.read_text() == before

    project_space.chmod(0o700)
    assert f"chmod g+x {project_space}\n" in kit.run("status", "--site", "test").stdout
