"""The command line, and the package as users install it."""

import re
import shutil
import subprocess
import sys

import pytest

from buildkit.cli.flags import open_site
from buildkit.cli.render.outcome import first_launch
from buildkit.cli.render.output import fix_line
from buildkit.cli.tasks import TASKS
from buildkit.pipeline.jobs.scripts import keep_tool
from buildkit.site.layout import Layout
from buildkit.store.packages import pip
from tests.driver import COMMAND, ROOT
from tests.projects import Repository, git


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("biuld", "Did you mean `build`?"),
        ("biuld --help", "Did you mean `build`?"),
        ("build --sight vista", "Did you mean `--site`?"),
        ("build --site local --dry", "not a flag of build"),
        ("plan --site local --set", "--set needs a value"),
        ("build --site local --until never", "no such step"),
        ("plan --site vsita", "Did you mean `vista`?"),
        ("plan --site local --strategy fast", "full, backend"),
        ("plan", "Add --site"),
        ("diff one", "`diff` needs B."),
        ("env --site local", "no current build"),
        ("smoke --site local", "no complete build"),
    ],
)
def test_a_wrong_command_line_is_exit_2_with_advice(kit, arguments, advice):
    assert advice in kit.run(*arguments.split(), code=2).stderr


def test_json_is_one_document_also_for_a_failure(kit):
    assert kit.run("plan", "--site", "absent", "--json", code=2).json["exit"] == 2


def test_help_is_not_taken_for_a_file(kit):
    shown = kit.run("reproduce", "--help").stdout
    assert shown.startswith("Usage: buildkit reproduce BUNDLE [flags]") and "--yes" in shown
    assert "--set=STRING" in shown


def test_a_suggested_command_starts_the_tool_however_it_was_started(kit, tmp_path):
    job_copy = keep_tool(Layout("test", tmp_path, tmp_path, None))
    on_path = {"PATH": f"{COMMAND.parent}:{kit.env['PATH']}"}
    for start, path, begins in [
        ([COMMAND], on_path, "buildkit"),
        ([COMMAND], {"PATH": "/usr/bin:/bin"}, str(COMMAND)),
        ([sys.executable, "-I", job_copy], on_path, sys.executable),
    ]:
        options = {"env": kit.env | path, "capture_output": True, "text": True}
        said = subprocess.run([*start, "biuld"], **options).stderr
        suggested = re.search(r"fix: `(.+?)`", said)[1]
        assert suggested.startswith(begins + " ")
        assert "Usage:" in subprocess.run(suggested, shell=True, **options).stdout


@pytest.mark.parametrize(
    ("site", "account", "job", "flags"),
    [
        ("local", "", "", "--per-node 2"),
        ("vista", "", "", "--submit --nodes 2"),
        ("vista", "ABC", "", "--submit --nodes 2 --account ABC"),
        ("vista", "", "7", "--per-node 2"),
    ],
)
def test_the_launch_suggested_on_a_login_node_is_a_job(monkeypatch, site, account, job, flags):
    monkeypatch.setenv("SLURM_JOB_ID", job)
    assert first_launch(open_site(site, account=account))[1] == flags.split()


def test_a_fix_names_the_command_that_a_clone_has(monkeypatch):
    monkeypatch.setenv("BUILDKIT_COMMAND", "./invoke")
    fix = 'Run `buildkit smoke` or `eval "$(buildkit env)"`, since buildkit needs it.'
    assert fix_line(fix) == "fix: " + fix.replace("buildkit", "./invoke", 2)


def test_a_manifest_in_this_folder_is_suggested_for_its_bare_name(kit):
    (kit.folder / "centre.yaml").write_text("extends: local\n")
    assert "write centre.yaml" in kit.run("plan", "--site", "centre", code=2).stderr


def test_every_task_has_an_example_and_help_for_each_flag():
    for task in TASKS:
        assert "Example: " in task.__doc__
        assert all(argument.help for argument in task.get_arguments()), task.name


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("bu", "build bundle"),
        ("build --o", "--offline"),
        ("build --site fr", "frontier frontier-cray frontier-hpc-ai"),
        ("build --site = fr", "frontier frontier-cray frontier-hpc-ai"),
        ("build --strategy =", "backend full"),
        ("build --site=za", "--site=zaratan"),
        ("build --set gpu.archs =", ""),
        ("build --here --until con", "configure"),
        ("launch -- python --s", ""),
    ],
)
def test_bash_completes(kit, line, offered):
    script = kit.run("--print-completion-script", "bash").stdout
    script += (
        f"COMP_WORDS=({COMMAND} {line}); COMP_CWORD={len(line.split())}; _buildkit {COMMAND}\n"
    )
    script += 'complete -p buildkit >&2 && echo "${COMPREPLY[@]}"'
    assert (
        subprocess.check_output(["bash", "-c", script], env=kit.env, text=True).strip() == offered
    )


@pytest.fixture
def clone(tmp_path):
    """The working tree, as a repository of its own."""
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "clone" / name)
    return Repository(tmp_path / "clone")


def test_pip_installs_a_command_that_works_outside_the_checkout(kit, manifest, clone):
    """pip builds a wheel from the clone and installs that."""
    venv = kit.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = [*pip(venv / "bin/python"), "install", "-qq", "--no-compile", f"git+{clone.url}"]
    subprocess.run(install, check=True)
    shutil.rmtree(clone.path)

    def run(*arguments):
        env = {name: value for name, value in kit.env.items() if name != "BUILDKIT_HOME"}
        command = [venv / "bin/buildkit", *arguments]
        return subprocess.check_output(command, cwd=venv, env=env, text=True)

    assert "HAVE_SOVERSION" in run("plan", "--site", "debian", "--script")
    run("fetch", "--site", "test", "--set", f"workspace={kit.home}")
    assert list(kit.home.glob("test/runs/*/fetch.log"))


def test_the_invoke_script_names_a_missing_python(clone):
    env = {"PATH": "/usr/bin:/bin", "BUILDKIT_PYTHON": "/bin/false"}
    done = subprocess.run([clone.path / "invoke", "sites"], env=env, capture_output=True, text=True)
    assert done.returncode == 3
    assert "Python 3.10 or later" in done.stderr
