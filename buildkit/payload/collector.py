#!/usr/bin/env python3
"""Collects what support staff need to know about a PyTorch install, in one small archive.

    python3 collector.py --python /path/to/python --script job.sh --log slurm-4211.out

It sends nothing, removes tokens and passwords, and lists what is inside.
"""

# Staff send this file alone to people who have installed nothing. So it is long, uses only the
# standard library, and keeps to Python 3.6.

import argparse
import contextlib
import functools
import getpass
import gzip
import hashlib
import io
import json
import os
import platform
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
import zlib
from pathlib import Path
from typing import (
    Any,
    Callable,
    Dict,
    Iterable,
    Iterator,
    List,
    Mapping,
    Match,
    NamedTuple,
    Optional,
    Pattern,
    Sequence,
    Set,
    Tuple,
)
from urllib.parse import quote, unquote

FORMAT, VERSION = "buildkit-bundle", 1
INDEX = "bundle.json"


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


# Secrets

#: One plain word, so that a script, a manifest or an address still parses with it.
REMOVED = "REDACTED"

_SECRET_WORD = re.compile(
    r"\w*(token|secrets?|passw(or)?d|passphrase|apikey|credentials?)"
    r"|creds|jwt|cookie|authorization|webhook|sshpass"
)
#: These mean a secret in a variable's name, and in other text only after one of the next.
_DOUBTFUL_WORD = re.compile(r"key|pass|pwd?|auth|pat|sig(nature)?")
_TELLING_WORD = re.compile(r"api|access|secret|private|licen[cs]e|account|app|amz|db|proxy|user")
_DESCRIBING_WORD = re.compile(r"file|path|dir|home|sock|type|name|user(name)?|size|len(gth)?")
_NO_SECRET = re.compile(
    r"\d{0,5}|\d+(\.\d+)+(\.?[a-z]+\d+)?|true|false|yes|no|on|off|none|null|" + REMOVED, re.I
)
_SHORTEST_KNOWN = 6

_VALUE = re.compile(
    r"""(?:\\?"(?P<double>(?:[^"\\\n]|\\.)*?)\\?"(?<!\\"(?=[^\s,}]))|'(?P<single>[^'\n]*)'
    |["']?(?P<bare>(?:\\[ ]|(?![,&;][\w-]+=|&&)[^\s"'])+))""",
    re.X,
)
_NAMED = [
    re.compile(pattern, re.X)
    for pattern in (
        # NAME=, name:, ["NAME"] =, ${NAME:-, and CMake's NAME:STRING=
        r"""(?<![\w.-])(?P<name>[\w.-]{2,80})(?:\\?["'])?\]?[ \t]*
        (?P<sign>:[A-Z]+=|:[-=]|=(?!=)|:(?!:))[ \t]*""",
        r"(?<![\w-])(?P<name>--[\w-]{2,80})(?P<sign>[ \t]+)(?!-)",
        r"""(?:\b(?:setenv|pushenv|set|getenv|get)|-g?env)[ \t(]+["']?(?P<name>[A-Z_\d]{2,80})["']?
        (?P<sign>[ \t,]+)""",
    )
]
_SHAPED = [
    re.compile(pattern, re.X)
    for pattern in (
        r"-----BEGIN[A-Z\d ]*PRIVATE[ ]KEY[A-Z ]*-----\s*((?:[^-]|-(?!----END)){1,16000})",
        r"(?m)^((?:[A-Za-z\d+/=]+\r?\n){1,200})-----END[A-Z\d ]*PRIVATE",  # Of a trimmed log.
        # ssh's user name is no secret, and is needed.
        r"://(?:(?<!ssh://)|(?=[^\s/@]*:[^\s/]*@))([^\s/\"<>]{1,2000})@",
        r"""://([^\s/@:"]{1,200}:(?!\d+[/,])  # A password with an unescaped / or @.
        (?:[^\s"]{1,200}?(?=@[\w-]+[.:])|[^\s@"]{1,200}))@""",
        r"(?i:proxy)[\"']?[ \t=:]+[\"']?([^\s/:\"']{1,200}:[^\s/\"']{1,200})@",
        r"(?<![^\s=\"'])([\w.%\\-]{1,200}:[^\s/\"']{1,200})@[\w.-]+:\d+\b",
        r"\b(?:Bearer|(?i:authorization)[\"']?[ \t]*:[ \t\"']*\w+)[ \t]+([\w.~+/=-]{8,})",
        r"[?&](?:key|sig|auth|code)=([^\s&\"']{8,})",
        r"(?:\s-[uU]|--(?:proxy-)?user)[ \t=]+[\"']?[^\s:\"']+:(?!\$)([^\s\"']+)",
        r"\b(?:sshpass|login\b[^\n]{0,200}?)[ \t]+(?:-p|password)[ \t]+[\"']?(?!\$)([^\s\"']+)",
        r"\bwandb[ \t]+login[ \t]+(?:--\S+[ \t]+)*(\w{20,})",
        r"/t/([\w-]{20,})/",  # A conda channel's token.
        r"(?:hooks\.slack\.com/\w+|/api/webhooks)/([\w/-]{16,})",
        r"""\b(gh[pousr]_[A-Za-z\d]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|hf_[A-Za-z\d]{30,}
        |A[KS]IA[A-Z\d]{16}\b|sk-[\w-]{32,}|xox[a-z]-[\w-]{10,}|pypi-[\w-]{50,}|nvapi-[\w-]{20,}
        |AIza[\w-]{35}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})""",
    )
]


@functools.lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """HF_TOKEN, --password and apiKey are. TOKENIZERS_PARALLELISM, PWD and build_key are not."""
    bare = re.sub(r"^-D", "", name)
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", bare)]
    if not words or _DESCRIBING_WORD.fullmatch(words[-1]):
        return False
    if bare.isupper():
        return any(
            _SECRET_WORD.fullmatch(word) or (len(words) > 1 and _DOUBTFUL_WORD.fullmatch(word))
            for word in words
        )
    is_told = len(words) > 1 and _TELLING_WORD.fullmatch(words[-2])
    return bool(
        _SECRET_WORD.fullmatch(words[-1]) or (is_told and _DOUBTFUL_WORD.fullmatch(words[-1]))
    )


def _is_secret(name: str, value: str) -> bool:
    if _NO_SECRET.fullmatch(value) or not is_secret_name(name):
        return False
    return not (value.startswith("/") and os.path.exists(value))  # noqa: PTH110 (never raises)


def _secret_spans(text: str, is_code: bool = False) -> Iterator[Tuple[int, int, bool]]:
    """Where each starts and ends, and whether it is surely one and not a word or some code."""
    for pattern in _SHAPED:
        for match in pattern.finditer(text):
            if not re.fullmatch(r"([\w.-]+:)?(\$\{?\w+\}?|\{\w*\}|%s)", match[1]):
                yield match.start(1), match.start(1) + len(match[1].rstrip()), True
    for pattern in _NAMED:
        position = 0
        for match in pattern.finditer(text):
            is_named = match.end() > position and is_secret_name(match["name"])
            value = _VALUE.match(text, match.end()) if is_named else None
            for span in _named_span(match, value, is_code) if value else ():
                position = span[1]
                yield span


