"""Staff under umask 077 publish a module, and a user who shares no group with them works in it.

The staff member is `daemon`, the user is `nobody` and her colleague is `games`. None of them can
enter another's home.
"""

import json
import os
import pwd
import shutil
import subprocess
import sysconfig

import pytest
import yaml

from buildkit.cleanup.clean import CleanOptions, clean_site
from buildkit.machine.environment import Environment, pass_through
from buildkit.machine.tools import find_python
from buildkit.pipeline.operations import use_build
from buildkit.process import Runner
from buildkit.releases.pins import pins_of
from buildkit.releases.tool_copy import command_script, copy_tool
from tests import components
from tests.driver import output_of
from tests.launch.conftest import QUIET
from tests.releases.conftest import FakeSite, ago
from tests.releases.small_builds import small_build, wheel
from tests.support.test_module_tickets import other_mpi

JOB = "buildkit launch --submit --nodes 2 --time 20 -- python train.py"
TRAIN = """\
import socket, torch, torch.distributed as dist, tqdm

dist.init_process_group("mpi")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for _ in tqdm.trange(60, disable=True):
    x = torch.randn(32, 4)
    optimizer.zero_grad()
    (model(x) - x @ torch.arange(4.0)[:, None]).square().mean().backward()
    optimizer.step()
weights = [round(w, 2) + 0 for w in model.module.weight[0].tolist()]
print("trained", socket.gethostname(), dist.get_world_size(), weights, torch.__file__)
dist.destroy_process_group()
"""


class Account:
    def __init__(self, name, folder):
        self.entry, self.home = pwd.getpwnam(name), folder / name
        self.home.mkdir(0o700, exist_ok=True)
        self.own(self.home)

    def own(self, path):
        subprocess.run(
            ["chown", "-hR", f"{self.entry.pw_uid}:{self.entry.pw_gid}", path], check=True
        )

    def write(self, name, text):
        (self.home / name).write_text(text)
        self.own(self.home / name)

    def receive(self, path):
        """As an attachment to a mail."""
        self.own(shutil.copy(path, self.home))

    def bash(self, script, host=(), code=0):
        """In a fresh login, under umask 077. Returns both outputs as one."""
        ids = [f"--reuid={self.entry.pw_uid}", f"--regid={self.entry.pw_gid}", "--clear-groups"]
        script = f"umask 077; . {components.lmod()}/init/bash; set -e\n{script}"
        env = {name: value for name, value in pass_through(os.environ).items() if "XDG" not in name}
        env |= {"HOME": str(self.home), "USER": self.entry.pw_name, "LOGNAME": self.entry.pw_name}
        return output_of(
            [*host, components.program("setpriv"), *ids, "bash", "--norc", "-c", script],
            cwd=self.home,
            env=env | {"PATH": "/usr/bin:/bin", "TMPDIR": "/tmp"},
            code=code,
            timeout=3000,
        )


@pytest.fixture
def system_python():
    """The tests' own Python may be closed to other users."""
    python = find_python("/usr/bin/python3", Environment({}))
    components.require(python.abi == sysconfig.get_config_var("SOABI"), "/usr/bin/python3 as ours")
    return python


def test_the_module_is_all_that_a_user_needs(public, tmp_path, umask, system_python):
    """The build is a small FAKE, and root publishes it from a private manifest."""
    site, user = FakeSite(public / "apps"), Account("nobody", public)
    umask(0o077)
    site.path = site.path.rename(tmp_path / "test.yaml")
    site.path.write_text(site.path.read_text() + "permissions: {read: world}\n")
    build = small_build(site, "2.13.0-a", 1, [wheel(tmp_path, "torch", "1")], base=system_python)
    use_build(site.manifest(), site.env, build.id)
    script = f"""module use {site.home}/test/modules; module load pytorch-mpi/2.13.0
        eval "$(buildkit env --venv ~/env)"; python -c 'import torch; torch.main()'
        BUILDKIT_HOME=~/own buildkit launch --dry-run --set launch.launcher=srun -- true"""
    said = user.bash(script)
    assert f"{user.home}/env\n" in said and f"on build {build.id}" in said
    assert pins_of(build) == [str(user.home / "env")]

    # A copy of buildkit goes a month after another has replaced it, and never while it is in use.
    command, (copy,) = site.home / "test/bin/buildkit", site.home.glob("test/tools/*/bin")
    (former := copy.parent.with_name(16 * "0")).mkdir()
    assert not clean_site(site.manifest(), site.env, CleanOptions()).removed
    os.utime(command, (ago(31).timestamp(),) * 2)
    removed = clean_site(site.manifest(), site.env, CleanOptions()).removed
    assert [item.paths[0] for item in removed] == [former]


def usage(folder):
    """Bytes and inodes, as a quota counts them: folders too, and a hard-linked file once."""
    sizes = [["du", "--summarize", flag, folder] for flag in ("--block-size=1", "--inodes")]
    return [int(subprocess.check_output(command).split()[0]) for command in sizes]


