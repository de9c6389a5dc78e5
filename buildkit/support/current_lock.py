"""The lock file that a site would get now, for comparison with an earlier one."""

from __future__ import annotations

from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import without_secret_values
from buildkit.pipeline.pins import lock_for_host
from buildkit.source.patches import read_series
from buildkit.toolchain.host_probe import HostProbe


def lock_as_now(host_probe: HostProbe, fetched: LockFile) -> LockFile:
    """What `fetch` would write if the source and the packages stayed those of `fetched`."""
    series = [read_series(name) for name in host_probe.site.patches]
    patches = [patch for one in series for patch in one.for_release(fetched.release)]
    lock = lock_for_host(fetched, host_probe, {}).model_copy(update={"patches": patches})
    return without_secret_values(lock, host_probe)
