"""Choosing the torch that a backend is compiled against."""

from __future__ import annotations

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildkit.errors import SourceError
from buildkit.files import file_digest
from buildkit.gpu import gpu_vendor
from buildkit.gpu.official_builds import PYTORCH_INDEX, wheel_variants
from buildkit.lock.lockfile import ForeignTorch, PackageSet
from buildkit.machine.credentials import pip_logins
from buildkit.pipeline.strategies.base import PackageContext
from buildkit.site.model import Site
from buildkit.source.addresses import without_credentials
from buildkit.source.project import Project
from buildkit.store.packages import pip

_COMPANIONS = ("numpy", "pip")
_DESCRIBE_INSTALLED = """
import hashlib, importlib.metadata, json, site, sys
torch = importlib.metadata.distribution("torch")
sites = [site.getusersitepackages(), *site.getsitepackages()]
print(json.dumps({
    "version": torch.version,
    "paths": [path for path in sys.path if path in sites],
    "digest": hashlib.sha256((torch.read_text("RECORD") or torch.version).encode()).hexdigest(),
}))
"""


@dataclass(frozen=True)
class Offer:
    requirement: str
    index: str | None = None

    @property
    def requirements(self) -> list[str]:
        return [self.requirement, *_COMPANIONS]

    @property
    def options(self) -> list[str]:
        return [f"--extra-index-url={self.index}"] if self.index else []


def installed_torch(ctx: PackageContext) -> ForeignTorch:
    python = ctx.toolchain.python.executable
    question = [python, "-B", "-E", "-c", _DESCRIBE_INSTALLED]
    done = ctx.wheelhouse.runner.with_cwd(Path("/")).capture(question, check=False)
    if not done.ok:
        raise SourceError(
            f"build.torch is `installed`, but {python} has no torch.",
            fix="Set `python` to the full path of your environment's Python.",
        )
    return ForeignTorch(**json.loads(done.stdout))


def pin_stock_torch(ctx: PackageContext) -> PackageSet:
    toolkit, python = ctx.toolchain.toolkit, ctx.toolchain.python
    offers = torch_offers(ctx.site, ctx.project, toolkit.version if toolkit else None)
    wheelhouse = ctx.wheelhouse
    for offer in offers:
        request = wheelhouse.request(offer.requirements, offer.options)
        if pins := wheelhouse.pinned(request):
            is_stale = not ctx.offline and (ctx.take_newest or wheelhouse.may_be_replaced(request))
            return ctx.resolve(offer.requirements, offer.options) if is_stale else pins
    for offer in [] if ctx.offline else offers:
        if (report := _dry_run(offer, ctx)) and _suits_toolkit(report, ctx):
            version = next(p["version"] for p in _metadata(report) if p["name"] == "torch")
            ctx.reporter.note(f"torch {version} and its packages: {_download_size(report)}")
            return ctx.resolve(offer.requirements, offer.options)
    gpu = f" and {toolkit.vendor} {toolkit.version}" if toolkit else ""
    tried = ", ".join(dict.fromkeys(offer.requirement for offer in offers)) or "none is published"
    raise SourceError(
        f"No torch wheel was found for Python {python.version}{gpu} ({tried}).",
        fix="Run `fetch` where there is a network."
        if ctx.offline
        else "Check that pip reaches an index. Otherwise set build.torch to another version or to "
        "a wheel's path, set build.index, or use --strategy full.",
    )


def torch_offers(site: Site, source: Project, toolkit: str | None) -> list[Offer]:
    """Lists where to get torch, best first: pip's own sources, PyTorch's index, then PyPI."""
    build, vendor = site.build, gpu_vendor(site)
    wanted = build.torch or source.release
    if "://" in wanted:
        return [Offer(f"torch @ {wanted}")]
    if wanted.endswith(".whl"):
        if not Path(wanted).is_file():
            raise SourceError(f"There is no wheel at {wanted}.", fix="Correct build.torch.")
        return [Offer(f"torch @ {Path(wanted).as_uri()}#sha256={file_digest(Path(wanted))}")]
    release, _, named = wanted.partition("+")
    official = wheel_variants(release, vendor, toolkit)
    offers = []
    for variant in [named] if named else official:
        index = build.index or f"{PYTORCH_INDEX}/{variant}"
        index = Path(index).as_uri() if index.startswith("/") else index
        offers += [Offer(f"torch=={release}+{variant}", source) for source in (None, index)]
    is_on_pypi = not vendor or vendor.pypi_runtime
    return offers if named or not is_on_pypi else [*offers, Offer(f"torch=={release}")]


def _dry_run(offer: Offer, ctx: PackageContext) -> list[dict[str, Any]]:
    """What pip would install. Empty if it cannot."""
    command = [*pip(ctx.toolchain.python.base), "install", "--dry-run", "--quiet"]
    command += ["--ignore-installed", "--break-system-packages", "--report=-", "--retries=1"]
    command += ["--timeout=20", "--no-input"]
    wanted = [*offer.options, *offer.requirements]
    with pip_logins(wanted, ctx.wheelhouse.runner) as (public, runner):
        done = runner.unlogged().capture([*command, *public], timeout=3600, check=False)
    # One line, since pip's errors about an offer that is passed over would mislead a diagnosis.
    place = without_credentials(offer.index or "pip's own sources")
    runner.note(f"{offer.requirement} from {place}: {'found' if done.ok else 'not offered'}")
    return list(json.loads(done.stdout)["install"]) if done.ok else []


def _metadata(report: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [package["metadata"] for package in report]


def _suits_toolkit(report: list[dict[str, Any]], ctx: PackageContext) -> bool:
    """PyPI's build has no variant in its name, so its GPU runtime package is compared."""
    versions = {package["name"]: package["version"] for package in _metadata(report)}
    is_chosen = "+" in versions["torch"] or (ctx.site.build.torch or "").endswith(".whl")
    vendor = gpu_vendor(ctx.site)
    if is_chosen or not vendor or not vendor.pypi_runtime:
        return True
    toolkit = ctx.toolchain.toolkit
    major = toolkit.version.partition(".")[0] + "." if toolkit else ""
    runtimes = (v for name, v in versions.items() if re.match(vendor.pypi_runtime, name))
    return any(runtime.startswith(major) for runtime in runtimes)


def _download_size(report: list[dict[str, Any]]) -> str:
    from buildkit import web  # Imported here, because requests loads slowly.

    def size(url: str) -> int | None:
        try:
            with web.request("HEAD", url, timeout=10) as response:
                return int(response.headers["Content-Length"])
        except (*web.ERRORS, KeyError):
            return None

    urls = [package["download_info"]["url"] for package in report]
    with ThreadPoolExecutor(8) as pool:
        sizes = list(pool.map(size, [url for url in urls if not url.startswith("file:")]))
    if not sizes:
        return "nothing to download"
    unknown = f", and {sizes.count(None)} files of unknown size" if None in sizes else ""
    return f"{sum(filter(None, sizes)) / 1e6:,.0f} MB to download{unknown}"
