"""Sends a nightly run's notice to a hook command, a webhook and sendmail."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from email.message import EmailMessage
from urllib.parse import urlsplit

from buildkit.errors import CommandError, InputError
from buildkit.machine.environment import join_paths
from buildkit.nightly import mail
from buildkit.nightly.notices import Notice
from buildkit.payload.redactor import Redactor
from buildkit.process import Runner
from buildkit.retries import with_retries

WEBHOOK_VARIABLE = "BUILDKIT_WEBHOOK"
_PROGRAM_SECONDS = 300
_WEBHOOK_SECONDS = 30
_TAIL_LINES = 5


@dataclass(frozen=True)
class Recipients:
    #: A command for sh.
    hook: str = ""
    webhook: str = ""
    addresses: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.webhook and not _is_web_address(self.webhook):
            raise InputError(
                "The webhook is not an http or https address.",
                fix="Write it as https://HOST/PATH, without spaces.",
            )
        for address in self.addresses:
            if not re.fullmatch(r"\w[\w.+=%'-]*(@[\w.-]+)?", address, re.ASCII):
                raise InputError(
                    f"--mail-to {address!r} is not a mail address.",
                    fix="Write one plain address, and repeat the flag for more.",
                )

    def redactor(self, environ: Mapping[str, str]) -> Redactor:
        """Hides the webhook's address too, since anyone who has it can post to the webhook."""
        parts = urlsplit(self.webhook)
        words = re.findall(r"[\w%.~-]{16,}", f"{parts.path}?{parts.query}")
        return Redactor(environ, {"WEBHOOK_SECRET": "\n".join([self.webhook, *words])})

    def deliver(self, notice: Notice, environ: Mapping[str, str]) -> list[str]:
        """Returns a message for each recipient that was not reached."""
        document = json.dumps(mail.document(notice)).encode() + b"\n"
        hook = ["/bin/sh", "-c", "--", self.hook]
        channels: list[tuple[str, object, Callable[[], None]]] = [
            ("--mail-to", self.addresses, lambda: _send_mail(notice, self.addresses, environ)),
            ("The webhook", self.webhook, lambda: _post(self.webhook, document)),
            ("The hook", self.hook, lambda: _run_with_input(hook, document, environ)),
        ]
        problems = []
        for name, is_wanted, send in channels:
            try:
                if is_wanted:
                    send()
            except CommandError as error:
                tail = (f"  | {line}" for line in error.output.splitlines()[-_TAIL_LINES:])
                problems.append("\n".join([f"{name} failed: {error.message}", *tail]))
        return [mail.printable(self.redactor(environ).text(problem)) for problem in problems]


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(re.fullmatch(r"https?://[!-~]+", url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _run_with_input(argv: list[str], data: bytes, environ: Mapping[str, str]) -> None:
    """Passes `data` through a pipe and not a file, because the notice may be about a full disk."""
    reading, writing = os.pipe()

    def write() -> None:
        with contextlib.suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=write, daemon=True).start()
    try:
        done = Runner(environ, stdin=reading).run(argv, timeout=_PROGRAM_SECONDS, check=False)
    finally:
        os.close(reading)
    if not done.ok:
        raise CommandError(f"it {done.ending}.", output=done.output)


def find_sendmail(environ: Mapping[str, str]) -> str:
    path = join_paths(environ.get("PATH"), "/usr/sbin", "/usr/lib")
    if not (program := shutil.which("sendmail", path=path)):
        raise CommandError("This host has no sendmail.", fix="Use --hook or --webhook instead.")
    return program


def _send_mail(notice: Notice, addresses: tuple[str, ...], environ: Mapping[str, str]) -> None:
    message = EmailMessage()
    message["To"] = ", ".join(addresses)
    message["Subject"] = mail.subject(notice)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.text(notice))
    _run_with_input([find_sendmail(environ), "-oi", "--", *addresses], message.as_bytes(), environ)


def _post(url: str, document: bytes) -> None:
    from buildkit import web

    def send() -> None:
        headers = {"Content-Type": "application/json"}
        # A redirect would be followed with a GET, which drops the notice and looks like success.
        with web.request(
            "POST",
            url,
            timeout=_WEBHOOK_SECONDS,
            data=document,
            headers=headers,
            allow_redirects=False,
        ) as response:
            if response.status_code >= 300:
                raise web.StatusError(response.status_code, response.reason)

    def is_temporary(error: BaseException) -> bool:
        if isinstance(error, web.StatusError):
            return error.is_temporary
        return isinstance(error, web.ERRORS)

    host = urlsplit(url).netloc.rpartition("@")[2]
    try:
        with_retries(send, is_temporary)
    except web.StatusError as error:
        raise CommandError(f"{host} answered with HTTP status {error.status}.") from None
    except web.ERRORS as error:
        raise CommandError(f"{host} could not be reached ({web.root_cause(error)}).") from None
