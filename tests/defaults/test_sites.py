"""MPIs, modules and schedulers as sites set them up, through the real command."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests import components
from tests.doctor.conftest import SOURCE, script, shared_library

#: Checks that start ranks or compile for a GPU, which these tests do not need.
SLOW_CHECKS = ["launch", "gpu-compile", "gpu-allreduce", "cxx-standard", "cxx-runtime"]
SECRET = "s3cr3t-4f9a71c2e8"


def doctor(kit, env=None, **manifest):
    kit.site({"source": SOURCE, "doctor": {"skip": SLOW_CHECKS}, **manifest})
    checks = kit.run("doctor", "--site", "test", "--json", code=None, env=env).json["checks"]
    return {c["name"]: f"{c['status']}: {c['detail']} {c['fix']}" for c in checks}


def write_modules(kit, **modules):
    components.lmod()
    for name, lines in modules.items():
        path = kit.folder / "modules" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#%Module\n{lines}\n")
    return f"use {kit.folder / 'modules'}"


def unpacked_mpich(prefix, built_for):
    """Debian's real MPICH, laid out as rpm2cpio leaves an RPM: its wrappers name `built_for`."""
    components.mpi("mpich")
    (library,) = Path("/usr/lib").glob("*/libmpich.so.12")
    (headers,) = Path("/usr/include").glob("*/mpich")
    shutil.copytree(headers, prefix / "include")
    (prefix / "lib").mkdir()
    shutil.copy(library, prefix / "lib")
    (prefix / "lib/libmpich.so").symlink_to(library.name)
    for name in ("mpicc", "mpicxx"):
        script(prefix / "bin" / name, f"echo gcc -I{built_for}/include -L{built_for}/lib -lmpich")
    return prefix


def test_the_spelling_and_order_of_path_do_not_change_the_key(kit, manifest):
    kit.site(manifest, mpi={"cc": "mpicc.openmpi"})
    python = kit.env["PATH"].partition(":")[0]
    alias = kit.folder / "alias"
    alias.symlink_to("/usr/bin")
    script(kit.folder / "own/ld", 'exec /usr/bin/ld "$@"')  # The compile never sees this one.
    locks = []
    for path in ("/usr/bin:/bin", "/bin:/usr/bin", f"{kit.folder}/own:{alias}/:/usr/bin"):
        kit.run("fetch", "--site", "test", env={"PATH": f"{python}:{path}"})
        lock = kit.last_lock()
        locks.append((lock["toolchain"], lock["variables"]))
    assert locks[1] == locks[0]
    assert locks[2] == locks[0]


def test_an_unpacked_mpi_is_used_where_it_lies(kit):
    old = kit.folder / "opt/mvapich"
    home = unpacked_mpich(kit.folder / "unpacked", built_for=old)
    for is_old_place_taken in (False, True):
        if is_old_place_taken:
            unpacked_mpich(old, built_for=old)
        report = doctor(kit, mpi={"home": str(home)})
        assert report["mpi"].startswith("pass") and f"{home}/lib/libmpich.so" in report["mpi"]
        assert report["mpi-load"].startswith(f"pass: The Python loads {home}/lib/")


def test_an_export_wins_over_a_module_and_the_shells_own_modules_do_not(kit):
    homes = {name: kit.folder / name for name in ("site", "mine")}
    for home in homes.values():
        unpacked_mpich(home, built_for=home)
    use = write_modules(kit, **{name: f"setenv MPI_HOME {home}" for name, home in homes.items()})
    manifest = {"modules": [use, "site"], "mpi": {"home": "${MPI_HOME}"}}
    exported = {"MPI_HOME": str(homes["mine"])}
    assert f"{homes['mine']}/lib" in doctor(kit, exported, **manifest)["mpi"]
    loaded = {**exported, "LOADEDMODULES": "mine", "MODULEPATH": str(kit.folder / "modules")}
    assert f"{homes['site']}/lib" in doctor(kit, loaded, **manifest)["mpi"]


def test_crays_library_path_reaches_the_compile_and_every_way_to_run(kit, manifest):
    """A module that sets the variable stands in for Cray's programming environment."""
    use = write_modules(
        kit, pe="prepend-path CRAY_LD_LIBRARY_PATH /pe/new\nprepend-path LD_LIBRARY_PATH /pe/usual"
    )
    kit.site(manifest, modules=[use, "pe"])
    kit.build()
    assert "/pe/new:/pe/usual" in kit.last_lock()["variables"]["LD_LIBRARY_PATH"]
    show = "printenv LD_LIBRARY_PATH"
    assert "/pe/new:/pe/usual" in kit.shell(show)
    assert "/pe/new:/pe/usual" in kit.run("launch", "--site", "test", "--", *show.split()).stdout
    modulefiles = [file for file in kit.home.glob("test/modules/**/*.lua") if file.is_file()]
    assert modulefiles and all("/pe/new" in file.read_text() for file in modulefiles)


