"""Dry runs, on a machine with no build, job or cluster."""

import os
import shlex

import pytest

from buildkit import shipped
from buildkit.errors import InputError
from buildkit.launch.launchers import Launcher
from buildkit.launch.options import LaunchOptions
from buildkit.launch.preparation import prepare_launch
from buildkit.mpi import FAMILIES
from buildkit.payload.node.rank import StartError, find_ranks, make_private
from buildkit.schedulers.allocation import Allocation
from buildkit.site.manifest import load_manifest

PROGRAM = ["python", "train.py", "--backend=mpi"]


def planned(site, *overrides, env=None, program=PROGRAM, **options):
    environ = {"HOME": "/home/user", "PATH": "/usr/bin", **(env or {})}
    manifest = load_manifest(site, environ, overrides)
    with prepare_launch(
        manifest, environ, LaunchOptions(dry_run=True, **options), program
    ) as ready:
        return ready


def before_program(ready):
    return shlex.join(ready.argv[: ready.argv.index("-ISB") - 1]).replace("'", "")


@pytest.mark.parametrize("site", sorted(path.stem for path in shipped.SITES.glob("*.yaml")))
def test_every_shipped_site_has_a_dry_run(site):
    ready = planned(site, nodes=2, per_node=3)
    assert ready.argv[-3:] == PROGRAM
    assert (ready.ranks, ready.rank_env["WORLD_SIZE"]) == (6, "6")


def test_vista_reads_as_published_and_nothing_is_written(kit):
    before = sorted(kit.folder.rglob("*"))
    flags = ("--site", "vista", "--nodes", 4, "--dry-run", "--json")
    said = kit.run("launch", *flags, "--", *PROGRAM, env={"SECRET": "hidden"})
    argv, env = said.json["argv"], said.json["env"]
    assert argv[:6] == ["${MPI_HOME}/bin/mpirun", "-np", "4", "-ppn", "1", "-hostfile"]
    published = (
        "MVP_ENABLE_GPU_PTRCACHE=0 MPICH_ENABLE_GPU_PTRCACHE=0 MPIR_CVAR_ENABLE_GPU_PTRCACHE=0 "
        "MPIR_CVAR_ENABLE_GDRCOPY=0 UCX_TLS=^dc UCX_IB_PCI_RELAXED_ORDERING=on "
        "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=osu_gpu_direct MPIR_CVAR_ALLREDUCE_THROTTLE=4 "
        "MPIR_CVAR_ALLREDUCE_COMPOSITION=2 MPIR_CVAR_ALLREDUCE_IPC_MSG_SIZE_THRESHOLD=65536"
    )
    for name, value in (pair.split("=") for pair in published.split()):
        assert env[name] == value
    assert "-genv" not in argv
    assert "hidden" not in said.text
    assert sorted(kit.folder.rglob("*")) == before


def test_frontier_reads_as_published_with_no_value_in_export():
    ready = planned("frontier", nodes=4, variables={"NCCL_SOCKET_IFNAME": "^lo,docker0"})
    assert before_program(ready) == (
        "srun -n 32 -N 4 --ntasks-per-node=8 --distribution=block --cpu-bind=none "
        "--kill-on-bad-exit --export=ALL --gpus-per-node=8"
    )
    assert ready.env["NCCL_SOCKET_IFNAME"] == "^lo,docker0"
    assert ready.env["MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM"] == "osu_gpu_rsa"
    assert ready.env["MIOPEN_USER_DB_PATH"].startswith("/tmp/")


def test_pals_takes_its_hosts_from_pbs(tmp_path):
    (tmp_path / "nodes").write_text("x2.hsn\nx2.hsn\nx1.hsn\nx1.hsn\n")
    job = {"PBS_JOBID": "1.pbs", "PBS_NODEFILE": str(tmp_path / "nodes")}
    ready = planned("polaris", env=job)
    assert before_program(ready) == (
        f"mpiexec -n 8 --ppn 4 --hostfile {ready.folder.hostfile} --cpu-bind none --no-transfer"
    )
    assert ready.files["hosts"] == "x2.hsn\nx1.hsn\n"
    with pytest.raises(InputError, match="the same number"):
        planned("polaris", env=job, hosts="x1:1,x2:2")
    with pytest.raises(InputError, match="does not include x3"):
        planned("polaris", env=job, hosts="x1,x3")


