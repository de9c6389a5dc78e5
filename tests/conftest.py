import os
import signal

import pytest
from filelock import FileLock

from tests import components
from tests.cluster import running_cluster
from tests.driver import Kit
from tests.projects import SKIP_PROBES, make_standin

_HEAVY_FIXTURES = {"shared", "cluster"}  # `kit`, and every fixture that builds, uses `shared`.
_HEAVY_FILES = {"test_air_gap.py", "test_confine.py", "test_login_node.py"}


def pytest_configure():
    # A background job ignores SIGINT and nohup SIGHUP, and so would every program started here.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks as quick the tests that build nothing and need no cluster."""
    for item in items:
        is_heavy = _HEAVY_FIXTURES.intersection(item.fixturenames) or item.path.name in _HEAVY_FILES
        if not is_heavy and not any(map(item.get_closest_marker, ("slow", "gpu", "xdist_group"))):
            item.add_marker("quick")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder that all workers of this run share, for what is made once."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture
def kit(tmp_path, shared):
    """A workspace of its own, but for the downloaded packages and the environments of them."""
    kit = Kit(tmp_path)
    (kit.home / "cache").mkdir(parents=True)
    for name in ("packages", "venvs"):
        (shared / name).mkdir(exist_ok=True)
        (kit.home / "cache" / name).symlink_to(shared / name)
    return kit


@pytest.fixture
def project(tmp_path):
    return make_standin(tmp_path / "remote")


@pytest.fixture
def manifest(kit, project):
    """The stand-in on Debian's Open MPI, written as the site `test`."""
    for name in ("cmake", "ninja", "g++"):
        components.program(name)
    manifest = {"source": {"git": project.url, "ref": "main"}, "mpi": components.mpi("openmpi")}
    manifest["doctor"] = {"skip": [*SKIP_PROBES["skip"]]}
    kit.site(manifest)
    return manifest


@pytest.fixture(scope="session")
def cluster():
    """Tests that use it carry `xdist_group("cluster")`, so that a run starts only one."""
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def real_build(shared):
    """real_build(mpi) gives a Kit whose site `test` has real torch with the backend, made once.

    `openmpi` is the shipped `local` as it stands, and `mvapich` also has mpi4py. `source` has
    upstream 2.6's own backend behind the guard, on Open MPI. Tests must not change these builds.
    """

    def build(mpi):
        kit = Kit(shared / f"real-{mpi}")
        is_source = mpi == "source"
        changes = {"build": {"backend": "source"}} if is_source else {"mpi": components.mpi(mpi)}
        if mpi == "mvapich":
            changes["extras"] = {"mpi4py": {"env": {"CFLAGS": "-O0 -g0"}}}
        with FileLock(shared / f"real-{mpi}.lock"):
            if not (kit.home / "cache").exists():
                (kit.home / "test").mkdir(parents=True)
                for link, name in (("test/packages", "real-packages"), ("cache", "real-cache")):
                    (shared / name).mkdir(exist_ok=True)
                    (kit.home / link).symlink_to(shared / name)
                kit.site({"extends": "local"}, **({} if mpi == "openmpi" else changes))
                kit.build()
        assert kit.status()["current"], f"the build on {mpi} failed in an earlier test"
        return kit

    return build