def _named_span(
    match: Match[str], found: Match[str], is_code: bool
) -> Iterator[Tuple[int, int, bool]]:
    kind = next(kind for kind in ("double", "single", "bare") if found[kind] is not None)
    text, name, value, start = match.string, match["name"], found[kind], found.start(kind)
    ahead = text[max(0, match.start() - 80) : match.start()].rpartition("\n")[2]
    if kind == "bare":
        if match["sign"] == ":" and not ahead.strip():  # YAML's values may hold spaces.
            value = re.split(r"\s#|[\r\n]", text[start : start + 4000])[0]
        value = value.rstrip(" \t,;})\\")
    is_reference = kind != "single" and re.match(r"\$[{(A-Z]|`", value)
    if is_reference or not _is_secret(name, value):
        return
    if is_code and not is_secret_name(name.lower()) and not re.search(r"\d.*\d", value):
        return  # Such as MAX_KEY = "global_max".
    is_setting = not match[0].endswith(" " if is_code else "= ")
    is_literal = kind != "bare" or (name.isupper() and is_setting)
    # In code, `token = next(tokens)` and `pad_token = "<pad>"` must stay.
    is_word = re.fullmatch(r"[^\s<>{}()\[]{8,}", value) and not re.fullmatch(
        r"[A-Z]+(_[A-Z]+)+", value
    )
    if not is_code or (is_word and (is_literal or re.search("#|//", ahead))):
        is_odd = is_word and (is_literal or re.search(r"\d", value))
        yield start, start + len(value), bool(is_odd or (is_literal and name.isupper()))


