"""What an extra asks pip for, and the order of extras. pip is a FAKE that pins nothing."""

from types import SimpleNamespace

import pytest

from buildkit.errors import InputError, SourceError
from buildkit.extras.fetch import ExtraPinner
from buildkit.extras.recipes import TargetTorch
from buildkit.extras.requirements import declared_dependencies, resolve_missing
from buildkit.lock.lockfile import PackageSet
from buildkit.pipeline.events import Reporter
from buildkit.site.extras import Extra
from buildkit.source.project import Project


def resolve(requirements, _options):
    return PackageSet(request=" ".join(requirements), packages=[])


@pytest.fixture
def pin(tmp_path):
    torch = TargetTorch({"torch": "2.8.0", "triton": "3.4.0"}, "none", {}, None)
    access = SimpleNamespace(cache=tmp_path)
    return ExtraPinner(torch, "python", access, resolve, reporter=Reporter()).pin


def test_a_releases_dependencies_come_from_its_metadata_without_the_optional_ones():
    text = 'Name: a\nRequires-Dist: numpy>=2\nRequires-Dist: pytest; extra == "test"\n'
    assert declared_dependencies(Project({"PKG-INFO": text}.get)) == ["numpy>=2"]


def test_pip_is_not_asked_for_what_the_build_has(tmp_path):
    provided = {"torch": "2.8.0"}
    pins = resolve_missing(["torch>=2", "six"], provided, resolve, tmp_path)
    assert pins.request == "six ../stand-ins/torch-2.8.0-py3-none-any.whl"
    with pytest.raises(SourceError, match=r"needs torch<2, and the build has torch 2\.8\.0"):
        resolve_missing(["torch<2"], provided, resolve, tmp_path)


def test_prebuilt_extras_are_pinned_after_those_that_they_need(pin):
    first = Extra(prebuilt=True, version="1.2", dependencies=["b"])
    b, a = pin({"a": first, "b": Extra(prebuilt=True)})
    assert (b.name, a.name, a.source) == ("b", "a", None)
    assert a.run_packages.request.startswith("a==1.2 ")
    with pytest.raises(InputError, match="need each other"):
        pin({"a": first, "b": Extra(prebuilt=True, dependencies=["a"])})


def test_the_triton_that_a_stock_torch_brings_is_not_compiled(pin):
    (triton,) = pin({"triton": Extra()})
    assert (triton.source, triton.distribution) == (None, "triton")


def test_a_check_that_is_not_python_is_refused_at_fetch(pin, tmp_path):
    (tmp_path / "check.py").write_text("def (")
    with pytest.raises(InputError, match=r"extras\.a: .*check\.py is not Python"):
        pin({"a": Extra(prebuilt=True, check=str(tmp_path / "check.py"))})
