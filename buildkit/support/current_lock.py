"""The lock file that a site would get now, for comparison with an earlier one."""

from __future__ import annotations

from buildkit.lock.lockfile import PREBUILT, LockFile
from buildkit.lock.secrets import without_secret_values
from buildkit.pipeline.backend_wheel import payload_digest
from buildkit.pipeline.pins import lock_for_host
from buildkit.source.backend_choice import wanted_backend
from buildkit.source.patches import choose_patches
from buildkit.toolchain.host_probe import HostProbe


def lock_as_now(host_probe: HostProbe, fetched: LockFile) -> LockFile:
    """What `fetch` would write if the source and the packages stayed those of `fetched`."""
    site = host_probe.site
    patches = choose_patches(site.patches, fetched.release) if site.compiles_source else []
    changes: dict[str, object] = {"patches": patches}
    # A full build without a second wheel may be of a source that cannot have one.
    if fetched.backend or not site.build.is_full:
        changes |= {"backend": wanted_backend(site, patches), "payload": payload_digest()}
    if not site.needs_source:
        changes["source"] = PREBUILT
    lock = lock_for_host(fetched, host_probe, {}).model_copy(update=changes)
    return without_secret_values(lock, host_probe)
