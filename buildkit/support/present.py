"""A site as it is now, in the form of a lock file."""

from __future__ import annotations

import json
from typing import Any

from buildkit.lock.lockfile import LockFile
from buildkit.lock.secrets import sealed
from buildkit.source.addresses import without_credentials
from buildkit.source.patches import read_series
from buildkit.toolchain.build_variables import build_variables
from buildkit.toolchain.host_probe import Survey


def resolved_manifest(survey: Survey) -> dict[str, Any]:
    text = survey.site.model_dump_json(by_alias=True, exclude_none=True)
    return dict(json.loads(without_credentials(text)))


def lock_as_now(survey: Survey, fetched: LockFile) -> LockFile:
    """What `fetch` would write if the source and the packages stayed those of `fetched`."""
    site, toolchain = survey.site, survey.toolchain()
    series = [read_series(name) for name in site.patches]
    now = {
        "manifest": resolved_manifest(survey),
        "toolchain": toolchain,
        "variables": build_variables(site, toolchain, dict(survey.environment.from_modules)),
        "patches": [patch for one in series for patch in one.for_release(fetched.release)],
    }
    return sealed(fetched.model_copy(update=now), survey)
