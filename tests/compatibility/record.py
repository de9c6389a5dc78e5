"""Freezes a release: `python -m tests.compatibility.record COMMIT`, as root on Debian 12.

It installs that commit, lets it work on the stand-in, and writes tests/data/COMMIT. The work is
done on the test cluster's /srv, so that nothing in the result names the machine that made it.
"""

import hashlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import yaml

from tests.cluster import NODES, running_cluster
from tests.compatibility.frozen import DATA, MOUNT, key_paths
from tests.driver import ROOT
from tests.projects import git, make_standin

ENVIRON = {
    "PATH": "/usr/bin:/bin",
    "HOME": f"{MOUNT}/user",
    "BUILDKIT_HOME": f"{MOUNT}/home",
    "BUILDKIT_SITES": f"{MOUNT}/sites",
    "PIP_CONFIG_FILE": "/dev/null",
    "PIP_NO_INDEX": "1",
    "PIP_FIND_LINKS": f"{MOUNT}/wheels",
}
PATCH = """\
--- a/torch/distributed.py
+++ b/torch/distributed.py
@@ -1,1 +1,2 @@
+# Patched.
 {first_line}
"""
#: The tests repeat these in order, on the stored files. OLDER is the build before `current`.
COMMANDS = """\
sites --json
status --site test --json
status --site queue --json
status --site queue --follow --json
cancel --site test --json
plan --site test --json
plan --site absent --json
build --site test --until never --json
diagnose --log failed.log --json
diagnose --bundle ticket.tar.gz --json
diff ticket.tar.gz home/test/builds/OLDER/record.json --json
diff home/test/current/record.json home/test/current/record.json --json
reproduce ticket.tar.gz --dry-run --json
reproduce ticket.tar.gz --json
launch --site test --per-node 2 --dry-run --json -- python train.py
clean --site test --dry-run --json
bundle --site test --output new.tar.gz --json
bundle --collector collector.py --json
init --extends test --name child --output child.yaml --json
doctor --site test --json
smoke --site test --json
smoke --site test --set launch.launcher=srun --json
build --site test --set compilers.cxx=absent --json
build --site test --ref absent --json
fetch --site test --to carried --json
nightly --site test --json
build --site test --json
build --site test --ref broken --json
smoke --site test --set launch.args=[--no-such-option] --json
"""


