"""Real launchers across the two-host cluster, with the stand-in's torch."""

import os
import random
import re
import signal
from pathlib import Path

import pytest

from tests import components
from tests.cluster import NODES, children_of, wait_until

pytestmark = pytest.mark.xdist_group("cluster")

SRUN = ("--set", "launch.launcher=srun")
BOTH = ("--hosts", "n1:2,n2:2")
AWKWARD = [
    *("two words", "", " ", "it's", '"quoted"', "$HOME", "`id`", "$(id)", "^lo,docker0", "a;b"),
    *("*", "~", "%20", "%", "line\nbreak", "back\\", "é\udcff", "a=b", "@file", "#", "!"),
]
LAUNCHERS_OWN = [
    *(":", "-np", "9", "--mca", "pml", "x", "-mca", "a", "b", "--", "--help", "-h", "-V", "-n"),
    *("--version", "--app", "f", "--host", "h", "--map-by=x", "-x", "--bind-to", "--verbose"),
    *("--prefix", "/x", "--output", "o", "--tune", "t", "--site", "--rankfile", "r", "--debug"),
    *("--output", "again", "--display", "--display", "--rank-by", "--rank-by", "--np", "--np"),
]


def random_words(seed, count):
    """Any bytes but NUL, with what shells and launchers act on made likely."""
    chance = random.Random(seed)
    pieces = [*map(os.fsencode, AWKWARD + LAUNCHERS_OWN), *(bytes([n]) for n in range(1, 256))]
    words = (b"".join(chance.choices(pieces, k=chance.randint(1, 6))) for _ in range(count))
    return [os.fsdecode(word) for word in words]


@pytest.fixture(params=["openmpi", "openmpi5", "mvapich", "mpich", "srun-openmpi", "srun-mvapich"])
def way(request, built, cluster):
    """A site, the flags that choose its launcher, and where to run them."""
    srun, _, mpi = request.param.rpartition("-")
    if srun:
        return built(mpi), SRUN, cluster.job()
    return built(mpi), (), cluster.on()


def running(cluster, word):
    listings = (cluster.run(node, "ps", "-e", "-ww", "-o", "args=") for node in NODES)
    return [line for listing in listings for line in listing.splitlines() if word in line]


def signal_the_tool(process, number):
    pid = process.pid
    while Path(f"/proc/{pid}/comm").read_text() != "buildkit\n":
        (pid,) = children_of(pid)
    os.kill(pid, number)


def test_four_ranks_get_their_places_arguments_and_values_exactly(way, request):
    site, flags, wrapper = way
    words = [*AWKWARD, *random_words(request.node.name, 150)]
    values = {f"V{number}": value for number, value in enumerate(words)}
    exported = {f"E{number}": value for number, value in enumerate(words) if value}
    exported["HOME"] = site.env["HOME"]  # The hosts' logins set another.
    exports = [word for name, value in values.items() for word in ("-x", f"{name}={value}")]
    tuning = ("--set", "launch.env.NCCL_SOCKET_IFNAME=^lo,docker0")
    stale = {"RANK": "7", "NCCL_SOCKET_IFNAME": "old", "NAMED": "a, b", "UNNAMED": "kept"}
    ranks = site.ranks(
        *(*flags, *BOTH, *tuning, *exports, "-x", "NAMED", "-x", "PATH"),
        argv=words + LAUNCHERS_OWN,
        env=stale | exported,
        wrapper=wrapper,
    )
    assert [report["host"] for report in ranks] == ["n1", "n1", "n2", "n2"]
    for rank, report in enumerate(ranks):
        expected = values | exported | {"RANK": str(rank), "WORLD_SIZE": "4", "MASTER_ADDR": "n1"}
        expected |= {"LOCAL_RANK": str(rank % 2), "LOCAL_WORLD_SIZE": "2"}
        expected |= {"NCCL_SOCKET_IFNAME": "^lo,docker0", "NAMED": "a, b", "UNNAMED": "kept"}
        assert {name: report["env"].get(name) for name in expected} == expected
        assert report["argv"] == words + LAUNCHERS_OWN
        assert report["cwd"] == str(site.folder)
        assert report["torch"].startswith(f"{site.prefix}/")
        assert Path(report["env"]["TRITON_CACHE_DIR"]).is_dir()
    assert len({report["env"]["MASTER_PORT"] for report in ranks}) == 1
    if re.search(r"\(.*\b([2-9]|\d\d+) cores\)", site.last.stderr):
        assert not set(ranks[0]["cpus"]) & set(ranks[1]["cpus"])
    assert "\n$ " in site.last.stderr
    assert not list(site.home.glob("test/launches/*"))


def test_the_first_failure_ends_the_job_with_its_status(way, cluster):
    site, flags, wrapper = way
    # Before MPI_Init, which is when Hydra and srun leave the others waiting.
    script = '[ "$RANK" != 2 ] || exit 42; exec sleep 4242'
    done = site.launch(*flags, *BOTH, "--", "sh", "-c", script, wrapper=wrapper, code=42)
    assert "Rank 2 on n2 failed first, with status 42." in done.stderr
    wait_until(lambda: not running(cluster, "4242"), "the ranks to end", 10)


