"""A secret is in no log, command line, script or mail. Every secret here is made up.

strace records the command line of each program that a task starts, however briefly it runs.
"""

import base64
import gzip
import hashlib
import io
import os
import secrets
import shutil
import subprocess
import sys
import zipfile
from urllib.parse import quote

import pytest

from buildkit.cli.tasks import TASKS
from tests import components
from tests.driver import Kit
from tests.launch.conftest import QUIET
from tests.nightly.login_node import login_node
from tests.private_server import serving_privately
from tests.projects import SKIP_PROBES, Repository, git, make_standin

#: Those that the server asks for, by its top folders.
LOGINS = ("git", "extra", "archive", "index", "torch", "requirement", "cache", "webhook")
OTHERS = ("query", "hook_path", "proxy", "module", "build", "extra_env", "launch", "flag", "typed")
#: The only files that may hold a secret, and only if nobody but their owner can read them.
PRIVATE_FILES = (
    "jobs/*/settings.json",  # The resolved manifest, for a build's jobs.
    "jobs/*/flags.json",  # The values of --set and -x, for `launch --submit`.
    "buildkit/secrets/*.sh",  # What `env` sources for a secret that the manifest itself holds.
    "*@login1.sh",  # The variables, for cron, which starts with none.
    "reproductions/*/test.yaml",  # The user's manifest with the staff member's own secrets.
)
_BACKEND = """\
import os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    print("signing with", os.environ["SIGNING_TOKEN"])
    with zipfile.ZipFile(f"{folder}/tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        metadata = "Metadata-Version: 2.1\\nName: tiny\\nVersion: 1.0"
        wheel.writestr("tiny-1.0.dist-info/METADATA", metadata)
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "tiny.py,,")
    return "tiny-1.0-py3-none-any.whl"
"""
_PYPROJECT = """\
build-system = {requires = [], build-backend = "backend", backend-path = ["."]}
project = {name = "tiny", version = "1.0"}
"""
#: It shows that its secrets arrived by printing them backwards, and then what `ps` would show.
_RANK = """\
import contextlib, os, pathlib
print(os.environ["RESULTS_PASSWORD"][::-1], os.environ["WANDB_API_KEY"][::-1])
for process in pathlib.Path("/proc").iterdir():
    with contextlib.suppress(OSError):
        print((process / "cmdline").read_bytes())
"""


class Planted:
    """A site with a secret in each place that takes one, and all that its tasks have shown."""

    def __init__(self, folder, server, values):
        self.kit, self.server, self.values = Kit(folder / "user"), server, values
        self.shown, self.tasks, self._trace = {}, set(), folder / "trace"
        self.project = make_standin(folder / "served/git")
        (self.kit.folder / "tmp").mkdir()
        # With this setting, git would save any password that it is given.
        (self.kit.folder / ".gitconfig").write_text("[credential]\nhelper = store\n")
        self.kit.env = {k: v for k, v in self.kit.env.items() if not k.startswith("PIP_")} | {
            **{f"{name.upper()}_TOKEN": quote(value, safe="") for name, value in values.items()},
            "HOME": str(self.kit.folder),
            "TMPDIR": str(self.kit.folder / "tmp"),
            "PIP_CONFIG_FILE": "/dev/null",
            "no_proxy": "127.0.0.1",
        }

    def address(self, top, path, *, in_manifest=True):
        password = f"${{{top.upper()}_TOKEN}}"
        password = password if in_manifest else quote(self.values[top], safe="")
        return f"http://ada:{password}@{self.server.address}/{top}/{path}"

    def run(self, task, *arguments, wrapper=(), **options):
        strace = [components.program("strace"), "-f", "-qq", "--seccomp-bpf", "-s", "99999"]
        strace += ["-e", "trace=execve", "-e", "signal=none", "-o", str(self._trace)]
        result = self.kit.run(task, *arguments, wrapper=[*wrapper, *strace], **options)
        name = f"{task} (run {len(self.shown) // 2 + 1})"
        self.tasks.add(task)
        self.shown[f"the output of {name}"] = os.fsencode(result.text)
        # The first line is the command as the user typed it.
        self.shown[f"a command line of {name}"] = self._trace.read_bytes().partition(b"\n")[2]
        return result

    def leaks(self):
        texts = self.shown | {
            f"request {n}": body for n, (_, body) in enumerate(self.server.received)
        }
        for path in self.kit.folder.rglob("*"):
            if path.is_symlink() or not path.is_file():
                continue
            if not (any(map(path.match, PRIVATE_FILES)) and path.stat().st_mode & 0o077 == 0):
                texts[str(path)] = _unpacked(path.read_bytes())
        return [
            f"{name} in {place}: {text[max(0, at - 100) : at + 40]}"
            for name, value in self.values.items()
            for form in (
                value.partition("@")[0].encode(),
                base64.b64encode(f"ada:{value}".encode()),
            )
            for place, text in texts.items()
            if (at := text.find(form)) >= 0
        ]


