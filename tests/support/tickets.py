"""Four tickets, acted out by two Unix users who cannot enter each other's home.

The user is `nobody` and the staff member is `daemon`. Lmod, the MPIs, git, CMake and pip's torch
are real. What is compiled is the FAKE torch in tests/standin. Every secret is made up.
"""

import compileall
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests import components
from tests.driver import ROOT, Kit, output_of
from tests.projects import make_standin

PYTHON = "/usr/bin/python3"
SECRETS = {
    name: f"made-up-{name}-7c41e9"
    for name in ("variable", "proxy", "build", "launch", "script", "bashrc", "file", "remote")
}
_TRAIN = """\
import sys

import torch.distributed as dist

dist.init_process_group("mpi")
print(f"rank {dist.get_rank()} of {dist.get_world_size()}", flush=True)
if dist.get_world_size() != 2:
    sys.exit("The ranks did not find each other.")
open(f"rank-{dist.get_rank()}", "w").close()
dist.destroy_process_group()
"""
_JOB = f"""\
#!/bin/bash
export WANDB_API_KEY={SECRETS["script"]}
echo "signing in with $WANDB_API_KEY and $HF_TOKEN"
"""


class Person(Kit):
    """A Kit whose commands run as another Unix user. `folder` is their home."""

    def __init__(self, name, desk):
        super().__init__(desk.folder / "home" / name)
        self.account, self._tool = pwd.getpwnam(name), desk.tool
        self.env = {
            key: value for key, value in self.env.items() if not key.startswith(("XDG", "TMPDIR"))
        } | {
            "HOME": str(self.folder),
            "USER": name,
            "LOGNAME": name,
            "PATH": f"{desk.tool.parent}:/usr/bin:/bin",
            "MODULEPATH": str(desk.modules),
        }
        self.write(".gitconfig", '[safe]\ndirectory = *\n[protocol "file"]\nallow = always\n')
        os.chown(self.sites, self.account.pw_uid, self.account.pw_gid)
        os.chown(self.folder, self.account.pw_uid, self.account.pw_gid)
        self.folder.chmod(0o700)

    @property
    def wrapper(self):
        ids = [f"--reuid={self.account.pw_uid}", f"--regid={self.account.pw_gid}"]
        return [components.program("setpriv"), *ids, "--clear-groups"]

    def start(self, *arguments, env=None, wrapper=()):
        # The tests' own command, which may lie in root's home, ends up as the shell's $0.
        own = [*wrapper, *self.wrapper, "sh", "-c", f'exec {self._tool} "$@"']
        return super().start(*arguments, env=env, wrapper=own)

    def write(self, name, text):
        (self.folder / name).write_text(text)
        os.chown(self.folder / name, self.account.pw_uid, self.account.pw_gid)

    def bash(self, script, code=0):
        """In a shell that has `module`. Returns both outputs as one."""
        return output_of(
            [*self.wrapper, "bash", "-ec", f". {components.lmod()}/init/bash\n{script}"],
            cwd=self.folder,
            env=self.env,
            code=code,
            timeout=900,
        )


@dataclass
class Ticket:
    #: In the staff member's home.
    bundle: Path
    #: What the user saw when making it.
    output: str
    user: Person
    #: Their site `test` is the cluster's: the same source, with the module openmpi/4.1.
    staff: Person


