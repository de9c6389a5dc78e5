"""Cache keys stay what they were, and a lock file never keeps keys that its contents have lost."""

import json
from pathlib import Path

import pytest

from buildkit.files import digest_of
from buildkit.lock import keys
from buildkit.lock.lockfile import LockFile
from buildkit.lock.without_mpi import objects_key
from buildkit.store.builds import Record


@pytest.fixture
def lock():
    return Record.load(Path(__file__).with_name("data") / "adce211/record.json").lock


def all_keys(lock):
    found = [lock.tree_key, lock.toolchain_key, lock.compile_key, lock.build_key, objects_key(lock)]
    return " ".join(key[:12] for key in found)


def test_both_versions_give_the_keys_that_they_always_gave(lock):
    assert all_keys(lock) == "0829afa57d1e 488c0e619813 030a02af5ffa 49d301440ce2 a87318dea0ec"
    toolchain = lock.toolchain.model_copy(update={"contents": {"c": "1", "mpi": "2"}})
    second = lock.model_copy(update={"key_version": 2, "secrets": "s", "toolchain": toolchain})
    assert all_keys(second) == "f511817d7653 c37db8489968 22a04da8597c 0a9f5d28af3c c422655c5c5d"


def test_no_field_of_the_toolchain_is_forgotten(lock):
    """If this fails, add the new field to keys.py under a new key version, or exclude it here."""
    data = lock.toolchain.model_dump()
    data["toolkit"] = {"vendor": "cuda", "home": "/cuda", "version": "12", "compiler": data["c"]}
    data["libraries"] = {"nccl": {"include_dir": "/i", "lib_dir": "/l", "digest": "1"}}
    toolchain = lock.toolchain.model_validate(data | {"contents": {"c": "1"}})
    # A compiled MPI's key is in the name of its `home`.
    stored = toolchain.model_dump(exclude={"python": {"executable"}, "mpi": {"built"}})
    assert keys.toolchain_inputs(toolchain) == stored


def test_a_lock_file_keeps_its_keys_until_it_is_changed(lock, tmp_path):
    lock.save(path := tmp_path / "lock.json")
    document = json.loads(path.read_text())
    assert document["keys"]["build"] == lock.build_key
    # This is the file that a release with another formula would have written.
    del document["checksum"]
    document["keys"]["build"] = theirs = "f" * 64
    document["checksum"] = digest_of(document)
    path.write_text(json.dumps(document))
    LockFile.load(path).save(path)
    loaded = LockFile.load(path)
    assert loaded.build_key == theirs

    changed = lock.model_copy(update={"variables": {}})
    assert changed.build_key != lock.build_key
    assert loaded.model_copy(update={"variables": {}}).build_key == changed.build_key
    path.write_text(json.dumps(document | {"variables": {}}))
    assert LockFile.load(path).build_key == changed.build_key


def test_a_copy_with_another_manifest_has_that_site(lock):
    assert lock.site.build.install == "wheel"
    copy = lock.model_copy(update={"manifest": lock.manifest | {"build": {"install": "develop"}}})
    assert copy.site.build.install == "develop"
