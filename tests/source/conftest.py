import os

import pytest

from buildkit import retries
from buildkit.machine.environment import Environment
from buildkit.source.access import Access


@pytest.fixture
def access(tmp_path):
    return Access(tmp_path / "workspace/cache", Environment(os.environ).runner())


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES", (0, 0))
