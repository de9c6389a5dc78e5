"""Downloading one file under a time limit. It is tried again after a temporary failure."""

import time
from pathlib import Path

from buildkit.errors import SourceError
from buildkit.retries import with_retries
from buildkit.source.access import Access
from buildkit.source.addresses import without_credentials

_STALL_SECONDS = 120


def download(url: str, path: Path, access: Access) -> None:
    from buildkit import web

    def is_temporary(error: BaseException) -> bool:
        if isinstance(error, web.StatusError):
            return error.is_temporary
        return isinstance(web.root_cause(error), ConnectionError | TimeoutError)

    shown = without_credentials(url)
    access.require_network(shown)
    access.runner.note(f"Downloading {shown}")
    try:
        with_retries(lambda: _copy(url, path, access.timeout), is_temporary)
    except web.ERRORS as error:
        cause = web.root_cause(error)
        reason = "it ran out of time" if isinstance(cause, TimeoutError) else str(cause)
        raise SourceError(
            f"Downloading {shown} failed: {without_credentials(reason)}.",
            fix="Check the address, the network and any proxy. A slow link needs a "
            "higher source.timeout.",
        ) from None


def _copy(url: str, path: Path, limit: int) -> None:
    from urllib.request import urlopen

    from urllib3.exceptions import ProtocolError

    from buildkit import web

    deadline, stall = time.monotonic() + limit, min(_STALL_SECONDS, limit)
    if url.lower().startswith("http"):
        body = web.request("GET", url, timeout=stall).raw
    else:  # `requests` does not read file: and ftp: addresses.
        body = urlopen(url, timeout=stall)
    with body, path.open("wb") as file:
        try:
            while chunk := body.read1(1 << 20):
                file.write(chunk)
                if time.monotonic() > deadline:
                    raise TimeoutError
        except ProtocolError as error:
            size = body.headers.get("Content-Length")
            when = f"after {file.tell()} of {size} bytes" if size else "before the end"
            raise ConnectionError(f"the server hung up {when}") from error