def test_ctrl_c_leaves_no_rank(way, cluster):
    site, flags, wrapper = way
    script = 'trap "" INT TERM HUP; sleep 4343 & echo up; wait'
    flags = (*flags, *BOTH, "--set", "launch.grace=1")
    arguments = ("launch", "--site", "test", *flags, "--", "sh", "-c", script)
    with site.start(*arguments, wrapper=wrapper) as process:
        assert [process.stdout.readline() for _ in range(4)] == ["up\n"] * 4
        signal_the_tool(process, signal.SIGINT)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 130, stderr
    assert "Killing 4 of 4 ranks" in stderr
    wait_until(lambda: not running(cluster, "4343"), "the ranks to end", 10)
    assert not list(site.home.glob("test/launches/*"))


def test_a_schedulers_warning_reaches_the_ranks(built, cluster):
    script = 'trap "echo saved; exit" USR1; echo up; sleep 60 & wait'
    arguments = ("launch", "--site", "test", "--hosts", "n1,n2", "--", "sh", "-c", script)
    with built("openmpi").start(*arguments, wrapper=cluster.on()) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["up\n"] * 2
        signal_the_tool(process, signal.SIGUSR1)
        assert process.communicate(timeout=90)[0] == "saved\n" * 2


@pytest.mark.parametrize(
    ("mpi", "flags", "in_job"),
    [
        ("openmpi", (), False),
        ("openmpi", (), True),
        ("openmpi5", (), True),
        ("mvapich", (), True),
        ("openmpi", SRUN, True),
    ],
)
def test_the_order_of_hosts_is_kept(built, cluster, mpi, flags, in_job):
    """Also from the second of them, and against Slurm's own order."""
    site = built(mpi)
    (site.folder / "hosts").write_bytes(b"# mine\r\nn2\r\nn1\r\nn2\r\n")
    wrapper = cluster.job() if in_job else cluster.on("n1")
    ranks = site.ranks(*flags, "--hostfile", "hosts", wrapper=wrapper)
    names = ("MASTER_ADDR", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    assert [(report["host"], *map(report["env"].get, names)) for report in ranks] == [
        ("n2", "n2", "0", "2"),
        ("n2", "n2", "1", "2"),
        ("n1", "n2", "0", "1"),
    ]


@pytest.mark.parametrize(("mpi", "flags"), [("mvapich", ()), ("openmpi5", SRUN)])
def test_hosts_come_from_the_allocation(built, cluster, mpi, flags):
    site = built(mpi)
    ranks = site.ranks(*flags, "--set", "gpu.per_node=2", "--tcp", wrapper=cluster.job())
    assert [report["host"] for report in ranks] == ["n1", "n1", "n2", "n2"]
    assert [r["host"] for r in site.ranks(*flags, "--nodes", 1, wrapper=cluster.job())] == ["n1"]


def test_local_rank_is_0_where_a_rank_sees_one_gpu(built, cluster):
    flags = (*SRUN, "--per-node", 2, "--mpiarg=--gpus-per-task=1 --gpu-bind=single:1")
    ranks = built("openmpi").ranks(*flags, wrapper=cluster.job("--gpus-per-node=2"))
    names = ("CUDA_VISIBLE_DEVICES", "LOCAL_RANK", "BUILDKIT_LOCAL_RANK")
    seen = [tuple(map(report["env"].get, names)) for report in ranks]
    assert seen == [("0", "0", "0"), ("1", "0", "1")] * 2


@pytest.mark.parametrize("flags", [(), SRUN])
def test_smoke_in_a_job_proves_a_build_on_two_nodes(built, cluster, flags):
    site = built("openmpi")
    proof = site.run("smoke", "--site", "test", "--json", *flags, wrapper=cluster.job()).json[
        "proof"
    ]
    assert (proof["placement"], sorted(proof["hosts"])) == ("two nodes", ["n1", "n2"])
    assert Path(proof["command"][0]).name.startswith("srun" if flags else "mpirun")


def test_a_rank_file_gives_each_rank_its_host_and_cores(built, cluster):
    site = built("openmpi5")
    lines = "rank 1=n2 slot=0:*\nrank 0=n1 slot=0:0\nrank 2=n1 slot=0  # shared\n"
    (site.folder / "ranks").write_text(lines)
    ranks = site.ranks("--rankfile", "ranks", wrapper=cluster.on())
    assert [report["host"] for report in ranks] == ["n1", "n2", "n1"]
    assert min(os.sched_getaffinity(0)) in ranks[0]["cpus"]
    assert ranks[0]["cpus"] == ranks[2]["cpus"]
    assert ranks[0]["env"]["OMP_NUM_THREADS"] == "1"

    (site.folder / "ranks").write_text("rank 0=n2 slot=9000\n")
    done = site.launch("--rankfile", "ranks", "--", "true", wrapper=cluster.on(), code=3)
    assert "on n2 cannot start: slot=9000 is not among" in done.stderr


def test_the_odd_host_is_named(built, cluster, tmp_path):
    site = built("openmpi")

    def refusal(*flags, wrapper=None):
        arguments = (*flags, "--", "touch", tmp_path / "ran")
        done = site.launch(*arguments, wrapper=wrapper or cluster.on(), code=3)
        assert not (tmp_path / "ran").exists()
        return done.stderr

    # head has no sshd, and down no host.
    said = refusal("--hosts", "down,n2,head", wrapper=cluster.on("n1"))
    assert re.findall(r"(\w+) cannot be reached", said) == ["down", "head"]

    (tmp_path / "empty").mkdir()
    with cluster.covering("n2", site.prefix, tmp_path / "empty"):
        assert f"error: n2 lacks build {site.prefix.name}" in refusal(*BOTH)
        assert f"error: n2 lacks build {site.prefix.name}" in refusal(*SRUN, wrapper=cluster.job())

    (tmp_path / "other").write_text("model name\t: Abacus\n")
    with cluster.covering("n1", site.prefix / "record.json", tmp_path / "other"):
        assert "error: n1 differs from this host in build" in refusal(*BOTH)
    with cluster.covering("n2", "/proc/cpuinfo", tmp_path / "other"):
        assert "error: n2 has Abacus" in refusal(*BOTH)
        site.launch(*BOTH, "--skip-checks", "--", "true", wrapper=cluster.on())

    (tmp_path / "nobody").touch()
    with cluster.covering("n2", cluster.folder / "user-key.pub", tmp_path / "nobody"):
        assert re.search("error: n2 cannot be reached: .*Permission denied", refusal(*BOTH))


@pytest.mark.parametrize(
    ("mpi", "name", "variable", "value"),
    [
        ("openmpi5", "ring", "OMPI_MCA_coll_tuned_allreduce_algorithm", "4"),
        ("mvapich", "ring", "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", "ring"),
        ("mvapich", "mpi", "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM", None),
    ],
)
def test_an_algorithm_replaces_the_sites(built, cluster, mpi, name, variable, value):
    flags = ("--algorithm", name, "--set", f"launch.env.{variable}=absent", "--per-node", 2)
    ranks = built(mpi).ranks(*flags, "--tcp", "--all-cores", wrapper=cluster.on())
    assert [report["env"].get(variable) for report in ranks] == [value] * 2
    assert ranks[0]["cpus"] == ranks[1]["cpus"] == sorted(os.sched_getaffinity(0))


def test_one_host_has_the_callers_input_and_the_programs_status(built, cluster):
    site = built("mpich")

    def launch(*arguments, **options):
        return site.launch(*arguments, wrapper=cluster.on(), **options)

    assert launch("--", "cat", stdin="typed\n").stdout == "typed\n"
    assert "absent on head: No such file" in launch("--", "absent", code=127).stderr
    launch("--", "sh", "-c", "kill -SEGV $$", code=128 + signal.SIGSEGV)
    (site.folder / "own").mkdir()
    (site.folder / "own/sitecustomize.py").write_text("print('own')")
    assert launch("-x", "PYTHONPATH=own", "--", "python", "-c", "").stdout == "own\n"


def test_what_cannot_work_is_refused(built, cluster):
    def refusal(*flags, code):
        return built("mpich").launch(*flags, "--", "true", wrapper=cluster.on(), code=code).stderr

    assert "started no rank" in refusal("--mpiarg=--version", code=3)
    foreign = f"launch.launcher={components.program('mpirun.openmpi')}"
    assert "rank 0 of 1" in refusal("--set", foreign, code=3)
    assert "needs an allocation" in refusal(*SRUN, code=3)
    assert "has only" in refusal("--cores", 512, "--sockets", 16, code=2)
    # MPICH 4.0 has no ring, and would abort in MPI_Init.
    assert "recursive_doubling" in refusal("--algorithm", "ring", code=2)


def test_the_example_learns_on_four_ranks_and_a_failing_rank_ends_it(real_build, cluster):
    kit = real_build("openmpi")
    launch = ("launch", "--site", "test", "-x", "OMPI_MCA_mpi_yield_when_idle=1")
    example = Path(__file__).parents[2] / "examples/train_gpt.py"
    flags = ("--steps", 30, "--batch", 4, "--exchange", "fp16")
    said = kit.run(*launch, *BOTH, "--", "python", example, *flags, wrapper=cluster.on()).stdout
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+), [\d.]+ ms a step", said)]
    assert len(losses) == 3
    assert losses[0] > losses[1] > losses[2] < 3
    assert "All 4 ranks hold the same weights" in said

    # Under a bare mpirun this never ends: rank 1 waits in MPI_Finalize, and rank 0 in the barrier.
    script = "import torch.distributed as d; d.init_process_group('mpi'); "
    script += "exit(5) if d.get_rank() else d.barrier()"
    wrapper = [*cluster.on(), "timeout", "120"]
    kit.run(*launch, "--hosts", "n1,n2", "--", "python", "-c", script, wrapper=wrapper, code=5)
