"""The forms that a log arrives in."""

import codecs
import gzip
import io
import lzma
import os
import tarfile
import tracemalloc

import pytest

from buildkit.checks.diagnose import diagnose
from buildkit.checks.diagnose.reader import BLOCK_BYTES
from buildkit.errors import InputError
from tests.diagnose.logs import OOM, causes_in, findings_in

LOG = f"compiling café.cpp\nstill compiling\n{OOM}\ncompilation terminated.\n"

FORMS = {
    "crlf": LOG.replace("\n", "\r\n").encode(),
    "utf-8-bom": LOG.encode("utf-8-sig"),
    "utf-16-le-bom": codecs.BOM_UTF16_LE + LOG.replace("\n", "\r\n").encode("utf-16-le"),
    "utf-16-be-bom": codecs.BOM_UTF16_BE + LOG.encode("utf-16-be"),
    "utf-16-le": LOG.encode("utf-16-le"),
    "utf-16-be": LOG.encode("utf-16-be"),
    "utf-16-cut-short": LOG.encode("utf-16")[:-1],
    "utf-32": LOG.encode("utf-32"),
    "pasted-from-a-web-page": LOG.replace(" ", "\xa0").encode(),
    "latin-1": LOG.encode("latin-1"),
    "stray-bytes": b"\x80\xff\x00\x00 " + LOG.encode(),
    "colours": LOG.replace("fatal error: Ki", "\x1b[01;31m\x1b[Kfatal error: \x1b[mKi").encode(),
    "hyperlink": LOG.replace("signal", "\x1b]8;;file:///x\x07signal\x1b]8;;\x07").encode(),
    "progress": LOG.replace("still", "1%\r2%\r").replace("c++", "[1/2] x.o\r\x1b[Kc++").encode(),
    "gzip": gzip.compress(LOG.encode()),
    "gzip-of-utf-16": gzip.compress(LOG.encode("utf-16")),
    "gzip-in-two-members": gzip.compress(LOG.encode()[:50]) + gzip.compress(LOG.encode()[50:]),
}


class Trickle(io.RawIOBase):
    """Like a slow pipe: cannot seek, and gives one byte at a time."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def read(self, size=-1):
        return self._data.read(1)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_alike_from_a_file_and_a_pipe(form, tmp_path):
    path = tmp_path / "disk-quota-exceeded.gz"  # the name says nothing true
    path.write_bytes(FORMS[form])
    for source, name in ((path, str(path)), (Trickle(FORMS[form]), "-")):
        (finding,) = diagnose(source)
        assert (finding.cause, finding.line, finding.text) == ("compiler-oom", 3, OOM)
        assert finding.file == name


@pytest.mark.parametrize(
    "prefix",
    [
        "[1,12]<stderr>:",
        "[prterun-n1-77@1,3]<stderr>: ",
        "[12] [rank12]: ",
        "  7: ",
        "nid001234 3: ",
        "gpu-07: ",
        "2025-03-11T09:14:52.1234567Z ",
        "[2025-03-11 09:14:52,118] ",
        "Tue Mar 11 09:14:52 2025[1,0]<stdout>:",
        "#12 341.7 ",
    ],
)
def test_prefixes_hide_neither_a_cause_nor_an_unknown_error(prefix):
    assert findings_in(f"{prefix}{OOM}\n")[0].text == OOM
    assert findings_in(f"{prefix}ERROR the solver gave up\n")[0].text == "ERROR the solver gave up"


@pytest.mark.parametrize("separator", ["\n", " "], ids=["lines", "one-line"])
@pytest.mark.parametrize("shift", [-len(OOM) - 1, -30, -1, 0, 1])
def test_a_message_at_a_block_boundary_is_found_once(separator, shift):
    filler = ("x" * 99 + separator) * (BLOCK_BYTES // 100 + 1)
    above = filler[: BLOCK_BYTES + shift - 1] + separator
    (finding,) = findings_in(above + OOM + separator + filler)
    assert (finding.line, finding.count) == (above.count("\n") + 1, 1)
    assert OOM in finding.text
    assert len(finding.text) <= 500
    assert len(finding.context) == (6 if separator == "\n" else 1)


def test_a_cut_in_a_long_line_does_not_shorten_a_number():
    line = "x" * (BLOCK_BYTES - len(" rank 0 of 1")) + " rank 0 of 16 " + "x" * BLOCK_BYTES
    assert causes_in(f"{line}\nrank 0 of 1\n") == []


def test_a_long_line_is_never_held_whole(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(gzip.compress(b"x" * 60_000_000 + b" " + OOM.encode(), 1))
    tracemalloc.start()
    try:
        (finding,) = diagnose(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert finding.cause == "compiler-oom"
    assert peak < 30_000_000


def test_context_is_cleaned_and_cannot_drive_the_terminal():
    (finding,) = findings_in(f"0: a\n0: b\n0: c\x07\x1b\n0: {OOM}\n0: d\x9b\n0: e\n0: f\n0: g\n")
    assert finding.context == ("b", "c", OOM, "d", "e", "f")


def test_an_empty_log_has_no_finding_and_its_stream_stays_open():
    stream = io.BytesIO()
    assert diagnose(stream) == []
    assert not stream.closed


def test_a_folder_gives_the_one_cause_among_its_ranks(tmp_path):
    (tmp_path / "ranks").mkdir()
    for rank in range(4):
        (tmp_path / "ranks" / f"{rank}.err").write_text("RuntimeError: Connection closed by peer\n")
    for rank in (4, 5):
        path = tmp_path / "ranks" / f"{rank}.err"
        path.write_bytes(gzip.compress(b"step 1\nRuntimeError: CUDA out of memory.\n"))
        os.utime(path, (100 - rank, 100 - rank))
    (tmp_path / "core").write_bytes(b"\x7fELF\nDisk quota exceeded\n")
    (tmp_path / "ranks" / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    (finding,) = diagnose(tmp_path)
    assert (finding.cause, finding.line, finding.count) == ("gpu-out-of-memory", 2, 2)
    assert finding.file == str(tmp_path / "ranks" / "5.err")


def _tar_gz():
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("build.log"))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "No such file"),
        (FORMS["gzip"][:-12], "incomplete gzip"),
        (b"\x1f\x8b" + b"junk" * 9, "damaged"),
        (lzma.compress(LOG.encode()), "xz data"),
        (_tar_gz(), "tar archive"),
    ],
    ids=["missing", "cut-short", "damaged", "xz", "tar"],
)
def test_what_cannot_be_read_is_not_called_healthy(content, problem, tmp_path):
    path = tmp_path / "build.log"
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=problem) as raised:
        diagnose(path)
    assert str(path) in raised.value.message
    assert raised.value.fix


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no logs"):
        diagnose(tmp_path)
