"""`bundle --collector` writes the collector, and replaces no other file."""

import pytest

from buildkit import shipped
from buildkit.errors import InputError
from buildkit.support.collector_file import write_collector


def test_a_folder_gets_a_copy_and_may_be_asked_for_it_again(tmp_path):
    assert write_collector(tmp_path) == write_collector(tmp_path) == tmp_path / "collector.py"
    assert (tmp_path / "collector.py").read_text() == (shipped.PAYLOAD / "collector.py").read_text()


def test_another_file_is_kept(tmp_path):
    (tmp_path / "collector.py").write_bytes(b"caf\xe9")
    with pytest.raises(InputError, match="exists already"):
        write_collector(tmp_path)
    assert (tmp_path / "collector.py").read_bytes() == b"caf\xe9"


@pytest.mark.parametrize(
    ("name", "reason"),
    [("absent/c.py", "No such file"), ("x" * 300, "File name too long")],
    ids=["no folder", "long name"],
)
def test_a_path_that_cannot_be_written_is_named(tmp_path, name, reason):
    with pytest.raises(InputError, match=f"Cannot write .*{name}: {reason}"):
        write_collector(tmp_path / name)