class Redactor:
    """Removes what is named or shaped like a secret, and each one that it has learnt."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._known: Set[str] = set()
        self._pattern: Optional[Pattern[str]] = None
        values = [value for environment in environments for value in environment.values()]
        paths = {path for value in values for path in value.split(":") if path.startswith("/")}
        #: AUTH_PROJECT=ab1234 must not take /scratch/ab1234 with it.
        self._folders = {part for path in filter(os.path.exists, paths) for part in path.split("/")}
        for environment in environments:
            self.learn_variables(environment)

    def learn_variables(self, variables: Mapping[str, str]) -> None:
        for name, value in variables.items():
            if _is_secret(name, value):
                self._know([value, *value.splitlines()])
            self.learn(name + "=" + value)

    def learn(self, text: str) -> None:
        """A token that a script exports is then also removed where a log shows it alone."""
        for start, end, is_sure in _secret_spans(text):
            found = text[start:end]
            parts = [found]
            if text[end : end + 1] == "@":  # A short word alone before it is the user's name.
                parts = [found.split(":", 1)[-1]] if ":" in found or len(found) >= 20 else []
            self._know(parts if is_sure else [])

    def _know(self, values: Iterable[str]) -> None:
        for value in values:
            is_new = REMOVED not in value and value not in self._folders
            if is_new and len(value.strip()) >= _SHORTEST_KNOWN:
                raw = _bytes(value)
                self._known |= {value, _text(raw), unquote(value), quote(raw, safe="")}
                self._pattern = None

    @property
    def knows_any(self) -> bool:
        return bool(self._known)

    def text(self, text: str, is_code: bool = False, known_only: bool = False) -> str:
        """Keeps the number of lines. `known_only` leaves what merely looks like a secret."""
        if self._known and not self._pattern:
            # A password that is a plain word may also be part of a path, which must stay whole.
            self._pattern = re.compile(
                "|".join(
                    r"(?<![\w/-]){}(?![\w/-])".format(value)
                    if value.isalpha() or value.isdigit()
                    else re.escape(value)
                    for value in sorted(self._known, key=len, reverse=True)
                )
            )
        spans = [] if known_only else [span[:2] for span in _secret_spans(text, is_code)]
        spans += [match.span() for match in self._pattern.finditer(text)] if self._pattern else []
        parts, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                parts += [text[position:start], REMOVED]
            parts.append("\n" * text.count("\n", max(start, position), end))
            position = max(position, end)
        return "".join(parts) + text[position:]

    def variables(self, variables: Mapping[str, str]) -> Dict[str, str]:
        return {name: self.data(value, name) for name, value in variables.items()}

    def patch(self, text: str, message_only: bool = False) -> str:
        """The message above a patch is prose, and the rest is code."""
        body = re.search(r"^(diff |--- \S)", text, re.M)
        start = body.start() if body else len(text)
        code = text[start:] if message_only else self.text(text[start:], is_code=True)
        return self.text(text[:start]) + code

    def data(self, value: Any, key: str = "") -> Any:
        """Anything that JSON can hold."""
        if isinstance(value, dict):
            if key == "patches" and isinstance(value.get("text"), str):
                return dict(value, text=self.patch(value["text"]))
            return {name: self.data(inner, name) for name, inner in value.items()}
        if isinstance(value, (list, tuple)):
            # In a command line, a secret follows its flag or its name.
            words = ["", "", *map(str, value)]
            names = [
                word if re.fullmatch(r"--[\w-]+", word) or before in ("-genv", "-env") else key
                for before, word in zip(words, words[1:])  # noqa: RUF007 (new in Python 3.10)
            ]
            return [
                self.data(item, "" if "=" in name else name) for item, name in zip(value, names)
            ]
        if not isinstance(value, str):
            return value
        if _is_secret(key, value):
            return REMOVED
        if key.lower().endswith("proxy") and "@" in value and "://" not in value:
            return REMOVED + value[value.rindex("@") :]
        return self.text(value)


# The archive

SECONDS, _GRACE_SECONDS = 20, 4
_FILE_BYTES = 2 << 20


class RequestError(Exception):
    """The user asked for something that cannot be done. The arguments are the cause and the fix."""


class Answer(NamedTuple):
    #: None if the program did not start or did not finish.
    status: Optional[int]
    stdout: str
    stderr: str


class _File(NamedTuple):
    #: Text, or for `data` what JSON can hold.
    content: Any
    #: prose, code, data, or quoted: prose from which no secret is learnt, as it shows code.
    kind: str
    about: str
    origin: str
    is_program: bool


class Collection:
    """What has been gathered so far. Secrets are removed in one place: `write`."""

    def __init__(self, environ: Mapping[str, str], seconds: float = SECONDS) -> None:
        #: What torch is imported with, and where tools are looked up.
        self.environ = dict(environ)
        self.redactor = Redactor(environ)
        self.index: Dict[str, Any] = {"paths": {}, "notes": []}
        seconds = min(seconds, threading.TIMEOUT_MAX / 2)  # No thread can be awaited for longer.
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._files: Dict[str, _File] = {}
        #: As they were written.
        self._members: Dict[str, bytes] = {}
        self._running: Set[int] = set()

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def note(self, text: str) -> None:
        if text not in self.index["notes"]:
            self.index["notes"].append(text)

    def add(
        self,
        name: str,
        content: Any,
        about: str = "",
        origin: object = "",
        kind: str = "prose",
        is_program: bool = False,
    ) -> None:
        """A file without `about` is one of many, and is not listed by itself."""
        file = _File(content, kind, about, str(origin), is_program)
        folder, _, base = name.rpartition("/")
        number = 1
        while self._files.setdefault(name, file)[:2] != file[:2]:
            number += 1
            name = "{}/{}-{}".format(folder, number, base).lstrip("/")

    def add_file(self, path: Path, name: str, about: str, kind: str = "prose") -> str:
        """Returns its text. A name that ends with / is the folder to put it in."""
        try:
            with _open_text(path) as file:
                text = file.read(_FILE_BYTES + 1)
            if len(text) > _FILE_BYTES or "\0" in text:
                raise ValueError("it is too large, or not text")
            content = json.loads(text) if kind == "data" else text
        except _READ_ERRORS as error:
            self.note("{} is left out: {}.".format(path, error))
            return ""
        self.add(_name_in(name, path), content, about, path, kind)
        return text

    def which(self, name: str) -> Optional[str]:
        return shutil.which(name, path=self.environ.get("PATH", os.defpath))

    def capture(self, argv: Sequence[object], cwd: object = None, **variables: str) -> Answer:
        """Output goes to files, since a daemon may hold a pipe for ever."""
        words = [str(word) for word in argv]
        program = self.which(words[0])
        if not program:
            return Answer(None, "", "{} was not found".format(words[0]))
        if self.seconds_left <= 0:
            self.note("Some programs were not run, as the time was up. --seconds allows more.")
            return Answer(None, "", "the time was up")
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                child = subprocess.Popen(
                    [program, *words[1:]],
                    cwd=str(cwd) if cwd else None,
                    env=dict(self.environ, **variables),
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                )
            except OSError as error:
                self.note("{} was not run: {}.".format(words[0], error))
                return Answer(None, "", str(error))
            self._running.add(child.pid)
            try:
                child.wait(self.seconds_left)
            except subprocess.TimeoutExpired:
                self.note("{} did not finish in time. --seconds allows more.".format(words[0]))
            status = child.returncode
            if status is None:
                _kill(child.pid)
                with contextlib.suppress(subprocess.TimeoutExpired):  # Stuck on a file system.
                    child.wait(1)
            self._running.discard(child.pid)
            out.seek(0)
            err.seek(0)
            return Answer(
                status, *(os.fsdecode(file.read(16 * _FILE_BYTES)) for file in (out, err))
            )

    def report(self, name: str, about: str, *commands: Sequence[str]) -> List[str]:
        """Keeps what those of the commands print that are installed, and returns each output."""
        transcript, outputs = "", []
        for argv in commands:
            answer = self.capture(argv) if self.which(argv[0]) else None
            outputs.append(answer.stdout if answer and answer.status == 0 else "")
            if answer:
                said = _first_lines(answer.stdout + answer.stderr, _FILE_BYTES // 8)
                transcript += "$ {}\n{}\n".format(" ".join(map(shlex.quote, argv)), said)
        if transcript:
            self.add(name, transcript, about)
        return outputs

    def gather(self, *parts: Callable[["Collection"], object]) -> None:
        """Runs them side by side, so that one that hangs or fails costs only its own facts."""

        def run(part: Callable[[Collection], object]) -> None:
            try:
                part(self)
            except Exception as error:
                self.note("Something could not be collected: {!r}.".format(error))

        # Slow modules may have used the time up before anything was asked.
        self._deadline = max(self._deadline, time.monotonic() + self._seconds / 2)
        # A thread that is stuck on a file system cannot be ended, only left behind.
        threads = [threading.Thread(target=run, args=[part], daemon=True) for part in parts]
        try:
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join(max(0, self.seconds_left + _GRACE_SECONDS))
        finally:
            self._deadline = 0
            for group in list(self._running):
                _kill(group)
        if any(thread.is_alive() for thread in threads):
            self.note("Some files could not be read in time. --seconds allows more.")

    def write(self, output: Path) -> Dict[str, Any]:
        """Writes the archive whole or not at all, and returns its index."""
        files = dict(self._files)
        new = {name: file for name, file in files.items() if name not in self._members}
        for file in new.values():
            if file.kind in ("prose", "data"):
                self.redactor.learn(
                    file.content if file.kind == "prose" else _text(_json(file.content))
                )
        self._members.update({name: self._cleaned(file) for name, file in new.items()})
        members = dict(sorted(self._members.items()))
        entries = [
            {
                "name": name,
                "about": file.about,
                "origin": file.origin,
                "size": len(members[name]),
                "removed": members[name].count(REMOVED.encode()),
            }
            for name, file in sorted(files.items(), key=lambda item: ("/" in item[0], item[0]))
            if file.about
        ]
        created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        index = {"format": FORMAT, "version": VERSION, "created": created, "user": _user()}
        encoded = _json(self.redactor.data({**index, **self.index, "files": entries}))
        part = output.with_name(".{}.{}.part".format(output.name, os.getpid()))
        try:
            part.touch(0o600)  # It may hold copies of files that only their owner can read.
            with tarfile.open(str(part), "w:gz", format=tarfile.GNU_FORMAT, compresslevel=6) as tar:
                for name, data in [(INDEX, encoded), *members.items()]:
                    member = tarfile.TarInfo("bundle/" + name)
                    member.size, member.mtime = len(data), int(time.time())
                    member.mode = 0o755 if name != INDEX and files[name].is_program else 0o644
                    tar.addfile(member, io.BytesIO(data))
            part.replace(output)
        except OSError as error:
            cause = "Cannot write {}: {}.".format(output, error.strerror)
            raise RequestError(cause, "Name another place with --output.") from error
        finally:
            with contextlib.suppress(OSError):
                part.unlink()
        return dict(json.loads(encoded.decode()))

    def _cleaned(self, file: _File) -> bytes:
        if file.kind == "data":
            return _json(self.redactor.data(file.content))
        return _bytes(self.redactor.text(file.content, is_code=file.kind == "code"))


_READ_ERRORS = (OSError, ValueError, EOFError, zlib.error)


def _json(value: object) -> bytes:
    text = json.dumps(value, indent=1, ensure_ascii=False) + "\n"
    return _bytes(text).decode("utf-8", "replace").encode()


def _kill(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container that does not know the user.
        return str(os.getuid())


def _name_in(name: str, path: Path) -> str:
    if not name.endswith("/"):
        return name
    return name + re.sub(r"[^\w.+-]+|\.gz$", "_", path.name, flags=re.ASCII)


def _open_text(path: Path) -> io.TextIOWrapper:
    """Also gzip and UTF-16, in which no secret would be seen."""
    if not path.is_file():
        raise OSError("there is no such file")
    with path.open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    with opener(str(path), "rb") as file:
        start = file.read(2)
    encoding = "utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    if start.count(0) == 1:
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    errors = "surrogateescape" if encoding == "utf-8-sig" else "replace"
    return io.TextIOWrapper(opener(str(path), "rb"), encoding, errors, newline="")


def _read(path: object) -> str:
    try:
        with _open_text(Path(str(path))) as file:
            return file.read(_FILE_BYTES)
    except _READ_ERRORS:
        return ""


def _first_lines(text: str, size: int) -> str:
    """Never cuts a word, which might leave half a secret that nothing recognises."""
    if len(text) <= size:
        return text
    return text[: text.rfind("\n", 0, size) + 1 or text.rfind(" ", 0, size) + 1]


def _field(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.M)
    return match[1].strip() if match else ""


# Logs and scripts

_BLOCK = 256 << 10
_MOST_LOGS = 16
_COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")
#: What to keep of a long log, with the number of lines after it. Each has its own allowance, so
#: that a flood of one kind hides no other.
_SIGNS = {
    **dict.fromkeys(("error:", "error ", "fatal", "failed", "killed", "abort", "signal"), 12),
    **dict.fromkeys(("undefined", "cannot", "not find", "no space", "quota", "cancelled"), 6),
    "rank 0 of 1": 2,
    "not compiling": 2,
    "traceback": 60,
    "* summary *": 150,
}


def add_log(collection: Collection, path: Path, about: str = "a log", into: str = "logs/") -> None:
    """A file, or the newest files in a folder."""
    if path.is_dir():
        files = sorted(filter(Path.is_file, path.rglob("*")), key=lambda f: f.stat().st_mtime)
        if len(files) > _MOST_LOGS:
            collection.note("Of {}, only the {} newest files are here.".format(path, _MOST_LOGS))
        for file in files[-_MOST_LOGS:]:
            add_log(collection, file, about, into)
        return
    try:
        with _open_text(path) as log:
            text = log.read(2 * _BLOCK) + log.readline(_BLOCK)
            if text[:4096].count("\0") > 8:
                raise ValueError("it is not text")
            if len(text) >= 2 * _BLOCK:
                text, about = _trimmed(text, log, collection), about + ", trimmed"
    except _READ_ERRORS as error:
        collection.note("{} is left out: {}.".format(path, error))
        return
    collection.add(_name_in(into, path), _COLOURS.sub("", text), about, path)


def _trimmed(block: str, log: io.TextIOWrapper, collection: Collection) -> str:
    """The start, the surroundings of errors, and the end."""
    kept = [_first_lines(block, _BLOCK // 4)]
    block = block[len(kept[0]) :]
    allowance, skipped = dict.fromkeys(_SIGNS, _BLOCK // 12), 0
    seen: Set[str] = set()
    while block:
        following = log.read(_BLOCK) + log.readline(_BLOCK)
        if following and collection.seconds_left < 2:
            collection.note("A part of {} was not read. --seconds allows more.".format(log.name))
            following, raw = "[The rest was not searched]\n", log.buffer
            if isinstance(raw, io.BufferedReader) and log.encoding == "utf-8-sig":
                raw.seek(-_BLOCK // 4, os.SEEK_END)
                following += _text(raw.read(_BLOCK // 4)).partition("\n")[2]
        if len(following) < _BLOCK:
            block, following = block + following, ""
        spans = list(_around_errors(block, allowance, seen))
        if not following:
            gap = re.compile(r"\n|\Z" if "\n" in block[-_BLOCK // 2 : -1] else r"\s|\Z")
            tail = gap.search(block, max(0, len(block) - _BLOCK // 2))
            spans.append((tail.end() if tail else 0, len(block)))
        position = 0
        for start, end in sorted(spans):
            skipped += block.count("\n", position, max(start, position))
            if end > position:
                kept += ["[{:,} lines left out]\n".format(skipped)] if skipped else []
                kept.append(block[max(start, position) : end])
                position, skipped = end, 0
        skipped += block.count("\n", position)
        block = following
    return "".join(kept)


def _around_errors(
    block: str, allowance: Dict[str, int], seen: Set[str]
) -> Iterator[Tuple[int, int]]:
    lower = block.encode("ascii", "replace").lower()  # One byte a character, so places agree.
    for sign, lines_after in _SIGNS.items():
        found = lower.find(sign.encode())
        while found >= 0 and allowance[sign] > 0:
            start = block.rfind("\n", 0, found) + 1
            end = line_end = block.find("\n", found) + 1 or len(block)
            shape = re.sub(r"[\d/]\S*", "", block[found : min(end, found + 120)])
            if shape not in seen and end - start < _BLOCK // 16:
                seen.add(shape)
                for _ in range(4):
                    start = block.rfind("\n", max(0, found - 4096), max(0, start - 1)) + 1 or start
                for _ in range(lines_after):
                    end = block.find("\n", end, line_end + 16384) + 1 or end
                allowance[sign] -= end - start
                yield start, end
            found = lower.find(sign.encode(), line_end)


def add_script(collection: Collection, path: Path) -> None:
    text = collection.add_file(path, "scripts/", "a job or install script")
    _follow_script(collection, text, [path.parent, Path.cwd()])


def _follow_script(collection: Collection, text: str, folders: List[Path]) -> None:
    """The Python programs that it starts, and the images that it starts them in."""
    text = re.sub(r"(?m)^\s*#.*", "", text)
    variables = dict(collection.environ, **dict(re.findall(r"""(\w+)=["']?([^\s"']+)""", text)))

    def expanded(word: str) -> str:
        for _ in range(3):
            word = re.sub(r"\$\{?(\w+)\}?", lambda name: variables.get(name[1], "."), word)
        return os.fsdecode(_bytes(re.sub(r"^~", lambda _: variables.get("HOME", "~"), word)))

    def find(word: str) -> Optional[Path]:
        return next(filter(os.path.isfile, (folder / expanded(word) for folder in folders)), None)

    words = ["".join(parts) for parts in re.findall(r""""(.*?)"|'(.*?)'|([^\s;"'=]+)""", text)]
    for word in re.findall(r"""\bcd +["']?([^\n;&"']*[^\s;&"'])""", text):
        folders = [folders[0] / expanded(word), *folders]
    for path in filter(None, map(find, [w for w in words if w.endswith((".py", ".sif"))][:20])):
        if path.suffix == ".sif":
            tool = "apptainer" if collection.which("apptainer") else "singularity"
            inside = [tool, "exec", str(path), "mpirun", "--version"]
            about = "an image's definition, and its MPI"
            collection.report("image.txt", about, [tool, "inspect", "--deffile", str(path)], inside)
        elif path.name not in ("setup.py", "build_amd.py", "collector.py"):
            collection.add_file(path, "programs/", "a program that a script starts", "code")


def add_job(collection: Collection, job: str, scripts: bool = True) -> None:
    """The scheduler's record of a job, its output and, from Slurm, its script."""
    collection.index["job"] = job
    about = "the scheduler's record of job " + job
    if collection.which("scontrol") and "PBS_JOBID" not in collection.environ:
        is_known = _add_slurm_job(collection, job, about, scripts)
    else:
        is_known = _add_pbs_job(collection, job, about)
    if not is_known:
        collection.note("The scheduler gave no record of job {}.".format(job))


def _add_slurm_job(collection: Collection, job: str, about: str, scripts: bool) -> bool:
    fields = "State,WorkDir,JobID,Partition,ExitCode,Elapsed,Timelimit,MaxRSS,ReqMem,NodeList"
    commands = [["scontrol", "show", "job", job], ["sacct", "-P", "-j", job, "-o", fields]]
    # scontrol forgets a job minutes after its end.
    shown, accounted = collection.report("job.txt", about, *commands)
    state = _field(r"JobState=(\w+)", shown) or _field(r"\A.*\n(\w+)", accounted)
    start = Path(_field(r"WorkDir=(.*)", shown) or _field(r"\A.*\n.*?\|(.*?)\|", accounted))
    collection.index["job_state"] = state
    named = {log.replace("%j", job) for log in re.findall(r"Std(?:Out|Err)=(.+)", shown)}
    for log in sorted(map(Path, named)) or start.glob("*[-._o]{}.*".format(job)):
        add_log(collection, log, "the job's output")
    for command in (["scontrol", "write", "batch_script", job, "-"], ["sacct", "-B", "-j", job]):
        script = "".join(collection.capture(command).stdout.partition("#!")[1:]) if scripts else ""
        if script:
            collection.add("scripts/job-{}.sh".format(job), script, "the job's script")
            _follow_script(collection, script, [start])
            break
    return bool(state)


def _add_pbs_job(collection: Collection, job: str, about: str) -> bool:
    # qstat folds long lines in the middle of words, and lists every variable of the job.
    shown = collection.capture(["qstat", "-xf", job]).stdout.replace("\n\t", "")
    if shown:
        collection.add("job.txt", re.sub(r" *Variable_List = .*\n?", "", shown), about)
    for log in sorted(set(re.findall(r"(?:Output|Error)_Path = [^:\n]*:(.+)", shown))):
        add_log(collection, Path(log), "the job's output")
    return bool(shown)


# The machine

#: Other variables are kept only if they name folders, as no rule knows every secret's name.
_RELEVANT = re.compile(
    r"""\w*PATH|LD_\w+|PYTHON\w+|VIRTUAL_ENV|LOADEDMODULES|LANG|LC_ALL|(?i:\w+_proxy)
    |CC|CXX|FC|\w*FLAGS|MAX_JOBS|BLAS|DEBUG|REL_WITH_DEB_INFO|WORLD_SIZE|(LOCAL_)?RANK
    |(USE|BUILD|CMAKE|(PY)?TORCH|CUDA|CUDNN|NVCC|NVSHMEM|ROCM|ROCR|HIP|HSA|MIOPEN|NCCL|RCCL|GLOO|MPI
    |MPICH|MPIR|MVP|MV2|OMPI|OPAL|PRTE|PMIX?|HYDRA|I_MPI|UCX|UCC|FI|PSM[23]|OMP|MKL|CRAY|PE|MASTER
    |SLURM|SBATCH|SRUN|PBS|PALS|CONDA|PIP|APPTAINER(ENV)?|SINGULARITY(ENV)?|BUILDKIT)_\w+""",
    re.X,
)
_OWN_FOLDERS = re.compile(r"HOME|P?SCRATCH|(MEMBER)?WORK|PROJECT|TMPDIR")
_TOOLS = """cc c++ gcc g++ ld cmake ninja git nvcc hipcc mpicc mpicxx mpirun mpiexec apptainer
singularity python3"""
_START_UP_FILES = ".bashrc .bash_profile .bash_login .profile .zshrc .cshrc .tcshrc .modules"


def _libc() -> str:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):  # Not glibc.
        return ""


