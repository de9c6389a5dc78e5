"""Refs that were renamed: `source.ref_fallbacks`, and what a missing ref lists."""

import pytest

from buildkit.site.manifest import load_manifest
from buildkit.source.backend_choice import BACKEND_FILES
from tests.projects import git

FORK = {"git": "https://example.invalid/pytorch", "ref": "old", "ref_fallbacks": ["new"]}


def test_the_first_fallback_that_exists_is_built_and_recorded(kit, manifest, project):
    git(project.path, "branch", "HiDL-2.0-torch2.7.1")
    git(project.path, "tag", "hpc_ai_v2.0")
    fallbacks = ["absent", "HiDL-2.0-torch2.7.1", "main"]
    kit.site(manifest, source={"ref": "hidl-2.0", "ref_fallbacks": fallbacks})
    for flags in ([], ["--offline"]):
        fetched = kit.build("--until", "fetch", *flags)
        assert "no `hidl-2.0`, so this build uses `HiDL-2.0-torch2.7.1`" in fetched.text
        lock = kit.last_lock()
        assert lock["source"]["ref"] == "HiDL-2.0-torch2.7.1"
        assert lock["manifest"]["source"]["ref"] == "hidl-2.0"

    refused = kit.build("--until", "fetch", "--ref", "hidl-2.0", code=4)
    assert "nearest branches: HiDL-2.0-torch2.7.1, main" in refused.text
    assert "nearest tags: hpc_ai_v2.0" in refused.text

    git(project.path, "branch", "hidl-2.0")
    assert "fallbacks" not in kit.build("--until", "fetch").text
    assert kit.last_lock()["source"]["ref"] == "hidl-2.0"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"git": "/mirror"}, ("new",)),
        ({"ref": "mine"}, ()),
        ({"ref": "mine", "ref_fallbacks": "other"}, ("other",)),
        ({"path": "/checkout"}, ()),
    ],
)
def test_fallbacks_are_inherited_only_with_their_ref(kit, source, expected):
    kit.site({"source": FORK, "mpi": {}, "extras": {"own": {"source": FORK}}}, "base")
    path = kit.site({"extends": "base", "source": source, "extras": {"own": {"source": source}}})
    site = load_manifest(str(path), kit.env).resolve({})[0]
    assert site.source.ref_fallbacks == site.extras["own"].source.ref_fallbacks == expected


def test_a_carried_fallback_is_refused_for_a_ref_that_was_asked_for(kit, manifest, project):
    project.commit(dict.fromkeys(BACKEND_FILES, "// backend\n"))
    source = {"ref": "renamed", "ref_fallbacks": "main"}
    kit.site(
        manifest,
        source=source,
        build={"strategy": "backend", "backend": "source", "torch": "installed"},
    )
    assert "uses `main`" in kit.run("fetch", "--site", "test", "--to", "carried").text
    refused = kit.build("--from", "carried", "--ref", "renamed", "--until", "fetch", code=4)
    assert "holds the fallback `main`" in refused.text