class Helpdesk:
    def __init__(self, folder):
        for name in ("cmake", "ninja", "g++", "git"):
            components.program(name)
        self.folder, self.modules = folder, folder / "modules"
        folder.chmod(0o755)
        self.tool = self._install_tool()
        self.project = make_standin(folder / "remote")
        witness = 'file(WRITE "$ENV{HOME}/seen-by-cmake" "$ENV{DEPLOY_TOKEN}")\n'
        self.project.edit(
            "CMakeLists.txt", "add_library(torch_cpu", f"{witness}add_library(torch_cpu"
        )
        self._link_mpi("openmpi", "4.1")
        self._link_mpi("mpich", "4.0")
        self.manifest = {
            "modules": ["openmpi/4.1"],
            "source": {"git": self.project.url, "ref": "main"},
            "mpi": {},
        }
        self.user, self.staff = Person("nobody", self), Person("daemon", self)
        self.staff.site(self.manifest)
        self.user.site(
            self.manifest,
            build={"env": {"DEPLOY_TOKEN": SECRETS["build"]}},
            launch={"env": {"RESULTS_PASSWORD": SECRETS["launch"]}},
        )
        self.user.env |= {
            "HF_TOKEN": SECRETS["variable"],
            "ftp_proxy": f"http://nobody:{SECRETS['proxy']}@127.0.0.1:9",
        }
        self.user.write("train.py", _TRAIN)
        self.user.write(".bashrc", f"MY_PASSWORD={SECRETS['bashrc']} source ~/venv/bin/activate\n")
        self._tickets = {}

    def ticket(self, name):
        if name not in self._tickets:
            self._tickets[name] = None
            output = getattr(self, f"_{name.replace('-', '_')}")()
            made, attached = (one.folder / f"{name}.tar.gz" for one in (self.user, self.staff))
            assert made.stat().st_mode & 0o777 == 0o600
            shutil.copyfile(made, attached)
            self._tickets[name] = Ticket(attached, output, self.user, self.staff)
        assert self._tickets[name], f"the ticket {name} failed in an earlier test"
        return self._tickets[name]

    def _wrong_module(self):
        """A proved build on Open MPI. The job loads MPICH, and makes the bundle as it fails."""
        self.user.build()
        (self.user.folder / "seen-by-cmake").rename(self.user.folder / "seen-by-the-first-build")
        job = """\
eval "$(buildkit env --site test)"
module load mpich/4.0
mpirun -n 2 python train.py >job.out 2>&1 ||
    buildkit bundle --site test --script job.sh --log job.out \\
        --seconds 600 --output wrong-module.tar.gz
"""
        self.user.write("job.sh", _JOB + job)
        return self.user.bash(". ./job.sh")

    def _local_edit(self):
        """A build of the user's checkout fails to compile. They edit on before they ask."""
        self.user.write("edit.c", "int tuned(void) { return undeclared_factor; }\n")
        self.user.bash(
            f"""git clone -q --recursive {self.project.url} edited
            cat edit.c >>edited/csrc/tensor.c
            echo '// tuned' >>edited/third_party/outer/third_party/inner/inner.h
            echo API_KEY={SECRETS["file"]} >edited/.env"""
        )
        self.user.build("--source", "edited", code=5)
        self.user.bash("echo '// after the build' >>edited/csrc/collectives.cpp")
        return self.user.bash(
            "buildkit bundle --site test --seconds 600 --output local-edit.tar.gz"
        )

    def _pip_torch(self):
        """pip's torch has no MPI. The user has nothing but the collector and Python 3.6."""
        self.user.write("pip-job.sh", _JOB + "mpirun -n 1 stock/bin/python train.py\n")
        self.user.bash(
            f"""python3 -m venv --without-pip stock
            {self.folder}/tool/bin/python -m pip --python stock/bin/python install -qq \\
                --no-compile --no-cache-dir torch==2.13.0"""
        )
        self.user.bash("module load openmpi; . ./pip-job.sh >pip-job.out 2>&1", code=1)
        return self.user.bash(
            f"""module load openmpi
            {self._collector} --python stock/bin/python --script pip-job.sh --log pip-job.out \\
                --seconds 600 --output pip-torch.tar.gz"""
        )

    def _lost_libmpi(self):
        """A build by hand works, until the cluster's MVAPICH loses its library."""
        self._copy_mvapich()
        build = f"""\
module load mvapich/4.1
git clone -q --recursive {self.project.url} by-hand
cd by-hand
git remote add fork https://nobody:{SECRETS["remote"]}@example.invalid/pytorch
export USE_DISTRIBUTED=1 USE_MPI=1 USE_CUDA=0 CXXFLAGS=-O1
python3 setup.py build
"""
        self.user.write("install.sh", build)
        self.user.write(
            "hand-job.sh", _JOB + "module load mvapich/4.1\nmpirun -n 2 hand/bin/python train.py\n"
        )
        worked = self.user.bash(
            """python3 -m venv --without-pip hand
            echo ~/by-hand >"$(echo hand/lib/*/site-packages)/torch.pth"
            (. ./install.sh)
            . ./hand-job.sh"""
        )
        assert "rank 1 of 2" in worked
        for library in (self.mvapich / "lib").glob("libmpi.so*"):
            library.unlink()
        return self.user.bash(
            """. ./hand-job.sh >hand-job.out 2>&1 ||
            buildkit bundle --python hand/bin/python --script install.sh --script hand-job.sh \\
                --log hand-job.out --seconds 600 --output lost-libmpi.tar.gz"""
        )

    @cached_property
    def _collector(self):
        self.staff.run("bundle", "--collector", ".")
        sent = shutil.copy(self.staff.folder / "collector.py", self.user.folder)
        return f"{components.conda_prefix('python36')}/bin/python {sent}"

    def _install_tool(self):
        """A copy that others can run, on the system's Python."""
        tag = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.version_info[:2])"])
        components.require(tag.decode().strip() == str(sys.version_info[:2]), f"{PYTHON} as ours")
        venv = self.folder / "tool"
        subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
        packages = next(venv.glob("lib/*/site-packages"))
        skipped = shutil.ignore_patterns("*.pth", "mypy*", "*__mypyc*", "*pytest*", "buildkit")
        ours = sysconfig.get_path("purelib")
        shutil.copytree(ours, packages, ignore=skipped, dirs_exist_ok=True)
        shutil.copytree(ROOT / "buildkit", packages / "buildkit")
        for name in ("sites", "patches"):
            shutil.copytree(ROOT / name, packages / "buildkit/shipped" / name)
        compileall.compile_dir(packages / "buildkit", quiet=2)  # Its users cannot write there.
        command = self.folder / "bin/buildkit"
        command.parent.mkdir()
        command.write_text(f"#!{venv}/bin/python\nfrom buildkit.cli.program import main\nmain()\n")
        command.chmod(0o755)
        return command

    def _module(self, name, version):
        prefix = self.folder / "apps" / f"{name}-{version}"
        (prefix / "bin").mkdir(parents=True)
        (self.modules / name).mkdir(parents=True)
        (self.modules / name / version).write_text(f"#%Module\nprepend-path PATH {prefix}/bin\n")
        return prefix

    def _link_mpi(self, name, version):
        prefix = self._module(name, version)
        for program in ("mpicc", "mpicxx", "mpirun", "mpiexec"):
            (prefix / "bin" / program).symlink_to(components.program(f"{program}.{name}"))
        if name == "mpich":  # Hydra looks for it beside itself.
            (prefix / "bin/hydra_pmi_proxy").symlink_to(components.program("hydra_pmi_proxy"))

    def _copy_mvapich(self):
        """With a libmpi of its own to lose. No other MPI here has a library of that name."""
        real = components.conda_prefix("mvapich")
        prefix = self.mvapich = self._module("mvapich", "4.1")
        (prefix / "include").symlink_to(real / "include")
        (prefix / "lib").mkdir()
        for library in (real / "lib").glob("*.so*"):
            if library.name.startswith("libmpi"):
                shutil.copy(library, prefix / "lib", follow_symlinks=False)
            else:
                (prefix / "lib" / library.name).symlink_to(library)
        for name in ("mpirun", "mpiexec", "hydra_pmi_proxy", "mpichversion"):
            (prefix / "bin" / name).symlink_to(real / "bin" / name)
        for name in ("mpicc", "mpicxx"):
            text = (real / "bin" / name).read_text().replace(str(real), str(prefix))
            (prefix / "bin" / name).write_text(text.replace("x86_64-conda-linux-gnu-", ""))
            (prefix / "bin" / name).chmod(0o755)
