"""The rules that recognise a secret by its name or by its shape."""

import functools
import os
import re
from typing import Iterator, Match, Tuple

#: What replaces a secret. It is one word, so that scripts, manifests and URLs still parse.
REMOVED = "REDACTED"
_SECRET_WORD = re.compile(
    r"\w*(token|secrets?|passw(or)?d|passphrase|apikey|credentials?)"
    r"|creds|jwt|cookie|authorization|webhook|sshpass"
)
#: These words mark a secret in an upper-case name such as MY_KEY. In other names they do so only
#: after a qualifier, as in api_key.
_AMBIGUOUS_WORD = re.compile(r"key|pass|pwd?|auth|pat|sig(nature)?")
_QUALIFIER_WORD = re.compile(r"api|access|secret|private|licen[cs]e|account|app|amz|db|proxy|user")
#: A name that ends in one of these, such as TOKEN_FILE, describes a secret and does not hold one.
_DESCRIBING_WORD = re.compile(r"file|path|dir|home|sock|type|name|user(name)?|size|len(gth)?")
_HARMLESS_VALUE = re.compile(
    r"\d{0,5}|\d+(\.\d+)+(\.?[a-z]+\d+)?|true|false|yes|no|on|off|none|null|" + REMOVED, re.I
)
_VALUE = re.compile(
    r"""(?:\\?"(?P<double>(?:[^"\\\n]|\\.)*?)\\?"(?<!\\"(?=[^\s,}]))|'(?P<single>[^'\n]*)'
    |["']?(?P<bare>(?:\\[ ]|(?![,&;][\w-]+=|&&)[^\s"'])+))""",
    re.X,
)
_NAME_PATTERNS = [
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
_SHAPE_PATTERNS = [
    re.compile(pattern, re.X)
    for pattern in (
        r"-----BEGIN[A-Z\d ]*PRIVATE[ ]KEY[A-Z ]*-----\s*((?:[^-]|-(?!----END)){1,16000})",
        r"(?m)^((?:[A-Za-z\d+/=]+\r?\n){1,200})-----END[A-Z\d ]*PRIVATE",  # The log was trimmed.
        # The user name in an ssh URL is not a secret, and the URL does not work without it.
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
    """True for HF_TOKEN, --password or apiKey. False for TOKENIZERS_PARALLELISM or build_key."""
    bare = re.sub(r"^-D", "", name)
    words = [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", bare)]
    if not words or _DESCRIBING_WORD.fullmatch(words[-1]):
        return False
    if bare.isupper():
        return any(
            _SECRET_WORD.fullmatch(word) or (len(words) > 1 and _AMBIGUOUS_WORD.fullmatch(word))
            for word in words
        )
    is_qualified = len(words) > 1 and _QUALIFIER_WORD.fullmatch(words[-2])
    return bool(
        _SECRET_WORD.fullmatch(words[-1]) or (is_qualified and _AMBIGUOUS_WORD.fullmatch(words[-1]))
    )


def is_secret(name: str, value: str) -> bool:
    if _HARMLESS_VALUE.fullmatch(value) or not is_secret_name(name):
        return False
    return not (value.startswith("/") and os.path.exists(value))  # noqa: PTH110 (never raises)


def secret_spans(text: str, is_code: bool = False) -> Iterator[Tuple[int, int, bool]]:
    """Yields the start and end of each likely secret, and whether it is certainly a secret."""
    for pattern in _SHAPE_PATTERNS:
        for match in pattern.finditer(text):
            if not re.fullmatch(r"([\w.-]+:)?(\$\{?\w+\}?|\{\w*\}|%s)", match[1]):
                yield match.start(1), match.start(1) + len(match[1].rstrip()), True
    for pattern in _NAME_PATTERNS:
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
    before = text[max(0, match.start() - 80) : match.start()].rpartition("\n")[2]
    if kind == "bare":
        if match["sign"] == ":" and not before.strip():  # YAML's values may hold spaces.
            value = re.split(r"\s#|[\r\n]", text[start : start + 4000])[0]
        value = value.rstrip(" \t,;})\\")
    is_reference = kind != "single" and re.match(r"\$[{(A-Z]|`", value)
    if is_reference or not is_secret(name, value):
        return
    if is_code and not is_secret_name(name.lower()) and not re.search(r"\d.*\d", value):
        return  # Such as MAX_KEY = "global_max".
    is_setting = not match[0].endswith(" " if is_code else "= ")
    is_literal = kind != "bare" or (name.isupper() and is_setting)
    # In code, `token = next(tokens)` and `pad_token = "<pad>"` must stay.
    is_word = re.fullmatch(r"[^\s<>{}()\[]{8,}", value) and not re.fullmatch(
        r"[A-Z]+(_[A-Z]+)+", value
    )
    if not is_code or (is_word and (is_literal or re.search("#|//", before))):
        looks_random = is_word and (is_literal or re.search(r"\d", value))
        yield start, start + len(value), bool(looks_random or (is_literal and name.isupper()))
