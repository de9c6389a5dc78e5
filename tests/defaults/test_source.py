"""What the manifest and the source say is what gets built, or the build is refused."""

import os
import shutil
import tempfile
import zipfile
from pathlib import Path

import pytest

from tests import components
from tests.projects import git
from tests.servers import serving

BACKEND = "torch/csrc/distributed/c10d/ProcessGroupMPI"
BODY = "  a();\n  b();\n  c();\n  d();\n{fix}  e();\n  f();\n  g();\n}}\n\n"


def functions(first, second):
    """Two functions with the same lines, each with or without a fix."""
    fixes = {"first": first, "second": second}
    return "".join(
        f"void {name}() {{\n" + BODY.format(fix="  check();\n" * has) for name, has in fixes.items()
    )


def patch_between(kit, project, name, before, after):
    """Commits `before`, and writes the patch that makes it `after`."""
    project.commit({name: before})
    (project.path / name).write_text(after)
    (kit.sites / "fix.patch").write_text(git(project.path, "diff", "--", name) + "\n")
    git(project.path, "checkout", "--", name)


def test_a_patch_changes_only_the_function_that_it_names(kit, manifest, project):
    patch_between(kit, project, "twins.c", functions(True, False), functions(True, True))
    kit.site(manifest, patches=["fix.patch"])
    assert "already applied" not in kit.build("--until", "patch").text
    assert (kit.tree() / "twins.c").read_text() == functions(True, True)

    # The file has moved on, the second function has the fix, and the first has lost it.
    moved = "\n" * 40 + functions(False, True)
    project.commit({"twins.c": moved})
    assert "already applied" in kit.build("--until", "patch").text
    assert (kit.tree() / "twins.c").read_text() == moved

    project.commit({"twins.c": functions(True, False).partition("second")[0] + "second() {}\n"})
    assert "only outside `void second() {`" in " ".join(
        kit.build("--until", "patch", code=4).text.split()
    )


def test_the_backend_strategy_refuses_a_patch_or_an_edit_that_it_would_drop(kit, manifest, project):
    project.commit({f"{BACKEND}.cpp": "// backend\n", f"{BACKEND}.hpp": "// backend\n"})
    patch_between(kit, project, "torch/fix.py", "x = 1\n", "x = 2\n")
    build = {"strategy": "backend", "torch": "installed"}
    kit.site(manifest, build=build, patches=["fix.patch"])
    assert "fix.patch changes torch/fix.py" in kit.build("--until", "patch", code=4).text

    kit.site(manifest, build=build)
    for name in ("torch/fix.py", f"{BACKEND}.cpp", "job.sh"):
        (project.path / name).write_text("# edited\n")
    refused = kit.build("--until", "patch", "--source", project.path, code=4)
    assert "has edits in torch/fix.py, which" in " ".join(refused.text.split())


def test_the_backend_strategy_names_the_files_that_it_takes_from_a_folder(kit, manifest, project):
    project.commit({f"{BACKEND}.cpp": "// backend\n", f"{BACKEND}.hpp": "// backend\n"})
    shutil.rmtree(project.path / ".git")
    kit.site(manifest, build={"strategy": "backend", "torch": "installed"})
    # The fetch fails afterwards, because this Python has no torch.
    said = " ".join(kit.build("--until", "fetch", "--source", project.path, code=None).text.split())
    assert f"only these files from {project.path}: version.txt, {BACKEND}.cpp," in said


def test_a_private_patch_is_not_copied_where_others_can_read_it(kit, manifest, project):
    patch_between(kit, project, "twins.c", "// before\n", "// not yet published\n")
    patch = kit.sites / "fix.patch"
    patch.chmod(0o600)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        kit.site(manifest, patches=["fix.patch"])
        kit.env["BUILDKIT_HOME"] = home
        Path(home, "cache").symlink_to(kit.home / "cache")
        Path(home).chmod(0o750)
        assert "chmod g+r" in " ".join(kit.build("--until", "fetch", code=2).text.split())
        files = (file for file in Path(home).rglob("*") if file.is_file())
        assert not any(b"not yet published" in file.read_bytes() for file in files)

        patch.chmod(0o640)
        kit.build("--until", "fetch")
        patch.chmod(0o600)
        Path(home).chmod(0o700)
        kit.build("--until", "fetch")


