"""The collector, on a real Python 3.6, and `bundle` where no build exists."""

import gzip
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from buildkit import shipped
from buildkit.files import list_files
from buildkit.payload.collector_parts.collection import Collection
from buildkit.support.bundle import open_bundle
from buildkit.support.diagnosis import diagnose_bundle
from tests import components
from tests.cluster import wait_until
from tests.projects import git, make_standin
from tests.support.archives import leaks, members

SECRET = "made-up-5e81c0"


@pytest.fixture
def collect(tmp_path):
    """Runs the collector alone, in the C locale and with only the named programs on PATH."""
    python = components.conda_prefix("python36") / "bin/python"
    collector = shutil.copy(shipped.PAYLOAD / "collector.py", tmp_path)
    (tmp_path / "bin").mkdir()
    for name in ("git", "ls"):
        (tmp_path / "bin" / name).symlink_to(components.program(name))

    def collect(*arguments, code=0, wrapper=(), **env):
        command = [*wrapper, python, collector, "--output", "b.tgz", *arguments]
        env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)} | env
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stderr if code else tmp_path / "b.tgz"

    return collect


def index_of(archive):
    return json.loads(members(archive)["bundle.json"])


def test_files_come_as_people_save_them(collect, tmp_path):
    (tmp_path / "job é.sh").write_text(f"export HF_TOKEN={SECRET}\r\npython 'my é.py'", "utf-16")
    (tmp_path / "my é.py").write_text("token = next(tokens)\nlogin('pässwörd-9')\n")
    (tmp_path / "logs/deep").mkdir(parents=True)
    (tmp_path / "logs/a.log").write_bytes(b"caf\xe9 \x1b[1m" + SECRET.encode())
    (tmp_path / "logs/deep/a.log").write_text(f"second {SECRET}", "utf-16-le")
    (tmp_path / "logs/old.gz").write_bytes(gzip.compress(f"third {SECRET}".encode()))
    (tmp_path / "logs/core").write_bytes(b"\x7fELF" + bytes(99) + SECRET.encode())
    variables = {"DB_PASSWORD": "pässwörd-9", "INNOCENT": "made-up-unnamed", "UCX_TLS": "^dc"}
    archive = collect("--script", "job é.sh", "--log", "logs", "--note", "since é", **variables)
    assert not leaks(archive, [SECRET, "pässwörd-9", "made-up-unnamed"])
    files = members(archive)
    assert len([name for name in files if name.startswith("logs/") and "import" not in name]) == 3
    assert files["programs/my_.py"] == b"token = next(tokens)\nlogin('REDACTED')\n"
    with open_bundle(archive) as bundle:
        assert bundle.contents.variables["UCX_TLS"] == "^dc"
        assert "core is left out" in bundle.contents.notes[0]
        assert bundle.text("note.txt") == "since é\n"


def test_a_long_log_keeps_its_start_its_errors_and_its_end(collect, tmp_path):
    flood = [f"[{n}/9000] cc -c f{n}.c: warning: failed to inline f{n}\n" for n in range(60_000)]
    cause = "c++: fatal error: Killed signal terminated program cc1plus\n"
    (tmp_path / "a.log").write_text("".join(["first\n", *flood, cause, *flood, "last"]))
    archive = collect("--log", "a.log")
    kept = members(archive)["logs/a.log"].decode()
    assert len(kept) < 512 * 1024
    assert kept.startswith("first\n") and kept.endswith("\nlast")
    assert flood[-1] + cause + flood[0] in kept
    lines = kept.split("\n")
    gaps = [int(line[1:].split()[0].replace(",", "")) for line in lines if "left out]" in line]
    assert len(lines) - len(gaps) + sum(gaps) == 2 * len(flood) + 3
    with open_bundle(archive) as bundle:
        assert "compiler-oom" in [finding.cause for finding in diagnose_bundle(bundle)]


