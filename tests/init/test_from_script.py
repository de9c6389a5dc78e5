"""Importing an install script."""

from pathlib import Path

import pytest

from buildkit.errors import InputError
from buildkit.init.from_script import draft_from_script
from buildkit.init.from_site import Choices

DATA = Path(__file__).with_name("data")
BUILD = "python setup.py install"


def imported(tmp_path, text):
    (tmp_path / "install.sh").write_bytes(text if isinstance(text, bytes) else text.encode())
    return draft_from_script(tmp_path / "install.sh", Choices())


def lines(draft, kind):
    return [(remark.line, remark.text) for remark in draft.remarks if remark.kind == kind]


@pytest.mark.parametrize("site", ["vista", "frontier"])
def test_a_published_script_gives_the_shipped_sites_variables(kit, site):
    env = {"MPI_HOME": "/lustre/orion/abc123/scratch/someone/mvapich-plus-4.1-hip-srun"}
    written = kit.run("init", "--from-script", DATA / f"{site}.sh")
    assert f"doctor --site my-{site}" in written.stdout  # The shipped one is not hidden.
    assert "not understood" not in written.text
    assert "corrected: git clean -fdx" in written.stdout
    if site == "vista":
        assert 'vista.sh:20: corrected: PYTORCH_CUDA_ARCH_LIST="9.0"' in written.stdout
        assert "The name is TORCH_CUDA_ARCH_LIST." in written.stdout
    mine, shipped = (
        kit.run("plan", "--site", name, "--json", env=env).json for name in (f"my-{site}", site)
    )
    assert mine["env"] == shipped["env"]
    assert mine["source"]["ref"] == "hidl-2.0"


def test_nothing_is_run_and_each_doubtful_line_is_listed(kit):
    (kit.folder / "odd.sh").write_text(
        f"""\
export CXXFLAGS=$(touch {kit.folder}/ran)
source activate torch
if true; then
  export USE_ITT=0
fi
cat >{kit.folder}/ran <<END
export USE_NUMA=0
END
[ -d build ] && export USE_KINETO=0
export HF_TOKEN=hush https_proxy=http://me:hush@proxy.invalid TORCH_CUDA_ARCH_LIST=Hopperish
{BUILD}
export USE_FBGEMM=0
"""
    )
    result = kit.run("init", "--from-script", "odd.sh", "--output", "-", "--json")
    doubted = [line["line"] for line in result.json["lines"] if line["kind"] == "not understood"]
    assert doubted == [1, 2, 4, 6, 9, 10, 12]
    assert "USE_" not in result.json["manifest"]
    assert "gpu.archs" in result.json["fill_in"]
    assert "hush" not in result.text
    assert not (kit.folder / "ran").exists()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("export CFLAGS='-DA=\"b: c\" #d ${E}'", '-DA="b: c" #d ${E}'),
        ('A=-g; export CFLAGS="$A -I${A:+x}"\\ y', "-g -Ix y"),
        ("export CFLAGS=${UNSET:--O2}", "-O2"),
        ("export CFLAGS=-g\nCFLAGS+=' -O1' # why", "-g -O1"),
        ("CFLAGS=-g; export CFLAGS", "-g"),
        ('setenv CFLAGS "-g -O1"', "-g -O1"),
        ("export CFLAGS=null", "null"),
        ("export CFLAGS=-g; unset CFLAGS", None),
        ("CFLAGS=-g make docs", None),
    ],
)
def test_values_are_what_the_shell_would_make_of_them(tmp_path, text, value):
    assert imported(tmp_path, f"{text}\n{BUILD}").site().build.env.get("CFLAGS") == value


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\\\n", "\\  \n"),
        lambda text: text.replace('"9.0"', "\u201c9.0\u201d").replace(" USE", "\xa0USE"),
        lambda text: text.replace(" -b ", " \u2013b ").replace("\nmodule", "\n$ module"),
        lambda text: text.replace("# The", "\x1b[32m# The\x1b[0m"),
        lambda text: f"```bash\n{text}```\n",
    ],
)
def test_a_script_that_came_through_a_web_page_or_windows(tmp_path, change):
    text = (DATA / "vista.sh").read_text()
    draft = imported(tmp_path, change(text))
    assert draft.site() == imported(tmp_path, text).site()
    assert not lines(draft, "not understood")