def own_folders(environ: Mapping[str, str]) -> Dict[str, str]:
    return {name: value for name, value in environ.items() if _OWN_FOLDERS.fullmatch(name)}


def add_machine(collection: Collection) -> None:
    environ, index = collection.environ, collection.index
    index["modules"] = list(filter(None, environ.get("LOADEDMODULES", "").split(":")))
    index["paths"].update(own_folders(environ))
    limits = re.findall(r"^Max (.*?)  +(\S+)", _read("/proc/self/limits"), re.M)
    machine: Dict[str, Any] = {
        "host": socket.gethostname(),
        "architecture": platform.machine(),
        "system": _field(r'^PRETTY_NAME="?([^"\n]*)', _read("/etc/os-release")),
        "kernel": platform.release(),
        "libc": _libc(),
        "cpu": _field(r"^(?:model name|CPU part)\s*:(.*)", _read("/proc/cpuinfo")),
        "limits": dict(limits),
        "free": {},
        "container": environ.get("APPTAINER_CONTAINER") or environ.get("SINGULARITY_CONTAINER"),
    }
    index["machine"] = machine
    index["variables"] = {
        name: value
        for name, value in sorted(environ.items())
        if name[:1] != "_"  # The shell's and the modules' own.
        and (_RELEVANT.fullmatch(name) or (value[:1] == "/" and os.path.isdir(value)))  # noqa: PTH112
    }
    index["paths"]["cwd"] = str(Path.cwd())
    for folder in ["/tmp", "/dev/shm", *index["paths"].values()]:
        with contextlib.suppress(OSError):
            machine["free"][folder] = shutil.disk_usage(folder).free
    if machine["container"]:
        collection.add_file(Path("/.singularity.d/Singularity"), "image.def", "this image's recipe")
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    gpus = collection.report("gpu.txt", "GPUs and drivers", query, ["nvidia-smi"], ["rocminfo"])
    machine["gpus"] = gpus[0].splitlines() + re.findall(r"^ +Name: +(gfx\w+)", gpus[2], re.M)
    disks = [["df", option, *machine["free"]] for option in ("-h", "-i")]
    quotas = [["quota", "-s"], ["lfs", "quota", "-h", environ.get("SCRATCH", ".")]]
    about = "CPU, memory, free space and quota"
    collection.report("machine.txt", about, ["lscpu"], ["free", "-h"], *disks, *quotas)


