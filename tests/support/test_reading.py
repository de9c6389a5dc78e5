"""A bundle comes from someone else."""

import gzip
import random
import tarfile

import pytest

from buildkit.errors import InputError
from buildkit.support import archive as unpacking
from buildkit.support.bundle import open_bundle
from buildkit.support.comparison import compare
from buildkit.support.diagnosis import diagnose_bundle
from buildkit.support.inference import manifest_of
from buildkit.support.job_script import launch_of
from buildkit.support.views import view_of
from tests.support.archives import write_bundle


def member(name, kind=tarfile.REGTYPE, target=""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info


def refusal(path):
    with pytest.raises(InputError) as caught, open_bundle(path):
        pass
    return caught.value.message


@pytest.mark.parametrize(
    ("odd", "reason"),
    [
        (member("bundle/../../escaped"), "outside its folder"),
        (member("/escaped"), "outside its folder"),
        (member("bundle/logs", tarfile.SYMTYPE, ".."), "a link"),
        (member("bundle/copy", tarfile.LNKTYPE, "bundle/bundle.json"), "a link"),
        (member("bundle/pipe", tarfile.FIFOTYPE), "special file"),
        (member("bundle/bundle.json"), "twice"),
        (member("bundle/bundle.json/below"), "twice"),
        (member("bundle/" + "x" * 300), "too long"),
    ],
)
def test_only_plain_files_inside_the_folder_are_unpacked(tmp_path, odd, reason):
    (folder := tmp_path / "a/b").mkdir(parents=True)
    with pytest.raises(InputError, match=reason):
        unpacking.unpack(write_bundle(tmp_path / "b.tgz", odd=[odd]), folder)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "b.tgz", "bundle.json"]


def test_size_and_count_are_limited(tmp_path, monkeypatch):
    with gzip.open(tmp_path / "large.tgz", "wb", compresslevel=1) as file:
        file.write(bytes(unpacking.MAX_BYTES + 1))
    assert "more than 128 MiB" in refusal(tmp_path / "large.tgz")
    monkeypatch.setattr(unpacking, "MAX_FILES", 3)
    assert "more than 3 files" in refusal(
        write_bundle(tmp_path / "b.tgz", dict.fromkeys("abc", ""))
    )


def test_damage_is_named(tmp_path):
    path = tmp_path / "b.tgz"
    whole = write_bundle(path, {"logs/a.log": "text"}).read_bytes()
    for data in (whole[:-9], whole[:-8] + bytes(8), b"", b"Dear support,"):
        path.write_bytes(data)
        assert "is not a usable bundle" in refusal(path)
    assert "version 2" in refusal(write_bundle(path, version=2))
    assert "bundle.json is damaged" in refusal(write_bundle(path, machine=None))
    assert "record.json is damaged" in refusal(write_bundle(path, {"record.json": "{"}))
    path = write_bundle(path)
    path.write_bytes(gzip.decompress(path.read_bytes()))  # As some browsers save it.
    with open_bundle(path) as bundle:
        assert bundle.contents.user == "ada"


def test_flipped_bytes_give_an_error_or_a_bundle_and_no_crash(tmp_path):
    path, generator = tmp_path / "b.tgz", random.Random(3)
    whole = gzip.decompress(write_bundle(path, {"logs/a.log": "text"}).read_bytes())
    refused = 0
    for _ in range(150):
        data = bytearray(whole)
        data[generator.randrange(1600)] = generator.randrange(256)
        path.write_bytes(gzip.compress(data))
        try:
            with open_bundle(path) as bundle:
                assert compare(view_of(bundle), view_of(bundle)) == []
        except InputError:
            refused += 1
    assert 0 < refused < 150


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({}, {"deleted": ["../kept"]}),
        ({}, {"deleted": ["out/kept"]}),
        ({"source/files/out/kept": "changed"}, {}),
        ({"source/files/.git/config": "changed"}, {}),
        ({}, {"links": {"up": "..", "up/kept": "x"}}),
        ({}, {"links": {"empty": ""}}),
    ],
)
def test_the_source_cannot_write_outside_its_tree(tmp_path, files, source):
    (tmp_path / "kept").write_text("kept")
    (tree := tmp_path / "tree").mkdir()
    (tree / "out").symlink_to("..")
    path = write_bundle(tmp_path / "b.tgz", files, source={"path": "/src", **source})
    with open_bundle(path) as bundle, pytest.raises(InputError):
        bundle.apply_source(tree)
    assert (tmp_path / "kept").read_text() == "kept"
    assert not (tree / ".git").exists()


def test_reading_runs_nothing_and_sends_the_terminal_nothing(kit, tmp_path):
    touch = f"$(touch {tmp_path}/ran)"
    (program := tmp_path / "program").write_text(f"#!/bin/sh\n{touch}\n")
    program.chmod(0o755)
    files = {
        "scripts/job.sh": f"module load {touch}\nexport CC={program}\n{program}\n"
        f"mpirun python {touch}",
        "CMakeCache.txt": f"MPI_C_COMPILER:FILEPATH={program}\nCMAKE_CXX_FLAGS:STRING={touch}\n",
    }
    torch = {"python": str(program), "error": "\x1b]0;title\x07"}
    path = write_bundle(tmp_path / "b.tgz", files, torch=torch, user="\x1b[2J", modules=[touch])
    with open_bundle(path) as bundle:
        assert manifest_of(bundle)["build"]["env"]["CXXFLAGS"] == touch
        assert launch_of(bundle).launcher == "mpirun"
        assert "title" in diagnose_bundle(bundle)[0].explanation
    other = write_bundle(tmp_path / "other.tgz", torch={"python": "python", "mpi": True})
    shown = kit.run("diff", path, other, "--all", code=1).text
    shown += kit.run("diagnose", "--log", path).text
    assert "title" in shown and "\x1b" not in shown
    assert not (tmp_path / "ran").exists()