def _unpacked(data):
    if data.startswith(b"\x1f\x8b"):
        return gzip.decompress(data)
    if data.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return data


@pytest.fixture
def planted(tmp_path, shared):
    # Their shapes give nothing away, and one needs escaping in an address.
    values = {name: f"made-up-{secrets.token_hex(8)}" for name in (*LOGINS, *OTHERS)}
    values["git"] += "@/'"
    wheels = shared / "index-wheels"
    if not wheels.exists():
        download = [sys.executable, "-m", "pip", "download", "-qq", "--dest", tmp_path / "wheels"]
        subprocess.run([*download, "setuptools", "wheel", "six", "pip"], check=True)
        shutil.copytree(tmp_path / "wheels", wheels, dirs_exist_ok=True)
    for wheel in wheels.iterdir():
        for top in ("index", "requirement"):
            (tmp_path / "served" / top / wheel.name.split("-")[0]).mkdir(parents=True)
            shutil.copy(wheel, tmp_path / "served" / top / wheel.name.split("-")[0])
    with serving_privately(tmp_path / "served", values) as server:
        planted = Planted(tmp_path, server, values)
        planted.kit.env["PIP_INDEX_URL"] = planted.address("index", "", in_manifest=False)
        yield planted


def test_a_token_in_the_sources_address_reaches_only_the_server(planted):
    source = {"git": planted.address("git", "pytorch"), "ref": "main"}
    planted.kit.site({"source": source, "mpi": components.mpi("openmpi")})
    planted.run("fetch", "--site", "test")
    assert len(planted.kit.last_lock()["source"]["submodules"]) == 2
    assert planted.leaks() == []


def test_an_indexs_token_stays_hidden_while_pip_builds_a_source_package(planted, tmp_path):
    pyproject = _PYPROJECT.replace("requires = []", 'requires = ["six"]')
    files = {"backend.py": _BACKEND.replace('environ["SIGNING_TOKEN"]', "name")}
    package = Repository(tmp_path / "tiny", files | {"pyproject.toml": pyproject})
    (index := tmp_path / "served/index/tiny").mkdir()
    git(package.path, "archive", "--prefix=tiny-1.0/", f"--output={index}/tiny-1.0.tar.gz", "HEAD")
    manifest = {"source": {"git": planted.project.url}, "mpi": components.mpi("openmpi")}
    planted.kit.site(manifest, build={"requires": ["tiny"]})
    planted.run("fetch", "--site", "test")
    assert b"--prefix" in planted.shown["a command line of fetch (run 1)"]  # The second pip's.
    assert planted.leaks() == []


