"""Downloads from servers on loopback."""

import gzip
import http.server
import os
import socket
import ssl
import subprocess
import threading

import pytest

from buildkit.errors import SourceError
from buildkit.source.download import download

BODY = gzip.compress(b"an archive")


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.send_response(status)
        self.send_header("Location", f"http://localhost:{self.server.server_port}/moved")
        self.send_header("Content-Encoding", "gzip")  # As some servers label a .tar.gz.
        self.end_headers()
        self.wfile.write(BODY)


@pytest.fixture
def server(monkeypatch, no_pauses):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.statuses, server.host = [], [], f"127.0.0.1:{server.server_port}"
        yield server


@pytest.fixture
def fetch(server, access, tmp_path):
    def run(url):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            download(url, tmp_path / "file", access)
        finally:
            server.shutdown()
        return (tmp_path / "file").read_bytes()

    return run


def test_a_login_goes_only_to_its_own_host(server, fetch, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login other password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server.statuses = [503, 302]
    assert fetch(f"http://me:%E2%82%AC@{server.host}/a") == BODY
    assert server.asked == [("/a", "Basic bWU64oKs")] * 2 + [("/moved", None)]


def test_the_proxy_is_chosen_again_after_a_redirect(server, fetch, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://{server.host}")
    monkeypatch.setenv("no_proxy", "localhost")
    server.statuses = [302]
    assert fetch(f"http://{server.host}/a") == BODY
    assert [path for path, _ in server.asked] == [f"http://{server.host}/a", "/moved"]


def test_a_failure_names_its_cause_and_no_secret(server, fetch):
    server.statuses = [404]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        causes = {server.server_port: "404: Not Found", closed.getsockname()[1]: "refused"}
        for port, cause in causes.items():
            with pytest.raises(SourceError, match=f"{cause}.$") as caught:
                fetch(f"http://me:hunter2@127.0.0.1:{port}/a?token=hunter2hunter2")
            assert "hunter2" not in caught.value.message
    assert len(server.asked) == 1


def test_certificates_are_checked_against_the_systems_own(server, fetch, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [
        "openssl",
        "req",
        "-x509",
        "-nodes",
        "-newkey",
        "rsa:2048",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    command += ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with pytest.raises(SourceError, match="certificate verify failed"):
        fetch(f"https://{server.host}/a")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert fetch(f"https://{server.host}/a") == BODY
    with pytest.raises(SourceError, match="Hostname mismatch"):
        fetch(f"https://localhost:{server.server_port}/a")