class Recorder:
    def __init__(self, folder, cluster):
        self.folder, self.cluster = folder, cluster

    def run(self, line, code=0):
        variables = [f"{name}={value}" for name, value in ENVIRON.items()]
        command = ["env", "-C", MOUNT, *variables, MOUNT / "tool/bin/buildkit", *line.split()]
        done = subprocess.run(
            [*self.cluster.on(), *command],
            cwd="/",
            env={"PATH": ENVIRON["PATH"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(done.returncode, line, flush=True)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def install(self, commit):
        with tempfile.TemporaryDirectory() as source:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            wheel = [sys.executable, "-m", "pip", "wheel", "-qq", "-w", self.folder / "wheels"]
            subprocess.run([*wheel, source, "pip", "setuptools", "wheel", "six"], check=True)
        self.cluster.run("head", "/usr/bin/python3", "-m", "venv", MOUNT / "tool")
        install = ["install", "--isolated", "--no-index", "--find-links", MOUNT / "wheels"]
        self.cluster.run("head", MOUNT / "tool/bin/pip", *install, "torch-mpi-buildkit")

    def write_files(self):
        """Leaves a file of every stored format. Returns the id of the older of two builds."""
        folder, project = self.folder, make_standin(self.folder / "remote")
        first_line = (project.path / "torch/distributed.py").read_text().splitlines()[0]
        site = {
            "source": {"git": f"file://{MOUNT}/remote/pytorch", "ref": "main"},
            "patches": ["comment.patch"],
            "mpi": {"cc": "/usr/bin/mpicc.openmpi"},
            "build": {"env": {"USE_XNNPACK": 0}},
            "cache": {"wheels": f"{MOUNT}/shared-wheels"},
            "launch": {"env": {"OMPI_MCA_mpi_yield_when_idle": "1"}},
        }
        for name in ("sites", "user"):
            (folder / name).mkdir()
        (folder / "sites/comment.patch").write_text(PATCH.format(first_line=first_line))
        (folder / "sites/test.yaml").write_text(yaml.safe_dump(site))
        (folder / "sites/queue.yaml").write_text("extends: test\nscheduler: {kind: slurm}\n")
        older = json.loads(self.run("build --site test --json").stdout)["id"]
        self.run(f"env --site test --venv {MOUNT}/my-env")
        self.run("pin --site test --why paper")
        project.commit({"csrc/tensor.c": "#error This commit is broken.\n"})
        git(project.path, "tag", "broken")
        self.run("nightly --site test --hook cat>notice.json", code=5)
        shutil.copy(max(folder.glob("home/test/runs/*/compile.log")), folder / "failed.log")
        git(project.path, "checkout", "HEAD~", "csrc")
        project.edit("csrc/tensor.c", "return INNER_REVISION", "return 7")
        self.run("nightly --site test")
        self.run("bundle --site test --output ticket.tar.gz")
        self.run("fetch --site test --to carried-then --arch x86_64")
        self.run("reproduce ticket.tar.gz --yes --workspace reproduction")
        self.run("build --site queue --detach")
        shutil.copy(folder / "home/queue/holder.json", folder / "holder.json")
        self.run("status --site queue --follow")
        clone = ["git", "-c", "protocol.file.allow=always", "clone", "--recursive"]
        self.cluster.run("head", *clone, MOUNT / "remote/pytorch", MOUNT / "checkout")
        self.run(f"fetch --site test --source {MOUNT}/checkout")
        git(project.path, "archive", f"--output={folder}/source.tar.gz", "HEAD")
        checksum = hashlib.sha256((folder / "source.tar.gz").read_bytes()).hexdigest()
        site["source"] = {"archive": f"{MOUNT}/source.tar.gz", "sha256": checksum}
        (folder / "sites/archive.yaml").write_text(yaml.safe_dump(site))
        self.run("fetch --site archive")
        return older

    def archive(self, path):
        """Without the tool, other projects' code, and the caches that hold no stored format."""
        left_out = ["./tool", "./wheels", "./user", "./checkout", "./reproduction/workspace"]
        left_out += [f"./home/cache/{name}" for name in ("ccache", "tools", "venvs")]
        left_out += ["__pycache__", "hooks/*.sample", "mpi-include", "CMakeFiles/FindMPI"]
        for wheel in (self.folder / "wheels").iterdir():
            names = zipfile.ZipFile(wheel).namelist()
            tops = {name.partition("/")[0] for name in names if ".dist-info/" not in name}
            texts = [name for name in names if re.search(r"dist-info/(?!RECORD)", name)]
            left_out += [wheel.name, *(f"site-packages/{name}" for name in (*tops, *texts))]
        options = ["--sort=name", "--numeric-owner", *(f"--exclude={name}" for name in left_out)]
        subprocess.run(["tar", "-cJf", path, *options, "-C", self.folder, "."], check=True)

    def interface(self, older):
        tasks = {}
        for task in re.findall(r"^  (\w+)  ", self.run("--list").stdout, re.M):
            shown = self.run(f"{task} --help").stdout
            flags = re.findall(r"^  (--?[\w-]+(?:[= ][A-Z]{3,}\b)?)", shown, re.M)
            tasks[task] = {"usage": shown.splitlines()[0].split()[3:-1], "flags": flags}
        commands = []
        for line in COMMANDS.replace("OLDER", older).splitlines():
            done = self.run(line, code=None)
            keys = " ".join(sorted(key_paths(json.loads(done.stdout))))
            commands.append({"line": line, "exit": done.returncode, "keys": keys})
        return {"older": older, "tasks": tasks, "commands": commands}


def main(commit):
    (DATA / commit).mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, running_cluster() as cluster:
        for host in ("head", *NODES):
            cluster.run(host, "mount", "--bind", folder, MOUNT)
        recorder = Recorder(Path(folder), cluster)
        recorder.install(commit)
        older = recorder.write_files()
        recorder.archive(DATA / commit / "files.tar.xz")
        text = json.dumps(recorder.interface(older), indent=1)
        (DATA / commit / "interface.json").write_text(text + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