@pytest.mark.parametrize(("newer_by", "status"), [(0, "pass"), (1, "fail")])
def test_a_transport_library_for_another_cuda_is_refused(kit, newer_by, status):
    """Real nvcc and MPICH, with a FAKE of Cray's GTL that has the real one's dependency."""
    said = subprocess.check_output([components.program("nvcc"), "--version"], text=True)
    runtime = f"libcudart.so.{int(said.partition('release ')[2].partition('.')[0]) + newer_by}"
    home = unpacked_mpich(kit.folder / "cray", built_for=kit.folder / "cray")
    shared_library(kit.folder / runtime, "void cudaFree(void) {}", f"-Wl,-soname,{runtime}")
    code = "void cudaFree(void); void release(void) { cudaFree(); }"
    shared_library(home / "gtl/lib/libmpi_gtl_cuda.so", code, "-xnone", kit.folder / runtime)
    report = doctor(
        kit, mpi={"cc": str(home / "bin/mpicc"), "flavor": "cray"}, gpu={"archs": ["8.0"]}
    )
    assert report["mpi"].startswith(status)
    if status == "fail":
        assert runtime in report["mpi"] and "cray-mpich" in report["mpi"]


@pytest.mark.parametrize("name", ["mpi_ibm", "mpi_mt"])
def test_verify_notices_a_second_mpi_of_any_name(kit, manifest, name):
    second = kit.folder / f"lib{name}.so"
    shared_library(second, "int unused;")
    kit.site(manifest, launch={"env": {"LD_PRELOAD": str(second)}})
    refused = kit.build("--until", "verify", code=None)
    assert refused.step("verify") == "failed" and str(second) in refused.text


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        ("Invalid account or account/partition combination specified", "--account"),
        ("QOSMaxSubmitJobPerUserLimit", "scheduler.compile_jobs"),
    ],
)
def test_a_later_jobs_refusal_keeps_its_own_advice(kit, manifest, refusal, advice):
    """A FAKE Slurm, since a real one would already refuse the account in the rehearsal."""
    folder = kit.folder / "slurm"
    answers = f'*--test-only*) ;; *--dependency*) echo "{refusal}" >&2; exit 1;; *) echo 41;;'
    script(folder / "sbatch", f'case "$*" in {answers} esac')
    script(folder / "scancel", f'echo "$@" >{folder}/cancelled')
    for name in ("sinfo", "squeue"):
        script(folder / name, "true")
    kit.site(manifest, scheduler={"kind": "slurm"}, doctor={"skip": SLOW_CHECKS})
    refused = kit.build(code=None, env={"PATH": f"{folder}:{kit.env['PATH']}"})
    assert refused.code and refusal in refused.stderr and advice in refused.stderr
    assert "41" in (folder / "cancelled").read_text()


def test_a_plan_shows_no_secret_and_its_script_reads_them_from_the_environment(kit):
    kit.site(
        {"source": SOURCE, "mpi": {}},
        build={"env": {"CFLAGS": "-DX=${MY_TOKEN}", "CXXFLAGS": f"-DAPI_KEY={SECRET}-b"}},
        launch={
            "env": {"WANDB_API_KEY": f"{SECRET}-c"},
            "args": ["-genv", "HF_TOKEN", f"{SECRET}-d"],
        },
    )
    env = {"MY_TOKEN": f"{SECRET}-a"}
    for flags in ([], ["--json"], ["--script"]):
        text = kit.run("plan", "--site", "test", *flags, env=env).text
        assert SECRET not in text and "WANDB_API_KEY" in text
    exports = [line for line in text.splitlines() if line.startswith(("export CF", "export WA"))]
    command = ["bash", "-ec", "\n".join([*exports, "printenv CFLAGS WANDB_API_KEY"])]
    assert subprocess.run(command, env=env, capture_output=True).returncode != 0
    shown = subprocess.check_output(command, env={**env, "WANDB_API_KEY": "given"}, text=True)
    assert shown.split() == [f"-DX={SECRET}-a", "given"]


def test_a_secret_in_a_scheduler_option_is_refused(kit):
    scheduler = {"kind": "slurm", "options": ["--export=ALL,HF_TOKEN=${HF_TOKEN}"]}
    kit.site({"source": SOURCE, "mpi": {}, "scheduler": scheduler})
    for task in (["plan"], ["launch", "--submit", "--dry-run"]):
        program = ["--", "true"] if "launch" in task else []
        refused = kit.run(*task, "--site", "test", *program, env={"HF_TOKEN": SECRET}, code=2)
        assert "export the variable" in refused.stderr and SECRET not in refused.text
