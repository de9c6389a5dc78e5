"""A loopback server for git, files and webhooks, which wants a password for each top folder."""

import base64
import contextlib
import functools
import http.server
import os
import subprocess
import threading


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        top = self.path.split("/")[1]
        login = base64.b64encode(f"ada:{self.server.passwords.get(top)}".encode()).decode()
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.headers["Authorization"] != f"Basic {login}":
            self._answer(401, {"WWW-Authenticate": 'Basic realm="private"'})
            return
        self.server.admitted.add(top)
        if "git-upload-pack" in self.path:
            self._serve_git(body)
        elif self.command == "GET":
            super().do_GET()
        else:
            self.server.received.append((top, body))
            self._answer(200, {})

    do_POST = do_PUT = do_GET

    def _serve_git(self, body):
        path, _, query = self.path.partition("?")
        request = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        reply = subprocess.check_output(
            ["git", "http-backend"], input=body, env=os.environ | request
        )
        head, _, content = reply.partition(b"\r\n\r\n")
        self._answer(200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content)

    def _answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving_privately(folder, passwords):
    """The user is `ada`. `admitted` has the top folders for which the right password came."""
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        server.passwords, server.admitted, server.received = passwords, set(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