def add_tools(collection: Collection) -> None:
    environ = collection.environ
    # Where Slurm is not set up, its commands wait for a name server.
    settings = [*Path("/etc").glob("slurm*/slurm.conf"), *Path("/run").glob("slurm/conf")]
    has_slurm = settings or "SLURM_CONF" in environ or "SLURM_JOB_ID" in environ
    tools = collection.index["tools"] = {}
    for name in _TOOLS.split() + (["srun"] if has_slurm else []):
        path = collection.which(name)
        if path:
            answer = collection.capture([path, "--version"])
            lines = (answer.stdout + answer.stderr).splitlines()[:5]
            wanted = [line for line in lines if re.search(r"\d\.\d|HYDRA", line)]
            version = " ".join(" ".join(wanted[: 1 + ("HYDRA" in "".join(lines))]).split())
            tools[name] = {"path": path, "file": os.path.realpath(path), "version": version}
    commands = [["mpicc", "-show"], ["ompi_info"], ["mpichversion"], ["ucx_info", "-v"]]
    commands += [["fi_info", "-l"]] + ([["srun", "--mpi=list"]] if has_slurm else [])
    collection.report("mpi.txt", "how the MPI on PATH was built", *commands)


def add_start_up_lines(collection: Collection) -> None:
    loads = re.compile(r"[^#]*(\b(module|ml|conda|mamba|spack|source|activate)\b|PATH\b|LD_)")
    lines = []
    for name in _START_UP_FILES.split():
        text = _read(Path(collection.environ.get("HOME", "/nonexistent"), name))
        collection.redactor.learn(text)
        numbered = enumerate(text.splitlines(), 1)
        lines += ["{}:{}: {}\n".format(name, n, line) for n, line in numbered if loads.match(line)]
    if lines:
        about = "the lines of shell start-up files that load something"
        collection.add("start-up.txt", "".join(lines), about)


# torch

#: The library that holds MPI itself. Open MPI 4 ships helpers such as libmpi_cxx beside it.
MPI_LIBRARY = re.compile(
    r"libmpi(ch)?(_(?!\w*(gtl|cxx|mpifh|usempi|f77|f90|java|ilp64|shm_heap))\w+)?\.so"
)

#: Runs in the user's Python. It reports as it goes, since the import may crash or hang.
_PROBE = r"""
import faulthandler, glob, importlib.util, json, os, platform, sys, traceback
faulthandler.enable()

def report(**facts):
    with open(sys.argv[1], "a") as file:
        file.write(json.dumps(facts) + "\n")

def located(name):
    spec = importlib.util.find_spec(name)
    return spec.origin if spec and spec.has_location else None

def loaded():
    with open("/proc/self/maps", "rb") as maps:
        return sorted({os.fsdecode(l[l.index(b"/"):-1]) for l in maps if b"/lib" in l})

records = [sorted(glob.glob(glob.escape(folder) + "/*-info")) for folder in sys.path if folder]
report(python_version=platform.python_version(), prefix=sys.prefix, records=sum(records, []))
report(file=located("torch"), backend=located("torch_mpi_backend"))
try:
    import torch, torch.distributed as dist
    report(version=str(torch.__version__), mpi=dist.is_available() and dist.is_mpi_available())
except BaseException as error:
    traceback.print_exc()
    report(error="%s: %s" % (type(error).__name__, error))
    sys.exit(1)
report(loaded=loaded())
for question in (
    lambda: report(config=torch.__config__.show()),
    lambda: report(archs=(torch._C._cuda_getArchFlags() or "").split()),
    lambda: report(env=importlib.import_module("torch.utils.collect_env").get_pretty_env_info()),
):
    try:
        question()
    except Exception:
        pass
"""