def _write_sites(planted, served):
    kit, values, project = planted.kit, planted.values, planted.project
    printing = 'message(STATUS "deploying as $ENV{DEPLOY_TOKEN} and $ENV{LICENSE_KEY}")\n'
    project.edit("CMakeLists.txt", "add_library(torch_cpu", f"{printing}add_library(torch_cpu")
    project.commit({f"torch/csrc/distributed/c10d/ProcessGroupMPI.{x}": "" for x in ("cpp", "hpp")})
    Repository(served / "extra/tiny", {"backend.py": _BACKEND, "pyproject.toml": _PYPROJECT})
    (served / "modules").mkdir()
    (served / "modules/licence").write_text(f"#%Module\nsetenv LICENSE_KEY {values['module']}\n")
    (six,) = served.glob("requirement/six/*")
    hook = f"{values['hook_path']}?token={values['query']}"
    kit.env |= {
        "MODULESHOME": str(components.lmod()),
        "MODULEPATH": str(served / "modules"),
        "MODULE_TOKEN": None,
        "https_proxy": f"http://ada:{values['proxy']}@{planted.server.address}",
        "BUILDKIT_WEBHOOK": planted.address("webhook", hook, in_manifest=False),
    }
    for name in (
        "INDEX",
        "WEBHOOK",
        "HOOK_PATH",
        "PROXY",
        "FLAG",
        "TYPED",
    ):  # No variable's name gives these away.
        del kit.env[f"{name}_TOKEN"]
    manifest = {
        "modules": ["licence"],
        "source": {"git": planted.address("git", "pytorch"), "ref": "main"},
        "mpi": components.mpi("openmpi"),
        "build": {
            "env": {"DEPLOY_TOKEN": "${BUILD_TOKEN}"},
            "requires": [f"six @ {planted.address('requirement', f'six/{six.name}')}"],
            "index": planted.address("torch", ""),
        },
        "cache": {
            "wheels": str(kit.folder / "shared-wheels"),
            "env": {"CCACHE_REMOTE_STORAGE": planted.address("cache", "")},
        },
        "launch": {"env": QUIET | {"RESULTS_PASSWORD": "${LAUNCH_TOKEN}"}},
        "extras": {
            "tiny": {
                "source": {"git": planted.address("extra", "tiny")},
                "env": {"SIGNING_TOKEN": "${EXTRA_ENV_TOKEN}"},
                "needs_torch": False,
            }
        },
    }
    kit.site(manifest)
    kit.site(manifest, "queue", scheduler={"kind": "slurm"}, doctor=SKIP_PROBES)
    archive = served / "archive/source.tar"
    archive.parent.mkdir()
    git(project.path, "archive", f"--output={archive}", "HEAD")
    source = {
        "archive": planted.address("archive", "source.tar?token=${QUERY_TOKEN}"),
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
    }
    kit.site(manifest | {"source": source, "extras": {}}, "archive")
    (kit.folder / "rank.py").write_text(_RANK)


def _use_the_build(planted, build):
    run, site, values = planted.run, "--site=test", planted.values
    flag = f"WANDB_API_KEY={values['flag']}"
    by_name = {"WANDB_API_KEY": values["flag"]}
    ranks = run(
        "launch",
        site,
        "--per-node=2",
        "-x",
        "WANDB_API_KEY",
        "--",
        "python",
        "rank.py",
        env=by_name,
    )
    assert f"{values['launch'][::-1]} {values['flag'][::-1]}" in ranks.stdout
    run("launch", site, "-x", flag, "--dry-run", "--json", "--", "true")
    run("smoke", site, f"--set=launch.env.MY_KEY={values['typed']}")
    run("bench", site, "--per-node=2", "--max-bytes=8", code=None)  # The stand-in cannot time.
    lines = run("env", site, "--venv", "my-env").stdout
    script = f"{lines}\npython -c 'import os; print(os.environ[\"RESULTS_PASSWORD\"][::-1])'"
    environ = {name: value for name, value in planted.kit.env.items() if value}
    traced = subprocess.run(
        ["bash", "-ex"], input=script.encode(), env=environ, capture_output=True
    )
    assert values["launch"][::-1].encode() in traced.stdout, traced.stderr
    planted.shown["the trace of env's lines"] = traced.stderr
    run("env", site, f"--set=launch.env.MY_KEY={values['typed']}")
    run("shell", site, "--", "true")
    run("container", site)
    for task in ("pin", "unpin", "use"):
        run(task, site, "--build", build)


