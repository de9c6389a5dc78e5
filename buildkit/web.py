"""HTTP requests. Import this inside the function that needs it, since `requests` loads slowly."""

from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

#: What a request, or reading its answer, can raise.
ERRORS = (OSError, ValueError, urllib3.exceptions.HTTPError)


class _SystemSettings(HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *_: Any, **options: Any) -> requests.Response:
        """Chooses the proxy for each address, since a redirect may lead to a host in `no_proxy`."""
        proxies = requests.utils.get_environ_proxies(request.url or "")
        proxies.pop("all", None)  # It is usually a SOCKS proxy, which needs another package.
        options["proxies"] = proxies
        return super().send(request, **options)

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """Verifies against the system's authorities, which include a centre's own, not certifi."""


def request(method: str, url: str, *, timeout: float, **options: Any) -> requests.Response:
    """Raises for a status of 400 or more. The body is left unread, and is not decompressed."""
    parts = urlsplit(url)
    login = tuple(unquote_to_bytes(part or "") for part in (parts.username, parts.password))
    with requests.Session() as session:
        session.trust_env = False  # Otherwise a login in ~/.netrc would replace the address's.
        session.headers.update({"User-Agent": "buildkit", "Accept-Encoding": "identity"})
        for scheme in ("http://", "https://"):
            session.mount(scheme, _SystemSettings())
        options |= {"auth": login} if parts.username else {}
        response = session.request(method, url, timeout=timeout, stream=True, **options)
    if not response.ok:
        response.close()
        raise StatusError(response.status_code, response.reason)
    return response


class StatusError(OSError):
    """Unlike the one in `requests`, its message leaves out the address, which may be secret."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"HTTP Error {status}: {reason}")
        self.status = status

    @property
    def is_temporary(self) -> bool:
        return self.status == 429 or self.status >= 500


def root_cause(error: BaseException) -> BaseException:
    """The socket's own error. The errors that wrap it quote the address."""
    while isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError):
        if not (inner := error.__cause__ or error.__context__):
            break
        error = inner
    return error