def add_torch(collection: Collection, python: str) -> Optional[Path]:
    """Returns the folder that torch was built in, if its install tells."""
    facts: Dict[str, Any] = {"python": python}
    with tempfile.TemporaryDirectory() as empty:  # No source tree there shadows torch.
        answer = collection.capture([python, "-B", "-c", _PROBE, "facts"], cwd=empty)
        for line in _read(Path(empty, "facts")).split("\n")[:-1]:
            facts.update(json.loads(line))
    collection.index["torch"] = facts
    said = _first_lines(answer.stdout + answer.stderr, _BLOCK)
    if "mpi" not in facts and "error" not in facts and answer.status is not None:
        facts["error"] = "Python ended with status {}.".format(answer.status)
    if said.strip():
        collection.add("logs/import-torch.log", said, "what `import torch` printed")
    config, report = facts.pop("config", ""), facts.pop("env", "")
    if config or report:
        collection.add("torch.txt", config + "\n" + report, "torch's settings, and collect_env")
    settings = re.findall(r"(\w+)=(.*?),(?= \w+=|\s*$)", _field(r"Build settings:(.*)", config))
    facts["settings"] = {name: value.strip() for name, value in settings}
    _read_records(facts, facts.pop("records", []))
    backend, loaded = facts.pop("backend", None), facts.pop("loaded", [])
    if not facts.get("file"):
        return None
    package = Path(facts["file"]).parent
    stamp = _read(package / "version.py")
    stamps = {"version": "__version__", "commit": "git_version", "cuda": "cuda", "hip": "hip"}
    for key, name in stamps.items():
        stamped = _field(r"""^{}\b[^=\n]*= *["'](.*)["']""".format(name), stamp)
        facts[key] = facts.get(key) or stamped or None
    facts["version"] = facts["version"] or facts["packages"].get("torch")
    own = [
        *package.glob("lib/libtorch*.so"),
        *(Path(backend).parent.glob("*.so") if backend else ()),
    ]
    _add_libraries(collection, facts, sorted(own), loaded)
    for record in (folder / "record.json" for folder in [Path(facts["prefix"]), *package.parents]):
        if '"buildkit-record"' in _read(record)[:100]:
            return add_record(collection, record)
    origin = unquote(re.sub("^file://", "", facts.get("origin") or ""))
    folders = [package.parent, Path(origin), Path(origin).parent.parent]
    return next((f for f in folders if f.is_absolute() and (f / "version.txt").is_file()), None)


def _read_records(facts: Dict[str, Any], records: List[str]) -> None:
    packages = facts["packages"] = {}
    for record in map(Path, records):
        files = (record / "METADATA", record / "PKG-INFO", record)
        metadata = next((_read(file) for file in files if file.is_file()), "")
        name = re.sub(r"[-_.]+", "-", _field(r"^Name:(.*)", metadata)).lower()
        if name and name not in packages:  # The first on sys.path is the one that is imported.
            packages[name] = _field(r"^Version:(.*)", metadata)
            if name == "torch":
                facts["installer"] = _read(record / "INSTALLER").strip() or None
                facts["origin"] = (
                    _field(r'"url": *"(.*?)"', _read(record / "direct_url.json")) or None
                )


def _add_libraries(
    collection: Collection, facts: Dict[str, Any], own: List[Path], loaded: List[str]
) -> None:
    commands = [[*tool, str(file)] for tool in (["ldd"], ["readelf", "-d"]) for file in own]
    said = "\n".join(collection.report("libraries.txt", "what torch's libraries load", *commands))
    beside = {file.name for library in own for file in library.parent.iterdir()}
    found: Dict[str, Optional[str]] = {}
    for name, file in re.findall(r"^\s*(\S+) => (not found|/.*(?= \(0x))", said, re.M):
        if name not in beside and not found.get(name):
            found[name] = None if file == "not found" else os.path.realpath(file)
    for file in loaded:  # What the import really mapped counts more than what ldd expects.
        name = _field(r"/(lib[^/]*?\.so(?:\.\d+)?)[^/]*$", file)
        if name and Path(file).name not in beside and file not in found.values():
            found[name] = file
    facts["libraries"] = found
    paths = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", said)).split(":")
    facts["run_paths"] = sorted({path for path in paths if path.startswith("/")})
    mpi = next((file for name, file in found.items() if file and MPI_LIBRARY.match(name)), None)
    if mpi and Path(mpi).is_file():
        data = Path(mpi).read_bytes()
        # The text of MPI_Get_library_version. The most specific comes first.
        marks = (
            "CRAY MPICH v",
            "Intel(R) MPI L",
            "MVAPICH V",
            "MVAPICH2 V",
            "MPICH V",
            "Open MPI v",
        )
        name = next((mark[:-2] for mark in marks if mark.encode() in data), "")
        facts["libmpi"] = {
            "file": mpi,
            "name": name,
            "sha256": hashlib.sha256(data).hexdigest(),
        }


def add_record(collection: Collection, path: Path) -> Optional[Path]:
    """Returns the checkout, if the build was made from one."""
    record = collection.add_file(path, "record.json", "the build's record", "data")
    try:
        lock = json.loads(record)["lock"]
        mpi = lock["toolchain"]["mpi"]
        _check_linked_files(collection, [mpi["library"], *mpi["cxx"]["libraries"].values()])
        return Path(lock["source"]["location"]) if lock["source"]["kind"] == "path" else None
    except (KeyError, TypeError):
        return None


def _check_linked_files(collection: Collection, files: Sequence[str]) -> None:
    """`files` are the MPI's libraries that the build was linked with."""
    main = [file for file in files if MPI_LIBRARY.match(Path(file).name)]
    if main:
        lost = {file for file in files if not os.path.exists(file)}  # noqa: PTH110
        collection.index.update(lost=sorted(lost), linked_mpi=os.path.realpath(main[0]))


# The source

_SOURCE_BYTES, SOURCE_FILES = 16 << 20, 10000
_CREDENTIALS_FILE = re.compile(
    r"(^|/)(\.env(rc|\..*)?|\.(netrc|pypirc|npmrc|pgpass|git-credentials)|\.(ssh|aws|kube|docker)/.*"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.(pem|key|env)"
    r"|([^/]*[._-]|)(token|secrets?|passwords?|credentials)(\.(txt|json|ya?ml))?)$"
)
CMAKE_CACHE_ENTRY = re.compile(r"^([\w.+-]+):[A-Z]+=(.*)$", re.M)
_PROSE_FILE = re.compile(
    r"\.(sh|bash|sbatch|slurm|pbs|ya?ml|json|toml|ini|cfg|conf|md|log|out|err)$"
)


def is_shared_remote(url: str) -> bool:
    """False for a repository in a folder that only its owner can enter, or that is gone."""
    path = Path(unquote(url[len("file://") :]) if url.startswith("file://") else url)
    if not path.is_absolute():
        return True
    try:
        return all(folder.stat().st_mode & 0o001 for folder in [path, *path.resolve().parents])
    except OSError:
        return False


