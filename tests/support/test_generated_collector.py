"""collector.py is made from modules. test_collecting.py runs it on Python 3.6."""

import shutil

import pytest

from tools import generate_collector


def test_the_single_file_is_up_to_date():
    is_current = generate_collector.OUTPUT.read_text() == generate_collector.collector_text()
    assert is_current, "Run ./invoke docs"


def test_a_name_that_two_modules_define_is_refused(tmp_path, monkeypatch):
    payload = shutil.copytree(generate_collector.PAYLOAD, tmp_path / "payload")
    with (payload / "collector_parts/jobs.py").open("a") as module:
        module.write("\n_MAX_LOGS = 1\n")
    monkeypatch.setattr(generate_collector, "PAYLOAD", payload)
    with pytest.raises(ValueError, match="define _MAX_LOGS"):
        generate_collector.collector_text()
