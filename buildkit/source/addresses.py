"""Repository addresses."""

import posixpath
import re

from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED


def without_credentials(text: str) -> str:
    """Drops `user:password@` from URLs, and tokens from their queries. ssh's user name stays."""

    def cleaned(url: re.Match[str]) -> str:
        return Redactor().text(url[0]).replace(f"://{REMOVED}@", "://")

    return re.sub(r'\b[\w+]+://[^\s"\\]+', cleaned, text)


def is_local(url: str) -> bool:
    return url.startswith(("/", "file://"))


def resolve_submodule_url(url: str, parent: str) -> str:
    """`../x.git` is relative to the parent repository's own address."""
    if not url.startswith(("./", "../")):
        return url
    host = re.match(r"[\w+]+://[^/]*|[\w.@-]+:|", parent)
    assert host  # The pattern's last choice is empty.
    return host[0] + posixpath.normpath(posixpath.join(parent[host.end() :], url))