class _Checkout:
    """Asks git about a checkout, or about a copy of its files in `tree`, and changes neither."""

    def __init__(self, collection: Collection, path: Path, tree: Path, scratch: str) -> None:
        self._collection, self.path, self.tree, self._scratch = collection, path, tree, scratch
        self._variables: Dict[str, str] = {}
        folder = path / self.git("rev-parse", "--git-dir").strip()
        index = Path(tempfile.mkdtemp(dir=scratch), "index")  # `git diff` rewrites it.
        if (folder / "index").exists():
            shutil.copy2(str(folder / "index"), str(index))
        self._variables.update(
            GIT_DIR=str(folder), GIT_WORK_TREE=str(tree), GIT_INDEX_FILE=str(index)
        )

    def git(self, *arguments: str) -> str:
        folder = self.tree if self._variables else self.path
        answer = self._collection.capture(["git", *arguments], folder, **self._variables)
        if answer.status != 0:
            raise ValueError(
                "git cannot read {}: {}".format(self.path, answer.stderr.strip()[:300])
            )
        return answer.stdout

    def pushed(self) -> Tuple[Optional[str], Optional[str]]:
        """The remote that has most of this history, and the newest commit that it has."""
        choices = []
        for name in self.git("remote").split():
            url = self.git("ls-remote", "--get-url", name).strip()
            url = url if ":" in url else os.path.normpath(str(self.path / url))
            # A clone of one tag has no remote branch.
            has_branches = self.git("for-each-ref", "--count=1", "refs/remotes/" + name)
            known = "--remotes=" + name if has_branches else "--tags"
            commits = self.git("rev-list", "--boundary", "HEAD", "--not", known).split()
            bases = [c[1:] for c in commits if c[0] == "-"] if commits else ["HEAD"]
            if bases:
                choices.append(
                    (not is_shared_remote(url), len(commits), name != "origin", url, bases[0])
                )
        if not choices:
            return None, None
        url, base = min(choices)[-2:]
        return url, self.git("rev-parse", base).strip()

    def compare(self, base: str, prefix: str, found: Dict[str, List[str]]) -> None:
        """Adds to `found` what differs from `base`, and from the submodule commits that it pins."""
        diff = ["diff", "--no-ext-diff", "--no-color", "--no-renames", "--ignore-submodules=all"]
        tracked = self._names(*diff, "--name-only", "-z", base, "--")
        new = self._names("ls-files", "-z", "--others", "--exclude-standard")
        staged = self._names("ls-files", "-z", "--stage")
        files = [entry.partition("\t")[2] for entry in staged]
        entries = [entry.split(None, 3) for entry in self._names("ls-tree", "-rz", base)]
        pinned = {entry[3]: entry[2] for entry in entries if entry[1] == "commit"}
        new += [n for e, n in zip(staged, files) if e.startswith("160000") and n not in pinned]
        found["all"] += [prefix + name for name in files + new if name not in pinned]
        found["changed"] += [prefix + name for name in tracked + new]
        if tracked:
            hidden = [":(exclude,literal)" + n for n in tracked if _CREDENTIALS_FILE.search(n)]
            sides = ["--src-prefix=a/" + prefix, "--dst-prefix=b/" + prefix]
            found["diff"].append(self.git(*diff, *sides, base, "--", ".", *hidden))
        for name, commit in pinned.items():
            if not _files_below(self.tree / name, most=1):
                found["empty"].append(prefix + name)
                continue
            try:
                if not (self.path / name / ".git").exists():
                    raise ValueError("it is no checkout")
                inner = _Checkout(
                    self._collection, self.path / name, self.tree / name, self._scratch
                )
                inner.compare(commit, prefix + name + "/", found)
            except ValueError as error:
                found["all"].append(prefix + name)
                self._collection.note("Edits in {} are unknown: {}.".format(prefix + name, error))

    def _names(self, *arguments: str) -> List[str]:
        return [name.rstrip("/") for name in self.git(*arguments).split("\0") if name]


def _files_below(root: Path, most: int = SOURCE_FILES + 1) -> List[str]:
    names: List[str] = []
    for folder, folders, files in os.walk(str(root)):
        skipped = (".git", "__pycache__", "build" if folder == str(root) else "")
        folders[:] = sorted(name for name in folders if name not in skipped)
        links = [name for name in folders if Path(folder, name).is_symlink()]
        paths = [Path(folder, name) for name in sorted(files) + links if name != ".git"]
        names += [str(path.relative_to(root)) for path in paths]
        if len(names) >= most:
            break
    return names


def _expanded(tree: Path, names: Iterable[str]) -> List[str]:
    """Without repeats, and with a folder's files in its place."""
    found: Dict[str, None] = {}
    for name in names:
        is_folder = (tree / name).is_dir() and not (tree / name).is_symlink()
        below = [name + "/" + file for file in _files_below(tree / name)] if is_folder else [name]
        found.update(dict.fromkeys(below))
    return list(found)


def add_source(
    collection: Collection,
    path: Path,
    tree: Optional[Path] = None,
    origin: Optional[Tuple[str, str]] = None,
) -> None:
    """`tree` is a copy of the files as they were built. `origin` is a remote and its commit."""
    tree = tree or path
    source: Dict[str, Any] = {"path": str(path)}
    found: Dict[str, List[str]] = {"all": [], "changed": [], "diff": [], "empty": []}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            if (path / ".git").exists():
                _ask_git(_Checkout(collection, path, tree, scratch), origin, source, found)
                status = [["status", "--short", "--branch"], ["submodule", "status", "--recursive"]]
                commands = [["git", "--no-optional-locks", "-C", str(path), *s] for s in status]
                commands.append(["ls", "-l", "--full-time", str(path / "build")])
                about = "the state of the checkout, its submodules and its build folder"
                collection.report("source/status.txt", about, *commands)
    except ValueError as error:
        collection.note("{}.".format(error))
        source = {"path": str(path)}
    if found["diff"]:
        patch = _first_lines("".join(found["diff"]), _FILE_BYTES)
        collection.add("source/changes.diff", patch, "edits to the source", kind="quoted")
    changed = _expanded(tree, found["changed"])
    source["changed"] = [name for name in changed if os.path.lexists(str(tree / name))]
    source["deleted"] = sorted(set(changed) - set(source["changed"]))
    source["empty_submodules"] = found["empty"]
    names = source["changed"]
    if not (source.get("url") and is_shared_remote(source["url"])):
        every = _expanded(tree, found["all"]) if source.get("head") else _files_below(tree)
        every = [name for name in every if os.path.lexists(str(tree / name))]
        sizes = ((tree / name).lstat().st_size for name in every)
        source["whole"] = len(every) <= SOURCE_FILES and (
            sum(size for size in sizes if size <= _FILE_BYTES) <= _SOURCE_BYTES
        )
        if source["whole"]:
            names = every
        else:
            collection.note("No shared remote has {}, and it is too large to carry.".format(path))
    _add_source_files(collection, tree, names, source)
    collection.index["source"] = source


def _ask_git(
    checkout: _Checkout,
    origin: Optional[Tuple[str, str]],
    source: Dict[str, Any],
    found: Dict[str, List[str]],
) -> None:
    head = checkout.git("rev-parse", "HEAD").strip()
    branch = checkout.git("rev-parse", "--abbrev-ref", "HEAD").strip()
    url, commit = origin or checkout.pushed()
    checkout.compare(commit or head, "", found)
    url = url and Redactor().text(url).replace("://{}@".format(REMOVED), "://")
    source.update(url=url, commit=commit, head=head, branch=None if branch == "HEAD" else branch)


def _add_source_files(
    collection: Collection, tree: Path, names: List[str], source: Dict[str, Any]
) -> None:
    source.update(links={}, left_out=[])
    room = _SOURCE_BYTES
    for number, name in enumerate(names):
        path = tree / name
        if path.is_symlink():
            source["links"][name] = os.readlink(str(path))  # noqa: PTH115 (new in Python 3.9)
            continue
        data = b"\0"
        with contextlib.suppress(OSError):
            fits = number < SOURCE_FILES and path.stat().st_size <= min(room, _FILE_BYTES)
            if fits and path.is_file() and not _CREDENTIALS_FILE.search(name):
                data = path.read_bytes()
        if b"\0" in data:  # A secret in a binary file would go unseen.
            source["left_out"].append(name)
            continue
        room -= len(data)
        kind = "quoted" if _PROSE_FILE.search(name) else "code"
        is_program = bool(path.stat().st_mode & 0o100)
        collection.add("source/files/" + name, _text(data), kind=kind, is_program=is_program)


