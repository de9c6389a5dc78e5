"""Importing an install script."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from buildkit.errors import InputError
from buildkit.init.from_script import draft_from_script
from buildkit.init.from_site import Choices
from buildkit.site.variables import expand

DATA = Path(__file__).with_name("data")
BUILD = "python setup.py install"
CLONE = "git clone -b v2.7.1 https://git.example.invalid/pytorch"


def imported(tmp_path, text):
    (tmp_path / "install.sh").write_bytes(text if isinstance(text, bytes) else text.encode())
    return draft_from_script(tmp_path / "install.sh", Choices())


def lines(draft, kind):
    return [(remark.line, remark.text) for remark in draft.remarks if remark.kind == kind]


@pytest.mark.parametrize("site", ["vista", "frontier"])
def test_a_published_script_gives_the_shipped_sites_variables(kit, site):
    env = {"MPI_HOME": "/lustre/orion/abc123/scratch/someone/mvapich-plus-4.1-hip-srun"}
    env["GPU_ARCHS"] = "9.0"  # The guide for Vista misspells its variable, so that is left open.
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
    assert doubted == [1, 2, 6, 9, 10]
    assert {"line": 12, "kind": "not used"}.items() <= result.json["lines"][-1].items()
    assert re.findall(r"(?m)^ *USE_.*", result.json["manifest"]) == ["    USE_ITT: 0"]
    open_keys = {"gpu.archs", "python", "build.env.CXXFLAGS", "build.env.USE_KINETO", "source.git"}
    assert set(result.json["fill_in"]) == open_keys
    assert "hush" not in result.text
    assert not (kit.folder / "ran").exists()


# Each sets CFLAGS, or seems to. BUILD stands for the build command, which is otherwise last.
AS_IN_BASH = r"""
export CFLAGS='-DA="b: c" #d ${E}'
A=-g; export CFLAGS="$A -I${A:+x}"\ y
export CFLAGS=${UNSET:--O2}
export CFLAGS=-g; CFLAGS+=' -O1' # why
CFLAGS=-g; export CFLAGS
export CFLAGS="${UNSET:-8.0;9.0+PTX}"
export CFLAGS=null
export CFLAGS=-g; unset CFLAGS
export CFLAGS=-g; export -n CFLAGS
CFLAGS=-g true
CFLAGS=-g
set -a; CFLAGS=-g; set +a
A=a B=b C=c; export CFLAGS=$A/$B/$C-x.$A/y
A=1; export A=2 CFLAGS=$A
A=1; A=2 CFLAGS=$A BUILD
export "CFLAGS=-a -b"
export CFLAGS="-Wl,-rpath,\$ORIGIN \$HOME \a \" ~"
export CFLAGS=~/a:~/b
V=v2.5.1; export CFLAGS="${V:1} ${V:1:3} ${V#v} ${V%.*} ${V%%.*} ${V##*.} ${V//./_} ${V/./}"
: ${A:=3}; export CFLAGS=$A
A=(-a "-b c"); A+=(-d); export CFLAGS="${A[*]} ${A[@]}"
A=(CFLAGS="-a -b" X=1); env "${A[@]}" BUILD
A="CFLAGS=-a X=1"; env $A BUILD
time CFLAGS=-g BUILD
SUDO=; CFLAGS=-g $SUDO BUILD
export CFLAGS=-a; (export CFLAGS=-b)
export CFLAGS=-a; (export CFLAGS=-b; BUILD)
export CFLAGS=-a; export CFLAGS=-b | true
export CFLAGS=-a && echo x 2>&1 | true
export >/dev/null CFLAGS=-a
export CFLAGS=-a; BUILD; export CFLAGS=-b
f() { export CFLAGS=-a; }
f() { export CFLAGS="$2 $#"; shift; CFLAGS+=$1$@; }; f a "b c" d
f() { local CFLAGS=-b; }; export CFLAGS=-a; f
f() { local CFLAGS=-b; BUILD; }; export CFLAGS=-a; f
f() { BUILD; }; CFLAGS=-a f
f() { export CFLAGS=${1:--a}; return; CFLAGS=-b; }; f
f() { return 1; }; f || export CFLAGS=-a
main() { export CFLAGS=-a; BUILD; }; main "$@" 2>&1 | cat
A=1; export CFLAGS; if [ $A = 2 ]; then :; elif [[ $A -ge 1 && -n $A ]]; then CFLAGS=b; else :; fi
A=; if [ -z "$A" -a x = y ]; then export CFLAGS=-a; fi
A=x; [ ! "$A" != x ] && export CFLAGS=-a || export CFLAGS=-b
A=false; if $A; then export CFLAGS=-a; fi
A=b1; case $A in a|c) B=1;; b*|d) B=2;; *) B=3;; esac; export CFLAGS=$B
B=; for a in 1 "2 3" 4 5; do [ "$a" = 4 ] && break; B="$B-$a"; done; export CFLAGS=$B
B=; L="1 2 3"; for a in $L; do test $a = 2 && continue; B+=$a; done; export CFLAGS=$B
! true || export CFLAGS=-a
cd . || exit 1; export CFLAGS=-a
export CFLAGS=-a\NEWLINEb
export CFLAGS="-a \NEWLINE -b"
export CFLAGS=-aNEWLINE\NEWLINEX=1 CFLAGS=-b true
cat <<END >/dev/null && export CFLAGS=-aNEWLINEexport CFLAGS=-bNEWLINEEND
export CFLAGS=-a # not continued \NEWLINECFLAGS=-b
"""


@pytest.mark.parametrize("text", AS_IN_BASH.strip().split("\n"))
def test_the_build_gets_the_value_that_bash_gives_it(tmp_path, text):
    text = (text if "BUILD" in text else f"{text}\nBUILD").replace("BUILD", BUILD)
    draft = imported(tmp_path, text.replace("NEWLINE", "\n"))
    (tmp_path / "python").write_text("#!/bin/sh\nprintenv CFLAGS >seen\nexit 0\n")
    (tmp_path / "python").chmod(0o755)
    environ = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": "/home/ada"}
    subprocess.run(["bash", "install.sh"], cwd=tmp_path, env=environ, check=True)
    value = expand(draft.values.get("build.env.CFLAGS", ""), environ)[0]
    assert value == (tmp_path / "seen").read_text().removesuffix("\n")
    assert "build.env.CFLAGS" not in draft.gaps


@pytest.mark.parametrize(
    ("text", "key", "guess"),
    [
        ("export CC=a; [ -d /x ] && export CC=b", "compilers.c", "a"),
        ("if command -v b; then export CC=b; else export CC=a; fi", "compilers.c", "b"),
        ("export CC=${1:-a}", "compilers.c", "a"),
        ("V=9; while getopts v: o; do V=$OPTARG; done; export CC=gcc-$V", "compilers.c", "gcc-9"),
        ("export CC=a; source activate.sh", "compilers.c", "a"),
        ("export CC=a; eval $(spack load --sh gcc)", "compilers.c", "a"),
        ("export CC=a; read CC", "compilers.c", None),
        ("f() { [ -d /x ] && return; export CC=b; }; export CC=a; f", "compilers.c", "b"),
        ("for c in /opt/*/gcc; do export CC=$c; done", "compilers.c", None),
        ("ml a; case $(hostname) in x*) ml b;; esac", "modules", ["a"]),
        ("ml a; module restore mine; ml b", "modules", ["a", "b"]),
        ("export MPI_HOME=$(dirname $(which mpicc))", "mpi.home", None),
        ("export MPI_HOME=$PWD/mpi", "mpi.home", "${PWD}/pytorch/mpi"),
        ("export MPI_HOME=<path to MPI>", "mpi.home", None),
        ("export CMAKE_PREFIX_PATH=$(a)", "build.env.CMAKE_PREFIX_PATH", None),
        ("conda activate mine", "python", None),
        ("git apply fix.diff", "patches", None),
        ("git fetch origin pull/1/head:pr; git checkout pr", "source.ref", "pr"),
        ('[ -n "$TAG" ] && git checkout v2.6.0', "source.ref", "v2.7.1"),
        ("ml cuda; [ -d /x ] && export USE_ROCM=1", "gpu.vendor", "cuda"),
        (f"if [ -d /x ]; then CC=b {BUILD}; exit; fi; export CC=a", "compilers.c", "b"),
    ],
)
def test_what_only_running_would_decide_is_marked(tmp_path, text, key, guess):
    draft = imported(tmp_path, f"{CLONE}; cd pytorch\n{text}\n{BUILD}")
    assert (draft.values[key], key in draft.gaps) == (guess, True)
    assert 2 in dict(lines(draft, "not understood"))
    assert draft.site().source.git.endswith("pytorch")


@pytest.mark.parametrize(
    "text",
    [
        f"(cd apex; CC=b pip install .); cd pytorch; CC=a {BUILD}",
        f"cd pytorch; CC=a {BUILD}; cd ../pytorch_scatter; ml b; CC=b {BUILD}",
        f"cd pytorch; CC=a python setup.py build; {BUILD}",
        f"cd pytorch; if [ ! -f done ]; then export CC=a; {BUILD}; fi",
        "CC=a pip3 install --prefix /opt/x -v ./pytorch; CC=b pip install dist/torch-2*",
        "cd pytorch; CC=a uv pip install -e .[dev]; cd third_party/x; CC=b python -m build",
        f"cd pytorch; export CC=a; ./build.sh; cd ../vision; export CC=b; {BUILD}",
        "cd pytorch; srun -n 1 env CC=a python3 -u setup.py bdist_wheel",
    ],
)
def test_the_state_is_that_of_pytorchs_own_build(tmp_path, text):
    draft = imported(tmp_path, f"if [ ! -d pytorch ]; then {CLONE}; fi\nml cuda\n{text}")
    assert (draft.values["compilers.c"], draft.values["modules"]) == ("a", ["cuda"])
    assert (draft.values["source.ref"], set(draft.gaps)) == ("v2.7.1", {"gpu.archs"})


def test_a_variable_that_had_no_effect_gets_none(tmp_path):
    text = (
        f"export TORCH_CUDA_ARCH=8.0 CXX_FLAGS=-g NCCL_ROOT=/n\nUSE_ITT=0; echo $USE_ITT\n{BUILD}"
    )
    draft = imported(tmp_path, f"ml cuda; {text}")
    assert (draft.site().build.env, draft.site().nccl) == ({}, None)
    assert "gpu.archs" in draft.gaps
    assert len(lines(draft, "corrected")) == 4


def test_a_line_is_listed_unless_the_manifest_changes_without_it(tmp_path):
    script = [
        *("#SBATCH -p old", "#SBATCH -p gpu", "set -e", "#SBATCH -A late", "UNREAD=1"),
        *("export CC=old", "export CC=new", "never() { ml b; }", "ml cuda", "V=8.0"),
        *("export TORCH_CUDA_ARCH_LIST=$V", "export LD_PRELOAD=/a.so", "git clone /src/vision"),
        *(f"cd pytorch; {BUILD}", "ml later", "export CXX=later", "exit", "export UCX_TLS=rc"),
    ]
    whole = imported(tmp_path, "\n".join(script))
    assert whole.site().launch.env == {"LD_PRELOAD": "/a.so"}
    listed = {remark.line for remark in whole.remarks}
    assert listed == {1, 3, 4, 5, 6, 8, 13, 15, 16, 18}
    for number in set(range(1, len(script) + 1)) - listed:
        without = [line for index, line in enumerate(script, 1) if index != number]
        assert imported(tmp_path, "\n".join(without)).values != whole.values, number


@pytest.mark.parametrize(
    "case", json.loads((DATA / "expected.json").read_text()), ids=lambda case: case["file"]
)
def test_scripts_in_the_style_of_published_ones(case):
    """The scripts are model-written, and the expected values model-labelled."""
    draft = draft_from_script(DATA / case["file"], Choices())
    noted = {remark.line for remark in draft.remarks}
    for check in case["checks"]:
        if (check.get("warns") or check.get("or_warns")) and noted & set(check["lines"]):
            continue
        found = [value for key, value in draft.values.items() if key.startswith(check["key"])]
        if "equals" in check:
            assert draft.values.get(check["key"]) == check["equals"]
        elif "contains" in check:
            assert check["contains"] in str(found)
        else:
            assert not found if check.get("absent") else check["lacks"] not in str(found)


def test_without_tree_sitter_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    with pytest.raises(InputError, match="needs tree-sitter") as raised:
        imported(tmp_path, BUILD)
    assert "pip install tree-sitter tree-sitter-bash" in raised.value.fix


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\\\n", "\\  \n"),
        lambda text: text.replace('"9.0"', "\u201c9.0\u201d").replace(" USE", "\xa0USE"),
        lambda text: text.replace(" -b ", " \u2013b ").replace("\nmodule", "\n$ module"),
        lambda text: text.replace("# The", "\x1b[32m# The\x1b[0m"),
        lambda text: text.replace("module load", "setenv MAX_JOBS 4\nmodule load"),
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
git clone --recursive https://me:hush@git.example.invalid/pytorch
cd pytorch && git checkout tags/v2.7.1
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
    assert site.build.env == {}
    assert {(6, "USE_MPI=0"), (7, "USE_FBGEMM=0")} <= set(lines(draft, "corrected"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "builds nothing"),
        (f'{BUILD}\nexport A="b', "install.sh:2: cannot parse"),
        ("f() { f; }; f", "nested too deeply"),
        ("for a in 1 2 3 4 5 6 7 8; do " * 6 + "A=1" + "; done" * 6, "too many commands"),
        (b"\x7fELF\x02\x00\x00", "not text"),
    ],
    ids=["empty", "quote", "nested", "endless", "binary"],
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
        ("cd pytorch; git checkout tags/v2.6.0 -b mine", "v2.6.0"),
        ("(cd pytorch && git checkout main) | tee log", "main"),
        ("git -C pytorch reset --hard 1a2b3c4", "1a2b3c4"),
        ("cd pytorch; git checkout setup.py", "v2.7.1"),
        ("cd pytorch; git checkout -b mine", "v2.7.1"),
        ("cd pytorch; git checkout -b mine origin/main", "main"),
    ],
)
def test_only_a_checkout_in_pytorch_itself_chooses_the_ref(tmp_path, text, ref):
    assert imported(tmp_path, f"{CLONE}\n{text}\n{BUILD}").site().source.ref == ref


def test_a_folder_that_only_running_would_tell_is_left_open(tmp_path):
    draft = imported(tmp_path, f"cd /scratch/$(whoami)/pytorch\n{BUILD}")
    assert "source.git" in draft.gaps
    assert "source.path" not in draft.values


def test_sruns_protocol_may_be_a_word_of_its_own(tmp_path):
    draft = imported(tmp_path, f"{BUILD}\nsrun --mpi pmi2 python train.py --mpi yes")
    assert draft.site().launch.args == ("--mpi=pmi2",)


def test_a_line_that_is_not_understood_shows_no_secret(tmp_path):
    draft = imported(tmp_path, f"{BUILD}\nexport HF_TOKEN=hush")
    assert lines(draft, "not used") == [(2, "HF_TOKEN=REDACTED")]


@pytest.mark.parametrize(
    ("given", "nccl"),
    [
        ("NCCL_INCLUDE_DIR=/n/include NCCL_LIB_DIR=/n/lib64", ("/n", None, None)),
        ("NCCL_INCLUDE_DIR=/a/inc NCCL_LIB_DIR=/b/lib", (None, "/a/inc", "/b/lib")),
        ("NCCL_ROOT=/n NCCL_INCLUDE_DIR=/a/inc NCCL_LIB_DIR=/b/lib", ("/n", "/a/inc", "/b/lib")),
    ],
)
def test_nccls_folders_count_only_with_the_switch_that_pytorch_needs(tmp_path, given, nccl):
    found = imported(tmp_path, f"export USE_SYSTEM_NCCL=1 {given}\n{BUILD}").site().nccl
    assert (found.home, found.include, found.lib) == nccl
    ignored = imported(tmp_path, f"export {given}\n{BUILD}")
    assert ignored.site().nccl is None
    assert {text for _, text in lines(ignored, "corrected")} == set(given.split())


def test_a_script_inside_a_checkout_builds_that_checkout(tmp_path):
    (tmp_path / "version.txt").write_text("2.8.0\n")
    source = imported(tmp_path, BUILD).site().source
    assert (source.path, source.git) == (str(tmp_path), None)


def test_a_pull_leaves_the_ref_open(tmp_path):
    draft = imported(tmp_path, f"{CLONE}\ncd pytorch\ngit pull upstream main\n{BUILD}")
    assert "source.ref" in draft.gaps and draft.site().source.ref == "v2.7.1"


def test_the_python_is_the_one_that_made_the_venv(tmp_path):
    text = f"/opt/bin/python3.12 -m venv env\nsource env/bin/activate\n{BUILD}"
    assert imported(tmp_path, text).site().python == "/opt/bin/python3.12"
