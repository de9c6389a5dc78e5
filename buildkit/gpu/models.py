"""GPU architectures, from the names that a cluster gives its GPUs."""

import re
from collections.abc import Sequence

from buildkit.gpu import VENDORS
from buildkit.site.archs import parse_archs


def archs_of_models(models: Sequence[str]) -> list[str]:
    """`nvidia_a100-80gb` gives `8.0`."""
    return [
        arch
        for vendor in VENDORS.values()
        for names, arch in vendor.models.items()
        if any(re.search(rf"(?<![a-z0-9])({names})(?![a-z0-9])", model) for model in models)
    ]


def archs_of_cray_target(target: str) -> list[str]:
    """`target` is CRAY_ACCEL_TARGET, such as `nvidia80`."""
    for vendor in VENDORS.values():
        if vendor.cray_target and (match := re.fullmatch(vendor.cray_target, target)):
            return parse_archs(match[1])
    return []
