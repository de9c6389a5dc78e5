"""Where the sites, patches and payloads that come with the tool are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_IN_WHEEL = _PACKAGE / "shipped"

#: The checkout that the tool runs from, or None when it is installed.
CHECKOUT = None if _IN_WHEEL.is_dir() else _PACKAGE.parent
SITES = (CHECKOUT or _IN_WHEEL) / "sites"
PATCHES = (CHECKOUT or _IN_WHEEL) / "patches"
PAYLOAD = _PACKAGE / "payload"