def test_modules_scheduler_source_and_launch_line(tmp_path):
    text = """\
#PBS -N my-build -q debug
#PBS -l walltime=01:30:00
ml purge && ml cuda/12.4 -xalt
git clone --recursive https://me:hush@git.example.invalid/pytorch && git checkout tags/v2.7.1
export CC=$(which gcc-12) TORCH_CUDA_ARCH_LIST="8.0;9.0+PTX" USE_MPI=0 UCX_TLS=^dc
USE_FBGEMM=0
/opt/python/bin/python -m pip install --no-build-isolation -v . 2>&1 | tee log
srun --mpi=pmi2 --export=ALL,NCCL_SOCKET_IFNAME=^lo,docker0,A=1 python train.py
"""
    draft = imported(tmp_path, text)
    site = draft.site()
    assert site.modules == ("purge", "load cuda/12.4", "unload xalt")
    assert (site.source.git, site.source.ref) == ("https://git.example.invalid/pytorch", "v2.7.1")
    assert (site.python, site.compilers.c) == ("/opt/python/bin/python", "gcc-12")
    assert site.gpu.archs == ("8.0", "9.0+PTX")
    assert (site.scheduler.partition, site.scheduler.compile.time) == ("debug", "01:30:00")
    assert site.launch.args == ("--mpi=pmi2",)
    assert site.launch.env == {"NCCL_SOCKET_IFNAME": "^lo,docker0", "A": "1", "UCX_TLS": "^dc"}
    assert site.build.env == {"USE_FBGEMM": "0"}
    assert {(5, "USE_MPI=0"), (6, "USE_FBGEMM=0")} <= set(lines(draft, "corrected"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "builds nothing"),
        (f'{BUILD}\nexport A="b', "install.sh:2: a quote"),
        ("A=" + "$(" * 5000, "nested too deeply"),
        (b"\x7fELF\x02\x00\x00", "not text"),
    ],
    ids=["empty", "quote", "nested", "binary"],
)
def test_what_is_no_script_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        imported(tmp_path, text)


def test_cmakes_cuda_compiler_is_not_taken_for_the_c_compiler(tmp_path):
    site = imported(tmp_path, f"export CMAKE_CUDA_COMPILER=/cuda/bin/nvcc CC=icx\n{BUILD}").site()
    assert (site.compilers.c, site.build.env) == ("icx", {"CMAKE_CUDA_COMPILER": "/cuda/bin/nvcc"})


@pytest.mark.parametrize(
    ("text", "ref"),
    [
        ("git clone https://git.example.invalid/nccl.git; cd nccl; git checkout v2.21", "v2.7.1"),
        ("git clone https://git.example.invalid/nccl n; cd n; git checkout v2.21", "v2.7.1"),
        ("cd pytorch/third_party/gloo; git checkout main", "v2.7.1"),
        ("cd pytorch/third_party; cd ..; git checkout main", "main"),
        ("cd pytorch; pushd third_party/gloo; popd >/dev/null; git checkout main", "main"),
        ("cd pytorch; cd third_party/gloo; cd -; git checkout main", "main"),
        ("cd pytorch; git checkout -b mine", "v2.7.1"),
        ("cd pytorch; git checkout -b mine origin/main", "main"),
    ],
)
def test_only_a_checkout_in_pytorch_itself_chooses_the_ref(tmp_path, text, ref):
    clone = "git clone -b v2.7.1 https://git.example.invalid/pytorch"
    assert imported(tmp_path, f"{clone}\n{text}\n{BUILD}").site().source.ref == ref


def test_a_folder_that_only_running_would_tell_is_left_open(tmp_path):
    draft = imported(tmp_path, f"cd /scratch/$(whoami)/pytorch\n{BUILD}")
    assert "source.git" in draft.gaps
    assert "source.path" not in draft.values


def test_sruns_protocol_may_be_a_word_of_its_own(tmp_path):
    draft = imported(tmp_path, f"{BUILD}\nsrun --mpi pmi2 python train.py --mpi yes")
    assert draft.site().launch.args == ("--mpi=pmi2",)


def test_a_line_that_is_not_understood_shows_no_secret(tmp_path):
    draft = imported(tmp_path, f"{BUILD}\nexport HF_TOKEN=hush")
    assert lines(draft, "not understood") == [(2, "HF_TOKEN=REDACTED")]