def add_cmake_cache(collection: Collection, tree: Path) -> None:
    caches = [*tree.glob("build/CMakeCache.txt"), *sorted(tree.glob("build/*/CMakeCache.txt"))]
    if caches:
        about = "the settings that the build really got"
        cache = collection.add_file(caches[0], "CMakeCache.txt", about)
        entries = CMAKE_CACHE_ENTRY.findall(cache)
        files = [value for name, value in entries if re.fullmatch(r"MPI_\w+_LIBRARY", name)]
        _check_linked_files(collection, [file for file in files if file.startswith("/")])


# The command

HELP = {
    "python": "The Python whose torch is in question, also if it fails on import.",
    "script": "A job or install script. The Python files that it starts go in too. Repeatable.",
    "log": "A log, or a folder of logs. Long ones are trimmed around the errors. Repeatable.",
    "source": "The checkout that torch was built in by hand. Default: where its install points.",
    "job": "A job's id, for the scheduler's record, its script and its output. Default: this job.",
    "note": "Your own words: the smallest case that fails, when it last worked, what changed.",
    "output": "The .tar.gz to write. Default: a new name in this folder.",
    "seconds": "How long to wait for programs, such as a slow import. Default: {}.".format(SECONDS),
}


class Request(NamedTuple):
    python: str = ""
    scripts: Sequence[str] = ()
    logs: Sequence[str] = ()
    source: str = ""
    job: str = ""
    note: str = ""
    output: str = ""
    seconds: float = SECONDS


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (links stay)


def checked(request: Request, environ: Mapping[str, str]) -> Request:
    """With absolute paths and a name for the archive. Refuses what is wrong, before any work."""
    named = [("script", s) for s in request.scripts] + [("log", log) for log in request.logs]
    for flag, text in [*named, ("source", request.source or "/")]:
        is_right = {"script": os.path.isfile, "log": os.path.exists, "source": os.path.isdir}[flag]
        if not (is_right(str(_path(text))) and os.access(str(_path(text)), os.R_OK)):
            raise RequestError("--{}: cannot read {}.".format(flag, text), "Check the path.")
    if request.job and not re.fullmatch(r"\d[\w.+\[\]-]*", request.job):
        raise RequestError("--job {} is no job id.".format(request.job), "Give one such as 4211.")
    if not request.seconds > 0:
        raise RequestError("--seconds is not above 0.", "Give a number such as 120.")
    python = request.python
    if python:
        is_prefix = (_path(python) / "bin/python").exists()
        python = str(_path(python) / "bin/python") if is_prefix else python
        wanted = str(_path(python)) if "/" in python else python
        python = shutil.which(wanted, path=environ.get("PATH", os.defpath)) or ""
        if not python:
            cause = "--python: there is no program {}.".format(request.python)
            raise RequestError(cause, "Give the path that `which python` prints in your job.")
    name = "bundle-{}-{}.tar.gz".format(_user(), time.strftime("%Y%m%d-%H%M%S"))
    output = _path(request.output or name)
    output = output / name if output.is_dir() else output
    is_empty = output.is_file() and not output.stat().st_size  # As mktemp leaves it.
    if os.path.lexists(str(output)) and not (is_empty or is_bundle(output)):
        raise RequestError("{} exists, and is no bundle.".format(output), "Name another file.")
    if not os.access(str(output.parent), os.W_OK):
        cause = "Cannot write to {}.".format(output.parent)
        raise RequestError(cause, "Name another place with --output.")
    return request._replace(python=python and str(_path(python)), output=str(output))


def is_bundle(path: Path) -> bool:
    """Going by its first name alone, so also one that is cut short."""
    try:
        with _open_text(path) as file:
            return file.read(100).rstrip("\0") == "bundle/" + INDEX
    except _READ_ERRORS:
        return False


def collect(
    collection: Collection, request: Request, *more: Callable[[Collection], object]
) -> None:
    """Gathers all that a checked request asks for, and `more` beside it."""

    def install(_: Collection) -> None:
        tree = add_torch(collection, request.python) if request.python else None
        if tree and not request.source and "attempt" not in collection.index:
            source(tree)

    def source(tree: Path) -> None:
        add_cmake_cache(collection, tree)
        add_source(collection, tree)

    def scripts(_: Collection) -> None:
        for script in request.scripts:
            add_script(collection, _path(script))

    def logs(_: Collection) -> None:
        for log in request.logs:
            add_log(collection, _path(log))

    environ = collection.environ
    job = request.job or environ.get("SLURM_JOB_ID") or environ.get("PBS_JOBID")
    parts = [add_machine, add_tools, add_start_up_lines, install, scripts, logs, *more]
    parts += [lambda _: add_job(collection, job, not request.scripts)] if job else []
    parts += [lambda _: source(_path(request.source))] if request.source else []
    if request.note:
        collection.add("note.txt", request.note + "\n", "your own words")
    collection.gather(*parts)


def listing(index: Mapping[str, Any], output: Path) -> List[str]:
    """What is inside, for the user to read before sending it."""
    rows = [(INDEX, "host, user, folders, limits, modules, versions and relevant variables")]
    own = tuple(
        index["paths"][key] + "/" for key in ("workspace", "releases") if key in index["paths"]
    )
    for entry in index["files"]:
        is_users = entry["origin"].startswith("/") and not entry["origin"].startswith(own)
        origin = " ({})".format(entry["origin"]) if is_users else ""
        removed = "; secrets removed: {}".format(entry["removed"]) if entry["removed"] else ""
        rows.append((entry["name"], entry["about"] + origin + removed))
    source = index.get("source") or {}
    names = [name for name in source.get("changed", []) if name not in source["left_out"]]
    if source.get("whole"):
        rows.append(
            ("source/files/", "all of {}, as no shared remote has it".format(source["path"]))
        )
    elif names:
        rows.append(("source/files/", "your new and edited files: " + some(names)))
    width = max(len(name) for name, _ in rows)
    lines = ["  {}  {}".format(name.ljust(width), about) for name, about in rows]
    if source.get("left_out"):
        lines.append("note: Left out as binary, large or private: " + some(source["left_out"]))
    lines += ["note: " + note for note in index["notes"]]
    size = output.stat().st_size // 1024 + 1
    return [
        "Wrote {} ({:,} KiB). It holds:".format(output, size),
        *lines,
        "Tokens and passwords read {}. Nothing was sent: attach it to your ticket.".format(REMOVED),
    ]


def some(names: Sequence[str]) -> str:
    more = " and {:,} more".format(len(names) - 8) if len(names) > 8 else ""
    return ", ".join(names[:8]) + more


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    defaults = Request(python=sys.executable)._asdict()
    for flag, text in HELP.items():
        if flag + "s" in defaults:
            parser.add_argument(
                "--" + flag, help=text, action="append", dest=flag + "s", default=[]
            )
        else:
            kind = float if flag == "seconds" else str
            parser.add_argument("--" + flag, help=text, type=kind, default=defaults[flag])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        request = checked(Request(**vars(parser.parse_args())), os.environ)
        collection = Collection(os.environ, request.seconds)
        collect(collection, request)
        lines = listing(collection.write(Path(request.output)), Path(request.output))
    except RequestError as error:
        print("error: {}\nfix: {}".format(*error.args), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    sys.stdout.buffer.write(_bytes("\n".join(lines) + "\n"))
    return 0


if __name__ == "__main__":
    sys.exit(main())
