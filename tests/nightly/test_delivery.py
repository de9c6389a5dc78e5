"""Hooks and webhooks. The server is on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from buildkit.errors import InputError
from buildkit.nightly.delivery import Recipients
from buildkit.nightly.notices import notice_of
from tests.nightly.history import made_up

NOTICE = notice_of(made_up("failed"), [], lost_nights=3)
KEY = "k3y-that-is-the-password"


@pytest.fixture
def server(monkeypatch):
    """Gives its `answers` in turn, and keeps what it `got`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.got.append((self.path, self.headers["Authorization"], body))
            self.send_response(server.answers.pop(0))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.url = [], f"http://me:p%40ss@127.0.0.1:{server.server_port}/{KEY}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_webhook_is_tried_again_after_a_passing_error(server):
    server.answers = [503, 204]
    assert Recipients(webhook=server.url).deliver(NOTICE, {}) == []
    path, login, body = server.got[1]
    assert (path, login) == (f"/{KEY}", "Basic bWU6cEBzcw==")
    assert (body["format"], body["news"]) == ("buildkit-notice", ["failure"])


@pytest.mark.parametrize("status", [302, 404])
def test_a_refusing_webhook_is_named_without_its_address_and_the_hook_still_runs(server, status):
    server.answers = [status]
    recipients = Recipients(webhook=server.url, hook=f"grep -c failure; echo {KEY}; false")
    webhook, hook = recipients.deliver(NOTICE, {"PATH": "/usr/bin:/bin"})
    assert webhook.endswith(f": 127.0.0.1:{server.server_port} answered with HTTP status {status}.")
    assert "  | 1\n" in hook
    assert KEY not in hook


def test_a_hook_need_not_read_a_long_notice():
    notice = NOTICE.model_copy(update={"troubles": ["x" * 200_000]})
    assert Recipients(hook="true").deliver(notice, {}) == []


@pytest.mark.parametrize(
    "wrong",
    [
        *({"webhook": url} for url in ("file:///tmp/x", "localhost/x", "http://", "http://h:x/")),
        *({"addresses": (address,)} for address in ("-oQ/tmp", "a@b\nBcc: c", "|cat", "a b")),
    ],
)
def test_a_wrong_recipient_is_refused(wrong):
    with pytest.raises(InputError):
        Recipients(**wrong)