def write_wheel(folder, name, version, code):
    folder.mkdir(exist_ok=True)
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}/__init__.py", code)
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    return path


@pytest.mark.parametrize("place", ["folder", "server"])
def test_a_stock_torch_that_is_replaced_under_its_version_is_pinned_again(
    kit, manifest, project, place
):
    project.commit({f"{BACKEND}.cpp": "// backend\n", f"{BACKEND}.hpp": "// backend\n"})
    wheels, version = kit.folder / "wheels", f"2.8.0+{place}"
    kit.site(manifest, build={"strategy": "backend", "torch": version})
    for name in ("numpy", "pip"):
        write_wheel(wheels, name, "1.0", "")

    with serving(wheels) as server:
        links = server.url if place == "server" else str(wheels)
        env = {"PIP_FIND_LINKS": links, "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}

        def fetch():
            """The pinned torch, and whether pip ran."""
            kit.build("--until", "fetch", env=env | {"no_proxy": "127.0.0.1"})
            pins = kit.last_lock()["run_packages"]["packages"]
            log = "".join(map(Path.read_text, max(kit.home.glob("test/runs/*")).glob("fetch.log")))
            return next(p["sha256"] for p in pins if p["name"] == "torch"), " wheel --" in log

        write_wheel(wheels, "torch", version, "x = 1")
        first, _ = fetch()
        assert fetch() == (first, False)
        write_wheel(wheels, "torch", version, "x = 22")
        assert fetch()[0] != first


def test_a_forced_trial_takes_the_newest_packages_for_itself_alone(kit, manifest, project):
    project.commit({f"{BACKEND}.cpp": "// backend\n", f"{BACKEND}.hpp": "// backend\n"})
    wheels = kit.folder / "wheels"
    kit.site(manifest, build={"strategy": "backend", "torch": "2.8.0+trial"})
    kit.env |= {"PIP_FIND_LINKS": str(wheels), "PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}
    write_wheel(wheels, "torch", "2.8.0+trial", "")
    for name in ("numpy", "pip"):
        write_wheel(wheels, name, "1.0", "")

    def numpy(*flags):
        kit.build("--until", "fetch", *flags)
        pins = kit.last_lock()["run_packages"]["packages"]
        return next(pin["version"] for pin in pins if pin["name"] == "numpy")

    assert numpy() == "1.0"
    write_wheel(wheels, "numpy", "1.1", "")
    assert numpy("--force", "--ref", "main") == "1.1"
    assert numpy() == "1.0"
    assert numpy("--force") == numpy() == "1.1"


def test_a_variable_without_braces_is_expanded(kit, manifest):
    kept = {
        "LDFLAGS": r"-Wl,-rpath,$ORIGIN/lib -Wl,-rpath,\$ORIGIN -Wl,-rpath,$$ORIGIN/$LIB",
        "WORD": "pa$word pa$$word 5$ $ENV{HOME}",
    }
    written = {"A": "$HOME/x", "B": "-I$HOME/x -I$base/y", "C": "~/x:~/y", "D": "$$HOME"}
    meant = {"A": "/home/me/x", "B": "-I/home/me/x -I/b/y", "C": "/home/me/x:/home/me/y"}
    kit.site(manifest, build={"env": kept | written | {"E": "$UNSET/x"}})
    plan = kit.run("plan", "--site", "test", "--json", env={"HOME": "/home/me", "base": "/b"}).json
    assert (kept | meant | {"D": "$HOME"}).items() <= plan["env"].items()
    assert plan["unset"] == ["UNSET"]


def test_aliases_cannot_make_a_manifest_take_gigabytes(kit):
    text = f"description: &a {'x' * 500_000}\nhosts: [{', '.join(['*a'] * 15_000)}]\n"
    (kit.sites / "test.yaml").write_text(text)
    limited = [components.program("prlimit"), f"--as={1 << 30}"]
    refused = kit.run("plan", "--site", "test", code=2, wrapper=limited)
    assert "1024 KiB once its aliases are expanded" in " ".join(refused.text.split())