@pytest.mark.slow
@pytest.mark.xdist_group("cluster")
def test_a_users_job_on_real_torch_outlasts_three_nights_and_clean(public, cluster, system_python):
    staff, user = Account("daemon", public), Account("nobody", public)
    apps, modules = public / "apps", public / "modules"
    apps.mkdir()
    (modules / "mpi").mkdir(parents=True)
    (modules / "mpi/1").write_text("#%Module\nsetenv SITE_MPI loaded\n")
    staff.write(
        "buildkit", command_script(copy_tool(staff.home / "tool", system_python, Runner({})))
    )
    (staff.home / "buildkit").chmod(0o700)
    staff.own(staff.home), staff.own(apps)
    manifest = {
        "extends": "local",
        "workspace": "${HOME}/workspace",
        "releases": str(apps / "pytorch"),
        "python": "/usr/bin/python3",
        "modules": [f"use {modules}", "mpi/1"],
        "mpi": components.mpi("openmpi"),
        "scheduler": {"kind": "slurm"},
        "launch": {"env": QUIET},
        "permissions": {"read": "world"},
        "clean": {"keep": 1, "grace": "0"},
        "nightly": {"clean": False},
    }
    home = apps / "pytorch/centre"

    def night(**changes):
        """The cluster has no route out, so the packages are fetched before, from outside."""
        staff.write("centre.yaml", yaml.safe_dump(manifest | changes))
        staff.bash("./buildkit fetch --site centre.yaml")
        assert staff.bash("./buildkit nightly --site centre.yaml", cluster.on()) == ""
        return (home / "current").resolve()

    load = f"module use {home}/modules; module load pytorch-mpi\n"
    activate = f'{load}eval "$(buildkit env --venv ~/env)"\n'

    def train():
        lines = user.bash(activate + JOB, cluster.on()).splitlines()
        return sorted(line.split(maxsplit=1)[1] for line in lines if line.startswith("trained"))

    first = night()
    assert "buildkit launch --submit" in user.bash(f"{load}module help pytorch-mpi/2.13.0")
    assert "env --venv" in user.bash(f"{load}pip install tqdm", code=1)
    user.bash(f"{activate}pip install tqdm")
    assert "`extras`" in user.bash(f"{activate}pip install torchvision", code=1)
    user.write("train.py", TRAIN)
    (torch,) = first.glob("lib/*/site-packages/torch/__init__.py")
    expected = [f"{node} 2 [0.0, 1.0, 2.0, 3.0] {torch}" for node in ("n1", "n2")]
    assert train() == expected

    # The second night compiles the backend again. The others add a package, which is quicker.
    whole = [a + b for a, b in zip(usage(home / "builds"), usage(home / "packages"), strict=True)]
    before, builds = usage(home), [first]
    manifest["build"] = {"env": {"CXXFLAGS": "-DSECOND"}}
    builds.append(night())
    added = [now - then for now, then in zip(usage(home), before, strict=True)]
    print(f"The first build takes {whole} bytes and inodes, and the second night adds {added}.")
    assert all(more < 0.05 * base for more, base in zip(added, whole, strict=True))
    for version in ("1.16.0", "1.17.0"):
        builds.append(night(extras={"six": {"prebuilt": True, "version": version}}))
    assert len(set(builds)) == 4

    done = json.loads(staff.bash("./buildkit clean --site centre.yaml --json"))
    assert {item["name"] for item in done["removed"]} == {build.name for build in builds[1:3]}
    assert train() == expected

    user.bash(f"{activate}buildkit env --export env.json")
    (colleague := Account("games", public)).receive(user.home / "env.json")
    restore = f'{load}eval "$(buildkit env --restore env.json --venv ~/env)"\n'
    where = "python -c 'import torch, tqdm; print(torch.__file__)'"
    assert colleague.bash(restore + where).endswith(f"{torch}\n")
    user.bash(f"{activate}buildkit unpin --build {first.name}")
    colleague.bash(f"{load}rm -r env; buildkit unpin --build {first.name}")

    with_uv = f"{activate}pip install uv; uv pip install torchmetrics; {where}"
    assert user.bash(with_uv).endswith(f"{torch}\n")
    moved = f"""{activate}eval "$(buildkit env --move)"; python -c 'import six, torch, tqdm'"""
    assert builds[3].name in user.bash(moved)
    staff.bash("./buildkit clean --site centre.yaml")
    assert list(home.glob("builds/*")) == [builds[3]]

    def ticket(name, job):
        """The user runs a job and sends its bundle. Returns what the staff's `diagnose` finds."""
        user.write("job.sh", activate + job)
        bundle = f"buildkit bundle --seconds 600 --script job.sh --log job.out --output {name}"
        user.bash(f"set +e; . ./job.sh >job.out 2>&1; {bundle}", cluster.on())
        staff.receive(user.home / name)
        found = json.loads(staff.bash(f"./buildkit diagnose --bundle {name} --json 2>err || true"))
        print(name, found["findings"][:1])
        return [finding["cause"] for finding in found["findings"]]

    assert ticket("healthy.tgz", JOB) == []
    assert (user.home / "job.out").read_text().count("trained n") == 2
    conda = other_mpi(public / "conda")
    wrong_mpi = f"export PATH={conda}:$PATH\nmpirun -n 2 python train.py"
    assert ticket("path.tgz", wrong_mpi)[0] == "launcher-mismatch"
    user.bash(f"{activate}pip install --force-reinstall --no-deps --no-compile torch")
    assert ticket("replaced.tgz", JOB)[0] == "torch-replaced"