def test_ibrun_takes_the_head_of_the_job():
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "c[608-609]-[001,012]"}
    ready = planned("vista", "launch.launcher=ibrun", env=job, nodes=3, per_node=2)
    assert before_program(ready) == "ibrun -n 6 -o 0"
    assert ready.env["IBRUN_TASKS_PER_NODE"] == "2"
    assert list(ready.placement.counts) == ["c608-001", "c608-012", "c609-001"]
    with pytest.raises(InputError, match="first hosts"):
        planned("vista", "launch.launcher=ibrun", env=job, hosts="c609-001")


def test_ibrun_spreads_a_proof_over_two_nodes_whatever_the_jobs_tasks():
    job = Allocation(scheduler="slurm", job="1", nodes=4)
    command = Launcher("ibrun", "ibrun").two_ranks(job, [])
    assert shlex.join(command) == "env IBRUN_TASKS_PER_NODE=1 ibrun -n 2 -o 0"


def test_pals_is_known_also_with_another_mpi():
    ready = planned("vista", "launch.launcher=/opt/cray/pals/1.7/bin/mpiexec", hosts="a:2,b:2")
    assert ready.argv[1:5] == ["-n", "4", "--ppn", "2"]
    assert ready.files["hosts"] == "a\nb\n"


def test_hydra_gives_ssh_no_option_of_sruns():
    names = ("HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS")
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a,b"}
    job |= dict.fromkeys(names, "--external-launcher")
    for options, expected in (
        ({}, "--external-launcher"),
        ({"hosts": "b,a"}, ""),
        ({"launcher_args": ("-bootstrap", "ssh")}, ""),
    ):
        env = planned("vista", env=job, **options).env
        assert [env[name] for name in names] == [expected] * 2


def test_intels_hydra_is_made_to_obey_the_counts():
    command = before_program(planned("vista", "mpi.flavor=intel", hosts="a:1,b:2"))
    assert " -np 3 -machinefile " in command
    assert command.endswith(" -genv I_MPI_JOB_RESPECT_PROCESS_PLACEMENT 0")


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("pals", ("PALS_RANKID", "PALS_LOCAL_RANKID")),
        ("ibrun", ("PMI_RANK", "MPI_LOCALRANKID")),
        ("ibrun", ("PMI_ID", "MVP_COMM_WORLD_LOCAL_RANK")),
    ],
)
def test_a_rank_believes_its_own_launcher_and_not_the_job(monkeypatch, kind, names):
    """These launchers cannot run here, so their variables are FAKE."""
    for name, value in zip((*names, "SLURM_PROCID", "SLURM_LOCALID"), "5100", strict=True):
        monkeypatch.setenv(name, value)
    assert find_ranks(kind) == (5, 1)


def test_a_cache_that_another_user_could_swap_is_refused(tmp_path):
    disk = tmp_path / "disk"
    make_private(disk / "below/mine")
    disk.chmod(0o777)
    with pytest.raises(StartError, match=f"change {disk};"):
        make_private(disk / "below/mine")
    disk.chmod(0o1777)
    make_private(disk / "below/mine")
    (disk / "link").symlink_to(disk / "below/mine")
    with pytest.raises(StartError, match="link;"):
        make_private(disk / "link")


def test_a_job_with_part_of_a_node_gets_a_rank_for_each_of_its_gpus():
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a,b", "SLURM_GPUS_ON_NODE": "3"}
    assert planned("zaratan", env=job).ranks == 6
    assert planned("zaratan", env=job, gpus=1).ranks == 2


