"""Disks, quotas, memory and jobs."""

import pytest

from tests.cluster import running_cluster
from tests.doctor.conftest import after_mounting, script

PYTORCH = {"git": "https://github.com/OSU-Nowlab/pytorch", "ref": "hidl-2.0"}


@pytest.mark.parametrize(
    ("options", "source", "status", "words"),
    [
        ("size=4k", None, "fail", "0 MB free"),
        ("size=200m", PYTORCH, "fail", "200 MB free"),
        ("size=200m", None, "warn", "200 MB free"),  # A small project would fit.
        ("size=99g,nr_inodes=10", None, "fail", "inodes"),
        ("size=99g,ro", None, "fail", "Read-only"),
    ],
)
def test_a_small_workspace(kit, doctor, options, source, status, words):
    wrapper = after_mounting(["-t", "tmpfs", "-o", options, "none", kit.home])
    report = doctor("disk", wrapper=wrapper, **({"source": source} if source else {}))
    report.says("disk", status, words, str(kit.home), "`workspace`")


@pytest.mark.parametrize(
    ("name", "changes", "status", "words"),
    [
        ("café", {}, "pass", ""),
        ("a:b", {}, "fail", "splits PATH"),
        ("a,b", {}, "fail", "-rpath"),
        ("a b", {}, "warn", "`workspace`"),
        ("it's a", {"source": PYTORCH}, "fail", "quotes its paths"),
        (
            "a b",
            {"source": PYTORCH, "gpu": {"vendor": "cuda", "archs": [9.0]}},
            "fail",
            "nccl.home",
        ),
    ],
)
def test_characters_in_the_workspaces_name(kit, doctor, name, changes, status, words):
    report = doctor("paths", env={"BUILDKIT_HOME": str(kit.folder / name)}, **changes)
    report.says("paths", status, words)


def test_a_full_tmpdir_is_not_blamed_on_the_compiler(kit, doctor):
    (full := kit.folder / "full").mkdir()
    wrapper = after_mounting(["-t", "tmpfs", "-o", "size=4k", "none", full])
    report = doctor("disk mpi-link", wrapper=wrapper, env={"TMPDIR": str(full)})
    report.says("disk", "fail", str(full), "set TMPDIR")
    report.says("mpi-link", "pass")


@pytest.mark.parametrize(
    ("program", "row", "status"),
    [
        ("lfs", "/a/long/mount/point\n 5000001* 4000000 5000000 - 900 0 0 -", "fail"),
        ("quota", "Filesystem blocks quota\nnas:/home2 100 0 0 0 990000 900000 1000000 0", "warn"),
    ],
)
def test_a_quota_that_is_used_up(kit, doctor, program, row, status):
    """FAKE programs: no file system here has quotas."""
    script(kit.folder / "bin" / program, f"echo '{row}'")
    report = doctor("quota", env={"PATH": f"{kit.folder}/bin:{kit.env['PATH']}"})
    report.says("quota", status, "Your quota for")


def test_purged_releases_and_little_locked_memory(kit, doctor):
    (kit.folder / "class/infiniband/mlx5_0").mkdir(parents=True)  # A FAKE adapter.
    mounted = after_mounting(["--bind", kit.folder / "class", "/sys/class"])
    report = doctor(
        "purge locked-memory",
        workspace="${SCRATCH}/buildkit",
        env={"BUILDKIT_HOME": None, "SCRATCH": str(kit.folder)},
        wrapper=[*mounted, "prlimit", "--memlock=65536"],
    )
    report.says("purge", "warn", "`releases`")
    report.says("locked-memory", "warn", "64 kB", "ulimit -l")


def test_slurm_from_the_login_node_and_in_a_short_job(doctor):
    def site(protocol):
        launch = {"launcher": "srun", "args": [f"--mpi={protocol}"]}
        return {"launch": launch, "scheduler": {"kind": "slurm"}, "build": {"jobs": 8}}

    with running_cluster() as cluster:
        report = doctor("launch memory time", wrapper=cluster.on(), **site("pmi2"))
        for name in ("launch", "memory", "time"):
            report.says(name, "not tested", "in a job")

        report = doctor("launch", wrapper=cluster.on(), **site("pmix_v9"))
        report.says("launch", "warn", "--mpi=pmix_v9", "pmi2")

        job = cluster.job("--time=10", "--mem=3000")
        report = doctor("launch memory time", wrapper=job, **site("pmi2"))
        report.says("launch", "pass", "two nodes")
        report.says("memory", "warn", "2.9 GB of memory for 8", "build.jobs to 1")
        report.says("time", "warn", "minutes left", "more time")

        report = doctor("launch", wrapper=job, **site("none"))
        report.says("launch", "fail", "rank 0 of 1", "--mpi=pmi2")
