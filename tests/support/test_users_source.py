"""`reproduce` recreates the user's checkout and package versions."""

import contextlib
import os
from pathlib import Path

import pytest

from buildkit.files import list_files
from buildkit.payload.collector_parts.collection import Collection
from buildkit.payload.collector_parts.source import add_source
from buildkit.pipeline.events import Reporter
from buildkit.process import Runner
from buildkit.source.access import Access
from buildkit.support.bundle import open_bundle
from buildkit.support.reproduce.plan import ReproductionRequest, plan_reproduction
from buildkit.support.reproduce.sources import pip_constraints, with_users_checkout
from buildkit.support.reproduce.ticket import open_ticket
from tests.projects import Repository, git
from tests.support.archives import INDEX, write_bundle

TORCH = {"python": "/env/bin/python", "python_version": "3.11.2", "file": "/src/torch/__init__.py"}


class Notes(Reporter, list):
    note = list.append


@pytest.fixture
def plan_for(tmp_path):
    with contextlib.ExitStack() as tickets:

        def plan_for(files, *overrides, environ=(), **facts):
            bundle = write_bundle(tmp_path / "b.tgz", files, **{"torch": TORCH} | facts)
            request = ReproductionRequest(tmp_path / "here", overrides)
            environ = {"BUILDKIT_HOME": str(tmp_path), **dict(environ)}
            plan = plan_reproduction(tickets.enter_context(open_ticket(bundle)), request, environ)
            plan.workspace.create()
            return plan

        yield plan_for


def check_out(plan, notes=None):
    """The files of the checkout that the site now builds."""
    access = Access(plan.workspace.layout.cache, Runner({"PATH": os.environ["PATH"]}))
    tree = Path(with_users_checkout(plan, access, Notes() if notes is None else notes).source.path)
    assert tree == plan.workspace.source
    return {n: (tree / n).read_text() for n in list_files(tree) if not n.startswith(".git/")}


@pytest.mark.parametrize(("overrides", "kept"), [((), "old"), (["source.ref=main"], "new")])
def test_the_edits_go_on_the_users_commit_or_on_the_one_that_staff_name(
    plan_for, tmp_path, overrides, kept
):
    remote = Repository(tmp_path / "remote")
    commit = remote.commit({"kept": "old", "edited": "old", "gone": "old"})
    remote.commit({"kept": "new"})
    source = {"path": "/src", "url": remote.url, "commit": commit, "deleted": ["gone"]}
    plan = plan_for({"source/files/edited": "theirs"}, *overrides, source=source)
    assert check_out(plan) == {"edited": "theirs", "kept": kept}
    head = git(plan.workspace.source, "rev-parse", "HEAD")
    assert (head == commit) == (not overrides)


def test_a_second_run_keeps_what_staff_edited(plan_for):
    plan, notes = (
        plan_for({"source/files/a": "theirs"}, source={"path": "/s", "whole": True}),
        Notes(),
    )
    assert (check_out(plan, notes), notes) == ({"a": "theirs"}, [])
    (plan.workspace.source / "a").write_text("a fix")
    assert check_out(plan, notes) == {"a": "a fix"}
    assert "as it is" in notes[0]


def test_a_file_that_became_a_folder_comes_back(tmp_path):
    remote, mine, theirs = Repository(tmp_path / "remote", {"ops": "a file"}), "mine", "theirs"
    for clone in (mine, theirs):
        git(tmp_path, "clone", remote.url, clone)
    (tmp_path / "mine/ops").unlink()
    (tmp_path / "mine/ops/cpu").mkdir(parents=True)
    (tmp_path / "mine/ops/cpu/add.py").write_text("new")
    git(tmp_path / mine, "remote", "set-url", "origin", "https://example.invalid/pytorch")
    collection = Collection({"PATH": os.environ["PATH"]})
    collection.index["machine"] = INDEX["machine"]
    add_source(collection, tmp_path / mine)
    collection.write(tmp_path / "b.tgz")
    with open_bundle(tmp_path / "b.tgz") as bundle:
        bundle.apply_source(tmp_path / theirs)
    assert (tmp_path / "theirs/ops/cpu/add.py").read_text() == "new"


def pinned(plan, notes):
    pip_constraints(plan, notes)
    return plan.workspace.versions.read_text().splitlines()[1:]


def test_only_versions_that_an_index_can_have_are_pinned(plan_for):
    packages = {"numpy": "2.1.0", "torch": "2.8.0", "pip": "24.0", "triton": "3.1+git1"}
    packages |= {"odd": "latest", "--index-url": "1", "six": "1.16\n"}
    plan = plan_for({}, torch=TORCH | {"packages": packages}, environ={"PIP_CONSTRAINT": "/own"})
    assert pinned(plan, Notes()) == ["numpy==2.1.0"]
    plan.workspace.versions.write_text("# Staff removed it.\n")
    assert pinned(plan, Notes()) == []
    both = f"{plan.workspace.versions.as_uri()} /own"
    assert pip_constraints(plan, Notes()) == {"PIP_CONSTRAINT": both}


def test_a_version_is_dropped_only_if_the_source_refuses_it_on_the_users_python(plan_for):
    requirements = [
        "numpy>=2",
        "sympy==1.12.1; python_version == '3.8'",
        "sympy==1.13.1; python_version >= '3.9'",
        "networkx>=3; python_version >= '3.9'",
    ]
    files = {
        "source/files/version.txt": "2.5.0",
        "source/files/setup.py": f"install_requires = {requirements}",
    }
    torch = TORCH | {"packages": {"numpy": "1.26.4", "sympy": "1.13.1", "networkx": "2.8"}}
    plan, notes = plan_for(files, torch=torch, source={"path": "/src", "whole": True}), Notes()
    check_out(plan)
    assert pinned(plan, notes) == ["sympy==1.13.1"]
    assert notes[0] == "The build needs numpy>=2, so the user's version, 1.26.4, is not used."
    assert len(notes) == 2
