"""Whether a line that no rule knows sounds like trouble or like work.

Far too slow for every line of a log, so it is asked only of those around an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import takewhile

from buildkit.checks.diagnose.line_cleanup import without_names
from buildkit.checks.diagnose.phrases import occurs
from buildkit.checks.diagnose.rules import RuleSet, Sign
from buildkit.checks.diagnose.sighting import Sighting

_TROUBLE = re.compile(
    r"(?i)(?<![-/.a-z])(errors?|fail(ed|s|ure)?|fatal|abort\w*|cannot|could not|unable|invalid"
    r"|\w+n't|(does|did|is|was|are|were) not|not (found|supported|available|permitted|enough)"
    r"|no (such|\w+ (found|available))|unsupported|unknown|unrecogni[sz]ed|unavailable|unreachable"
    r"|denied|refused|missing|mismatch\w*|incompatible|insufficient|exceed\w*|timed out"
    r"|timeout|killed"
    r"|too (many|few|old|new|low|long|large|small)|out of (memory|space|range)|please|<warn>"
    r"|needs|requires?|must|only \d+|corrupt\w*|exhausted|terminated|violat\w+|illegal|bad"
    r"|overflow\w*|undefined)"
    r"(?![-/a-z]|\.\w)"
)
# Commands, CMake's probes, a traceback's frames and quoted source name trouble without being it.
_ECHO = re.compile(r"\s*(\++ |\$ |-- |File \"|raise |\d* +\| |\[\d+/\d+\] )|\S*/\S+ +-\w")
_WORK = re.compile(r"(?i)\d|^\w+ing |\b(done|finished|completed?|success\w*|found|loaded|ok)\b")
# The rest of an error's message, and what schedulers and scripts print after any run.
_AFTERMATH = re.compile(
    r"(?i)^[\s+$]|^(fix:|log:|when that is fixed|to go on afterwards:)|0x[\da-f]"
    r"|\b(see|try|check|hint|note|notice|usage|used|warn\w*|must|should|https?|job\w*|resources?"
    r"|(exit|terminat|clean|shut|destroy|retry|wait|watchdog|stall|stop|trace|kill)\w*|host|node"
    r"|cluster|queue|partition|account|state|elapsed|wall\w*|utili[sz]ed|efficiency|max\w*)\b"
    r"|\b(end\w*|finished)\W+(at|on|time)\b|^(real|user|sys) |^[\W\d]*\d\d:\d\d:\d\d\W*$"
)
_CALM_LINES = 2
_BANNER_RULE = "-" * 74
_ABOUT_LAUNCHING = re.compile(
    r"(?i)\b(bind\w*|map\w*|cpus|slots|hosts|hostfile|relative host|daemons?|allocat(ed|ion)"
    r"|launch\w*|mpirun|prterun|command line|directives?|policy)\b"
)
_GOES_ON = re.compile(
    r"(?i)warn|will continue|(be|is|are) (disabled|ignored)|performance|deprecat|by default|skip"
)


def _bare(text: str) -> str:
    return without_names(text.encode()).decode(errors="replace")


def is_one_of(signs: Sequence[Sign], text: str) -> bool:
    return any(sign.is_in(text) for sign in signs)


def is_complaint(text: str, rules: RuleSet) -> bool:
    if not _TROUBLE.search(_bare(text)) or _ECHO.match(text):
        return False
    return not occurs(rules.harmless, text) and not is_one_of(rules.endings, text)


def is_aftermath(text: str) -> bool:
    return not text or bool(_AFTERMATH.search(_bare(text)))


def last_words(lines: Sequence[str], rules: RuleSet) -> int:
    """How many of these lines come after the last sign that the run was going on.

    That is one line of known work, or two of ordinary output that is no part of a boxed message.
    """
    calm, may_be_boxed = 0, False
    for count, text in enumerate(reversed(lines)):
        may_be_boxed |= text.strip() == _BANNER_RULE
        is_ordinary = _WORK.search(_bare(text)) and not _TROUBLE.search(_bare(text))
        if is_ordinary and not (may_be_boxed or is_aftermath(text) or occurs(rules.harmless, text)):
            calm += 1
        if calm == _CALM_LINES or is_one_of(rules.progress, text):
            return count
    return len(lines)


def closing_refusal(last: Sighting | None) -> Sighting | None:
    """The start of the boxed message with which Open MPI's launcher gives up, if a log ends in one.

    There are hundreds, and nothing follows them to say that the run failed.
    """
    if not last or last.text.strip() != _BANNER_RULE:
        return None
    lines = list(takewhile(lambda line: line.text.strip() != _BANNER_RULE, last.upwards()))
    message = " ".join(_bare(line.text) for line in reversed(lines))
    is_refusal = _ABOUT_LAUNCHING.search(message) and _TROUBLE.search(message)
    is_boxed = len(lines) < len(last.above)
    return lines[-1] if is_boxed and is_refusal and not _GOES_ON.search(message) else None
