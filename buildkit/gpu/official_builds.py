"""The toolkits that PyTorch's own binaries are built with, from its RELEASE.md.

A source build often works with others, so these choose wheels and warn; they never refuse.
"""

from __future__ import annotations

from packaging.version import Version

_TOOLKITS = {
    "2.4": ("11.8 12.1 12.4", "6.1"),
    "2.5": ("11.8 12.1 12.4", "6.2"),
    "2.6": ("11.8 12.4 12.6", "6.2.4"),
    "2.7": ("11.8 12.6 12.8", "6.3"),
    "2.8": ("12.6 12.8 12.9", "6.4"),
    "2.9": ("12.6 12.8 13.0", "6.4"),
    "2.10": ("12.6 12.8 13.0", "7.1"),
    "2.11": ("12.6 12.8 13.0", "7.2"),
    "2.12": ("12.6 13.0 13.2", "7.2"),
    "2.13": ("12.6 13.0 13.2", "7.2"),
    "2.14": ("12.6 13.0 13.2", "7.14"),
}


def official_toolkits(release: str, vendor: str) -> list[str]:
    """Oldest first. Empty for a release that is not in the table."""
    version = Version(release)
    cuda, rocm = _TOOLKITS.get(f"{version.major}.{version.minor}", ("", ""))
    return (cuda if vendor == "cuda" else rocm).split()


def wheel_variants(release: str, vendor: str, toolkit: str | None) -> list[str]:
    """Such as `cpu`, `cu126` or `rocm6.4`: the official builds, nearest to the toolkit first.

    Those for another major version are left out, since the MPI could not share their runtime.
    """
    if vendor == "none":
        return ["cpu"]
    choices = official_toolkits(release, vendor) or ([toolkit] if toolkit else [])
    if toolkit:
        choices = [choice for choice in choices if Version(choice).major == Version(toolkit).major]
        older = [choice for choice in choices if Version(choice) <= Version(toolkit)]
        choices = [*reversed(older), *choices[len(older) :]]
    return ["cu" + c.replace(".", "") if vendor == "cuda" else "rocm" + c for c in choices]