def test_an_algorithm_displaces_the_whole_of_the_sites_choice():
    ring = planned("frontier", algorithm="ring").env
    assert ring.items() >= FAMILIES["mvapich-plus"].algorithms["ring"].items()
    assert "MPIR_CVAR_ALLREDUCE_COMPOSITION" not in ring
    exported = {"MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "smp"}
    assert not exported.keys() & planned("vista", algorithm="mpi", env=exported).env.keys()


def test_later_settings_win():
    assert planned("vista", env={"UCX_TLS": "mine"}).env["UCX_TLS"] == "^dc"
    assert planned("vista", tcp=True).env["UCX_TLS"].startswith("tcp,")
    assert planned("vista", tcp=True, variables={"UCX_TLS": "x"}).env["UCX_TLS"] == "x"
    assert planned("vista", env={"TRITON_CACHE_DIR": "/mine"}).env["TRITON_CACHE_DIR"] == "/mine"


@pytest.mark.parametrize("binding", [("--bind-to", "socket"), ("--map-by", "slot:PE=4")])
def test_the_users_binding_replaces_ours(binding):
    ready = planned("zaratan", per_node=1, launcher_args=binding)
    assert "none" not in ready.argv
    assert "slot=* " in ready.files["ranks"]


@pytest.mark.parametrize(("site", "flag"), [("vista", "--nv"), ("frontier", "--rocm")])
def test_a_container_gets_the_sites_gpus(site, flag):
    binds = "launch.binds=[/data, /usr/lib64/libcxi.so.1]"
    argv = planned(site, binds, container="/images/a.sif").argv
    assert f"apptainer exec {flag} --bind " in " ".join(argv)
    assert "--bind /data " in " ".join(argv)
    assert "--bind /usr/lib64/libcxi.so.1 " in " ".join(argv)
    assert argv[-4:] == ["/images/a.sif", *PROGRAM]


@pytest.mark.parametrize("site", ["frontier", "zaratan", "vista", "polaris"])
def test_all_of_frontier_fits_the_argument_limits(site):
    # Backwards, so that every launcher must be told the order.
    hosts = ",".join(f"frontier{number:05}" for number in range(9408, 0, -1))
    ready = planned(site, hosts=hosts, per_node=8)
    assert ready.ranks == len(ready.files["ranks"].splitlines()) == 75_264
    words = [*ready.argv, *(f"{name}={value}" for name, value in ready.env.items())]
    assert sum(map(len, words)) < 8192 < os.sysconf("SC_ARG_MAX")


def test_a_command_too_long_for_linux_is_refused():
    with pytest.raises(InputError, match="bytes long"):
        planned("vista", program=["echo", "x" * 131_072])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nodes 0 --dry-run -- a", "--nodes must be a whole number"),
        ("--per-node two --dry-run -- a", "from 1 to 100000, got 'two'"),
        ("--nodes 3 --hosts a,b --dry-run -- a", "than are available: a, b"),
        ("--hosts a --hostfile b --dry-run -- a", "cannot be used together"),
        ("--hosts=-oProxyCommand --dry-run -- a", "is not a host's name"),
        ("-x ABSENT --dry-run -- a", "ABSENT is not set"),
        ("-x RANK=1 --dry-run -- a", "sets it for each rank"),
        ("--algorithm fast --dry-run -- a", "osu_gpu_rsa"),
        ("--container docker://a --dry-run -- a", "apptainer pull"),
        ("--set launch.rack_pattern=( --dry-run -- a", "not a regular expression"),
        ("--dry-run", "No program"),
        ("-- a", "no current build"),
    ],
)
def test_bad_input_is_exit_2(kit, flags, message):
    assert message in kit.run("launch", "--site", "vista", *flags.split(), code=2).stderr


def test_placements_and_paths_that_cannot_work_are_refused(tmp_path):
    (tmp_path / "ranks").write_text("rank 0=a\nrank 1=b\nrank 2=a\n")
    with pytest.raises(InputError, match="needs consecutive ranks"):
        planned("vista", rankfile=tmp_path / "ranks")
    with pytest.raises(InputError, match="2,999,700 ranks are too many"):
        planned("vista", hosts="n[1-300]:9999")
    with pytest.raises(InputError, match="comma or colon"):
        planned("vista", container="/a.sif", cwd=tmp_path / "a,b")
