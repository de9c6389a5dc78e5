"""The patterns that rules are written in, and an index that says which could occur in a text.

A phrase is a program's own words, with `*` for any text, `<n>` for a number, `<end>` for the
line's end and `{a|b}` for a choice. Unlike a regular expression it tells which words a text must
hold, so a thousand phrases cost one pass over the log and not a thousand.
"""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, lru_cache
from itertools import islice

from buildkit.checks.diagnose.line_cleanup import MAX_CHARACTERS, plain_punctuation, without_names

DIGITS = string.digits.encode()
MATCHES_TRIED_IN_A_LINE = 20
_CHOICE = re.compile(r"\{([^{}]*)\}")
_MAX_CHOICES = 1000
# Bounded, so that a log that is one long line cannot make a search quadratic.
_WILDCARDS = {b"*": rb"[^\n]{0,300}?", b"<n>": rb"\d+", b"<end>": rb" *(?![^\n])", b" ": b" +"}


class Phrase:
    """One phrase without choices. It is matched against lower-case text."""

    def __init__(self, text: str) -> None:
        lower = plain_punctuation(text.encode()).lower()
        self._text = re.sub(rb"\*+", b"*", re.sub(rb"\s+", b" ", lower))
        self._shape = self._text.replace(b"<n>", b"").translate(None, DIGITS)
        self.is_warning = b"warning" in self._text
        self._spells_a_path = bool(re.search(rb"/|\.[a-z]", self._text))
        self.has_digits = any(digit in self._text for digit in DIGITS)
        spelt = self._shape.replace(b"<end>", b"")
        # A word that touches a star may be part of a longer one.
        self.words = frozenset(word for word in re.findall(rb"[a-z*]+", spelt) if b"*" not in word)
        # Text that must be there as it stands, which is quicker to rule out than the pattern.
        pieces = re.findall(rb"(?=((?:^| |(?<=\*))[^ *]+ ?))", spelt)
        # One byte is ruled out far sooner still, so the punctuation goes first.
        marks = sorted(set(re.findall(rb"[^a-z *]", spelt)))
        self.pieces = marks + sorted(pieces, key=len, reverse=True)
        self.longest_word = max(sorted(self.words), key=len, default=b"")
        self.length = len(self._text.translate(None, b" *"))

    def is_in(self, lower: bytes) -> bool:
        """Only a phrase that spells out a path or a file's name may match inside one."""
        for match in islice(self.pattern.finditer(lower), MATCHES_TRIED_IN_A_LINE):
            near = lower[max(0, match.start() - MAX_CHARACTERS) : match.end() + MAX_CHARACTERS]
            if self._spells_a_path or self.pattern.search(without_names(near)):
                return True
        return False

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        return _compile(self._text)

    @cached_property
    def shape_pattern(self) -> re.Pattern[bytes]:
        """Matches, in a text whose digits were deleted, at least what `pattern` matches."""
        return _compile(self._shape)


def _compile(text: bytes) -> re.Pattern[bytes]:
    first, *others = filter(None, re.split(rb"(\*|<n>|<end>| )", text.strip(b"*")))
    source = b" " if first == b" " else _WILDCARDS.get(first, re.escape(first))
    if re.match(rb"\w", text):
        # Looking back from the end of the first word leaves `re` a literal to search for.
        source += rb"(?<!\w" + source + b")"
    if first == b" ":
        source += b" *"
    source += b"".join(_WILDCARDS.get(part, re.escape(part)) for part in others)
    return re.compile(source + (rb"(?!\w)" if re.search(rb"(\w|<n>)$", text) else b""))


@cache
def parse(text: str) -> tuple[Phrase, ...]:
    """One phrase for each way to make the choices in `text`. Raises ValueError."""
    if "\n" in text.strip():
        raise ValueError("a phrase matches within one line, and this one has several")
    pending, finished = [text.strip("\n")], []
    while pending:
        current = pending.pop()
        if choice := _CHOICE.search(current):
            head, tail = current[: choice.start()], current[choice.end() :]
            pending += [head + option + tail for option in choice[1].split("|")]
        elif "{" in current or "}" in current:
            raise ValueError(f"{text!r} has an unpaired brace; write * for a brace in a message")
        elif not re.search(r"[^\s\d*]{2}", re.sub("<n>|<end>", " ", current)):
            raise ValueError(f"{text!r} would match almost any line; quote more of the message")
        else:
            finished.append(current)
        if len(pending) + len(finished) > _MAX_CHOICES:
            raise ValueError(f"{text!r} makes more than {_MAX_CHOICES} choices; split it")
    return tuple(map(Phrase, dict.fromkeys(finished)))


@cache
def parse_all(texts: tuple[str, ...]) -> list[Phrase]:
    return [phrase for text in texts for phrase in parse(text)]


def occurs(texts: tuple[str, ...], line: str) -> bool:
    """Whether one line has any of these phrases."""
    lower = line.encode().lower()
    words = set(re.findall(rb"[a-z]+", lower.translate(None, DIGITS)))
    return any(phrase.words <= words and phrase.is_in(lower) for phrase in parse_all(texts))


class PhraseIndex:
    """Finds the phrases whose words all occur in a text."""

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._by_longest_word: dict[bytes, list[Phrase]] = defaultdict(list)
        self.vocabulary: set[bytes] = set()
        for phrase in dict.fromkeys(phrases):
            self._by_longest_word[phrase.longest_word].append(phrase)
            self.vocabulary |= phrase.words

    def possible_with(self, words: set[bytes]) -> list[Phrase]:
        return [
            phrase
            for word in (b"", *sorted(words))
            for phrase in self._by_longest_word.get(word, ())
            if phrase.words <= words
        ]


@lru_cache(maxsize=1)
def index_of(phrases: tuple[Phrase, ...]) -> PhraseIndex:
    return PhraseIndex(phrases)
