"""A site as it is now, in the form of a lock file."""

from __future__ import annotations

import json
from typing import Any

from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import without_secret_values
from buildkit.source.addresses import without_credentials
from buildkit.source.patches import read_series
from buildkit.toolchain.build_variables import build_variables
from buildkit.toolchain.host_probe import HostProbe


def resolved_manifest(host_probe: HostProbe) -> dict[str, Any]:
    text = host_probe.site.model_dump_json(by_alias=True, exclude_none=True)
    return dict(json.loads(without_credentials(text)))


def lock_as_now(host_probe: HostProbe, fetched: LockFile) -> LockFile:
    """What `fetch` would write if the source and the packages stayed those of `fetched`."""
    site, toolchain = host_probe.site, host_probe.toolchain()
    series = [read_series(name) for name in site.patches]
    now = {
        "manifest": resolved_manifest(host_probe),
        "toolchain": toolchain,
        "variables": build_variables(site, toolchain, dict(host_probe.environment.from_modules)),
        "patches": [patch for one in series for patch in one.for_release(fetched.release)],
    }
    return without_secret_values(fetched.model_copy(update=now), host_probe)
