"""What `fetch --to` refuses before it downloads or writes anything."""

import pytest

from buildkit.errors import InputError
from buildkit.offline.export import Destination, fetch_to
from buildkit.pipeline.events import Reporter
from buildkit.site.manifest import load_manifest


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"archs": ["sparc"]}, "--arch sparc will not do"),
        ({"pythons": ["2.7"]}, r"--python 2\.7 will not do"),
        ({"toolkit": "new"}, "--toolkit new will not do"),
        ({"toolkit": "12.6.1", "glibc": "3"}, "--glibc 3 will not do"),
        ({}, "whose version the manifest omits"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    environ = {"BUILDKIT_HOME": str(tmp_path / "home"), "HOME": str(tmp_path)}
    manifest = load_manifest("local", environ, ["gpu.vendor=cuda", "gpu.archs=[9.0]"])
    destination = Destination(**{"pythons": ["3.12"], **flags})
    with pytest.raises(InputError, match=message):
        fetch_to(tmp_path / "out", manifest, environ, destination, Reporter())
    assert list(tmp_path.iterdir()) == []
