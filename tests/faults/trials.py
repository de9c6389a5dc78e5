"""A site on a small disk of its own, whose commands are made to fail and must then recover."""

import contextlib
import itertools
import json
import random
import re
import signal
import subprocess
import sys
from pathlib import Path

from buildkit.checks.doctor import CHECKS
from tests import components
from tests.driver import Kit
from tests.launch.conftest import QUIET
from tests.projects import make_standin

SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGKILL")
CAUSES = {"full disk": "no space|is full|not enough", "read-only": "read-only"}
_SIZE = "size=3g"


class Victim:
    def __init__(self, folder, holder):
        self.kit, self.project = Kit(folder), make_standin(folder / "remote")
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount", f"--wd={folder}"]
        #: The home as this process sees it.
        self.home = Path(f"/proc/{holder.pid}/root{self.kit.home}")
        self._revisions = itertools.count(2)
        self._moments = {}
        self._checks(skipped=True)
        self.run("build")

    def _checks(self, *, skipped):
        """They take a quarter of a trial, and matter only where the fault strikes among them."""
        source = {"git": self.project.url, "ref": "main"}
        skip = [check.name for check in CHECKS if check.is_for_compile and skipped]
        manifest = {"source": source, "mpi": components.mpi("openmpi"), "launch": {"env": QUIET}}
        self.kit.site(manifest, doctor={"skip": skip})

    def inside(self, *command):
        return subprocess.check_output([*self._enter, *map(str, command)], text=True).strip()

    def start(self, task, *arguments):
        return self.kit.start(task, "--site", "test", *arguments, wrapper=self._enter)

    def run(self, task, *arguments, code=0, plan=None):
        saboteur = [sys.executable, Path(__file__).with_name("saboteur.py"), json.dumps(plan)]
        wrapper = [*self._enter, *(saboteur if plan else [])]
        return self.kit.run(task, "--site", "test", *arguments, wrapper=wrapper, code=code)

    @property
    def current(self):
        return (self.home / "test/current").readlink().name

    def revision(self, build=None):
        python = self.kit.home / "test/builds" / (build or self.current) / "bin/python"
        return int(self.inside(python, "-IBc", "import torch; print(torch.revision)"))

    def push(self):
        """A new commit, whose build reports the number that this returns."""
        number, source = next(self._revisions), self.project.path / "csrc/tensor.c"
        text = re.sub(r"(revision\(void\) \{ return ).*;", rf"\g<1>{number};", source.read_text())
        self.project.commit({"csrc/tensor.c": text})
        return number

    def prepare(self, operation):
        """Returns the command, and the revision that `current` must have after it."""
        if operation == "use":
            builds = self.run("status", "--json").json["builds"]
            other = next(
                b["id"] for b in builds if b["state"] == "proved" and b["id"] != self.current
            )
            return ["use", "--build", other], self.revision(other)
        if operation == "first build":
            kept = ["!", "-name", "packages"]
            folders = [self.kit.home / "cache", self.kit.home / "test/trees"]
            self.inside(
                "find",
                *folders,
                "-mindepth",
                "1",
                "-maxdepth",
                "1",
                *kept,
                "-exec",
                "rm",
                "-r",
                "{}",
                "+",
            )
        return [operation.removeprefix("first ")], self.push()

    def moments(self, operation):
        """How many each step has."""
        if operation not in self._moments:
            notes = self.kit.folder / "moments.json"
            self._checks(skipped=False)
            self.run(*self.prepare(operation)[0], plan={"notes": str(notes)})
            self._moments[operation] = json.loads(notes.read_text())
        return self._moments[operation]

    def trial(self, seed, operation, fault, step=None):
        """Returns the step in which the fault struck."""
        chance, moments = random.Random(seed), self.moments(operation)
        step = step or chance.choice(sorted(moments))
        notes = self.kit.folder / "struck.json"
        notes.unlink(missing_ok=True)
        self._checks(skipped=step != "preflight")
        moment, delay = chance.randrange(moments[step]), chance.uniform(0, 0.6) ** 2
        # A command may end before a late moment comes. Then the step's first moment is taken.
        for timing in ({"moment": moment, "delay": delay}, {"moment": 0, "delay": 0}):
            plan = {"notes": str(notes), "fault": fault, "step": step, **timing}
            command, wanted = self.prepare(operation)
            before = self.revision()
            try:
                result = self.run(*command, plan=plan, code=None)
            finally:
                self._mend_disk(fault)
            if struck := json.loads(notes.read_text() or "null") if notes.exists() else None:
                break
        story = f"{plan} {struck}\n{result.text}"
        assert struck, story
        if result.code == 0:  # Too late to matter, or survived.
            assert fault in CAUSES or signal.getsignal(signal.Signals[fault]) != signal.SIG_IGN
            assert self.revision() == wanted, story
        elif fault in CAUSES:
            assert re.search(CAUSES[fault], result.text, re.I), story
        elif result.code < 0:  # Not caught: SIGKILL, or before or after the task itself.
            assert result.code == -signal.Signals[fault], story
        else:
            assert result.code == 128 + signal.Signals[fault] and fault in result.text, story
        assert fault == "SIGKILL" or not children_of(struck["pid"]), story

        assert self.revision() in (before, wanted), story
        self.run("smoke", "--build", self.current)
        assert not children_of(struck["pid"]), story
        self.run(*command)
        assert self.revision() == wanted, story
        return struck["step"]

    def _mend_disk(self, fault):
        if fault == "read-only" and "ro" in self.inside(
            "findmnt", "-no", "VFS-OPTIONS", self.kit.home
        ).split()[-1].split(","):
            self.inside("umount", "--lazy", self.kit.home)
        self.inside("mount", "-o", f"remount,{_SIZE}", self.kit.home)


def children_of(pid):
    """The programs that a run started, wherever they have moved since."""
    found = []
    for environ in (process / "environ" for process in Path("/proc").iterdir()):
        with contextlib.suppress(OSError):
            if f"BUILDKIT_CHILD_OF={pid}:".encode() in environ.read_bytes():
                found.append(environ.with_name("cmdline").read_bytes())
    return found


@contextlib.contextmanager
def victim_in(folder):
    components.root()
    (folder / "home").mkdir()
    script = f"mount -t tmpfs -o {_SIZE} none {folder}/home; echo up; exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "--mount", "sh", "-ec", script], **pipes) as holder:
        assert holder.stdout.readline() == b"up\n"
        yield Victim(folder, holder)