@pytest.mark.parametrize(
    ("body", "error", "note"),
    [
        ("import ctypes; ctypes.string_at(0)", "status -11", ""),
        ("import time; time.sleep(600)", "", "did not finish in time"),
    ],
)
def test_an_import_that_crashes_or_hangs_leaves_its_facts(collect, tmp_path, body, error, note):
    """The torch is a FAKE of two lines."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(body)
    (tmp_path / "torch/version.py").write_text("__version__ = '2.8.0'\ncuda: str = '12.4'\n")
    index = index_of(collect("--seconds", "8" if note else "99", PYTHONPATH=str(tmp_path)))
    assert (index["torch"]["version"], index["torch"]["cuda"]) == ("2.8.0", "12.4")
    assert error in index["torch"].get("error", "")
    assert note in " ".join(index["notes"])


@pytest.mark.parametrize(
    ("mpi", "library", "name"),
    [
        ("openmpi", "libmpi.so.40", "Open MPI"),
        ("mpich", "libmpich.so.12", "MPICH"),
        ("mvapich", "libmpi.so.0", "MVAPICH"),
    ],
)
def test_the_loaded_mpi_is_named(collect, tmp_path, mpi, library, name):
    """The library is real, and the torch that loads it a FAKE."""
    home = components.mpi(mpi).get("home")
    library = f"{home}/lib/{library}" if home else library
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text(
        f"import ctypes; ctypes.CDLL({library!r}); __version__ = '2'"
    )
    (tmp_path / "torch/distributed.py").write_text("is_available = is_mpi_available = lambda: True")
    assert index_of(collect(PYTHONPATH=str(tmp_path)))["torch"]["libmpi"]["name"] == name


@pytest.fixture
def public():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.mark.parametrize("is_private", [False, True])
def test_the_source_comes_back_as_the_user_has_it(collect, tmp_path, public, is_private):
    project, mine, theirs = make_standin(public), tmp_path / "my é", tmp_path / "theirs"
    git(tmp_path, "clone", "--recursive", project.url, mine)
    git(mine, "rm", "README.md")
    git(mine, "commit", "--message=Never pushed")
    (mine / "third_party/outer/third_party/inner/inner.h").write_text("// edited\n")
    (mine / "tools/new é.sh").write_text("true\r\n")
    (mine / "tools/new é.sh").chmod(0o755)
    (mine / "link").symlink_to("csrc")
    (mine / "version.txt").touch()  # `git diff` would now rewrite the index.
    before = (mine / ".git/index").read_bytes()
    public.chmod(0o700 if is_private else 0o755)

    with open_bundle(collect("--source", mine)) as bundle:
        source = bundle.contents.source
        assert source.whole == is_private
        assert source.commit == git(project.path, "rev-parse", "HEAD") != source.head
        theirs.mkdir()
        if not is_private:
            assert len(list_files(bundle.folder / "source/files")) == 2
            git(tmp_path, "clone", "--recursive", source.url, theirs)
        bundle.apply_source(theirs)
    same = ["git", "diff", "--no-index", "--name-only", "-z", mine, theirs]
    assert (mine / ".git/index").read_bytes() == before
    for tree in (mine, theirs):
        for folder in list(tree.rglob(".git")):
            shutil.rmtree(folder) if folder.is_dir() else folder.unlink(missing_ok=True)
    assert subprocess.run(same, capture_output=True, text=True).stdout == ""


def test_bad_input_is_refused_and_only_a_bundle_is_replaced(collect, tmp_path):
    assert "cannot read absent" in collect("--log", "absent", code=2)
    assert "not a job id" in collect("--job=--help", code=2)
    assert "no program absent" in collect("--python", "absent", code=2)
    assert "Cannot write" in collect("--output", "absent/b.tgz", code=2)
    assert "is not a bundle" in collect("--output", "collector.py", code=2)
    collect("--note", "first")
    assert members(collect("--note", "second"))["note.txt"] == b"second\n"


@pytest.mark.xdist_group("cluster")
def test_a_job_gives_its_record_script_and_output(collect, tmp_path, cluster):
    (tmp_path / "train.py").write_text("raise SystemExit('no data')")
    script = f"#!/bin/sh\nexport HF_TOKEN={SECRET}\necho $HF_TOKEN\n{sys.executable} train.py\n"
    (tmp_path / "job.sh").write_text(script)
    options = ["--parsable", f"--chdir={tmp_path}", "--output=out-%j.txt", tmp_path / "job.sh"]
    job = cluster.run("head", "sbatch", *options)
    wait_until(lambda: not cluster.run("head", "squeue", "-h", "-j", job), "the job to end")
    (tmp_path / "bin/scontrol").symlink_to(components.program("scontrol"))
    path = ["env", f"PATH={tmp_path}/bin"]
    archive = collect("--job", job, wrapper=[*cluster.on(), *path], PATH="/usr/bin:/bin")
    files = members(archive)
    assert index_of(archive)["job_state"] == "FAILED"
    assert files[f"logs/out-{job}.txt"] == b"REDACTED\nno data\n"
    assert {f"scripts/job-{job}.sh", "programs/train.py", "job.txt"} <= set(files)


def test_pbs_gives_a_jobs_record_without_its_variables(collect, tmp_path):
    """qstat is a FAKE."""
    (tmp_path / "a.o7").write_text("the output")
    record = f"Output_Path = n1:{tmp_path}/a\n\t.o7\nVariable_List = A=1,\n\tB={SECRET}\nqueue = q"
    (tmp_path / "bin/qstat").write_text(f"#!/bin/sh\necho '{record}'")
    (tmp_path / "bin/qstat").chmod(0o755)
    files = members(collect(PBS_JOBID="7.server"))
    assert files["logs/a.o7"] == b"the output"
    assert files["job.txt"].endswith(b"/a.o7\nqueue = q\n")


def test_a_build_that_never_started_has_a_bundle(kit):
    (kit.sites / "test.yaml").write_text(f"mpi: [\nbuild:\n  env:\n    A_TOKEN: {SECRET}\n")
    made = kit.run("bundle", "--site", "test", "--json").json
    assert made["attempt"]["state"] == "never started"
    assert "test.yaml:" in made["findings"][0]["explanation"]
    assert b"A_TOKEN: REDACTED" in members(made["path"])["site.yaml"]
    assert not leaks(made["path"], [SECRET])


def test_a_refused_build_has_a_bundle(kit):
    kit.site({"source": {"path": "/absent"}, "mpi": {"home": "/absent"}})
    kit.build(code=3)
    made = kit.run("bundle", "--site", "test", "--json").json
    assert made["findings"][0]["cause"] == "preflight-failed"
    assert "/absent/bin/mpicc" in made["findings"][0]["explanation"]
    assert {"steps/preflight.log", "manifest.json", "result.json"} <= set(members(made["path"]))


def test_a_commit_that_only_the_user_can_read_goes_whole(kit, manifest, project):
    kit.run("fetch", "--site", "test", "--set", f"cache.env.SCCACHE_REDIS_PASSWORD={SECRET}")
    project.commit({"version.txt": "9.9.9"})
    assert SECRET not in json.dumps(kit.last_lock())
    files = members(kit.run("bundle", "--site", "test", "--json").json["path"])
    assert files["source/files/version.txt"].startswith(kit.last_lock()["release"].encode())
    assert "source/files/third_party/outer/third_party/inner/inner.h" in files


def test_a_build_of_real_torch_shows_the_libmpi_that_it_loads(real_build, tmp_path):
    options = ["--output", tmp_path, "--seconds", "600", "--json"]
    made = real_build("openmpi").run("bundle", "--site", "test", *options).json
    assert made["findings"] == []
    index = index_of(made["path"])
    assert index["torch"]["mpi"]
    assert index["torch"]["libmpi"]["file"] == index["linked_mpi"]
    assert index["torch"]["libmpi"]["name"] == "Open MPI"
    assert b"Is CUDA available" in members(made["path"])["torch.txt"]


def test_the_wait_may_be_without_end():
    collection = Collection({}, float("inf"))
    collection.gather(lambda _: time.sleep(0.05) or collection.note("done"))
    assert collection.index["notes"] == ["done"]