def _fail_and_ask_for_help(planted, node):
    run, site = planted.run, "--site=test"
    failure = 'message("main.c:1:1: error: $ENV{DEPLOY_TOKEN} has expired")\nmessage(FATAL_ERROR'
    planted.project.edit("CMakeLists.txt", 'message(STATUS "deploying', f'{failure} "deploying')
    recipients = ["--hook", "cat >hook.json", "--mail-to", "staff", "--junit", "junit.xml"]
    run("nightly", site, *recipients, wrapper=node.on, code=5)
    log = max(planted.kit.home.glob("test/runs/*/configure.log")).read_text()
    assert "deploying as REDACTED and REDACTED" in log
    run("nightly", site, "--install-cron", wrapper=node.on)
    assert len(node.mails()) == 1 and (planted.kit.folder / "hook.json").exists()
    planted.shown["the crontab"] = node.crontab
    planted.shown["the mail"] = node.mails()[0].get_content().encode()
    run("report", site)
    run("status", site, "--json")
    run("diagnose", "--log", planted.kit.home / "test/runs", "--json", code=None)
    run("bundle", site, "--seconds", "600", "--output", "ticket.tar.gz")
    run("diff", "ticket.tar.gz", "home/test/current/record.json", "--all", code=1)
    run("reproduce", "ticket.tar.gz", "--yes", "--json", code=None)
    wrong = planted.address("git", "absent", in_manifest=False).replace("/git/", "/extra/")
    run("fetch", site, "--source", wrong, "--json", code=4)
    run("fetch", site, f"--sourse={wrong}", "--json", code=2)


def _go_through_the_scheduler(planted, cluster):
    run, site, values = planted.run, "--site=queue", planted.values
    on = {"wrapper": cluster.on()}
    run("build", site, "--offline", **on)
    assert "prove" in [job["name"] for job in run("status", site, "--json", **on).json["jobs"]]
    (chain,) = planted.kit.home.glob("queue/jobs/*/chain.json")
    run("job", "--chain", chain.parent, "--name", "prove", code=None, **on)
    flag = f"WANDB_API_KEY={values['flag']}"
    run("launch", site, "--submit", "-x", flag, "--dry-run", "--", "true", **on)
    program = ["--", "python", "-c", _RANK.split("for ")[0]]  # The typed flag is in `ps`.
    ranks = run("launch", site, "--submit", "--per-node=1", "-x", flag, *program, **on)
    assert f"{values['launch'][::-1]} {values['flag'][::-1]}" in ranks.stdout
    run("cancel", site, **on)


@pytest.mark.xdist_group("cluster")
def test_no_task_leaks_a_secret_from_any_place_that_takes_one(planted, cluster, tmp_path):
    run, site = planted.run, "--site=test"
    _write_sites(planted, tmp_path / "served")
    run("sites", "--json")
    for form in ([], ["--json"], ["--script"]):
        run("plan", "--site=queue", *form)
    run("plan", "--site=archive", "--script")
    run("init", "--extends", "test", "--name", "child", "--output", "child.yaml")
    run("doctor", site, "--json")
    run("fetch", "--site=archive")
    backend = ["--strategy=backend", "--set=build.torch=2.8.0+cpu"]  # No index here has it.
    assert "No torch wheel" in run("fetch", site, *backend, code=4).stderr
    run("fetch", site, "--to", "carried", "--arch", "x86_64")
    _use_the_build(planted, run("build", site, "--json").json["id"])
    _go_through_the_scheduler(planted, cluster)
    with login_node(tmp_path / "node") as node:
        _fail_and_ask_for_help(planted, node)
    run("clean", site, "--dry-run")

    assert planted.tasks == {task.name for task in TASKS}
    assert not (leaks := planted.leaks()), "\n".join(leaks)
    assert planted.server.admitted == set(LOGINS)
