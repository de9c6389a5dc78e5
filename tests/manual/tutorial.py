"""Runs a tutorial's `sh` blocks, and compares what they print with its `text` blocks."""

import re

from tests.driver import ROOT, output_of


class Tutorial:
    def __init__(self, name, kit):
        parts = re.split(r"(?m)^## (.*)\n", (ROOT / "docs/tutorials" / f"{name}.md").read_text())
        self.sections = dict(zip(parts[1::2], parts[2::2], strict=True))
        self._kit = kit

    def follow(self, headings, *, wrapper=(), prelude=""):
        """Runs these sections in one shell, in the Kit's folder. Returns all that it printed."""
        text = "".join(self.sections[heading] for heading in headings)
        printed = output_of(
            [*wrapper, "bash", "-ec", "\n".join([prelude, *_blocks("sh", text)])],
            cwd=self._kit.folder,
            env=self._kit.env,
        )
        for quoted in _blocks("text", text):
            assert re.search(_pattern(quoted), printed, re.S), f"{quoted}\n{printed}"
        return printed


def _blocks(language, text):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def _pattern(quoted):
    """`...` stands for any text, and a number with a point or several digits for any number."""
    pieces = re.split(r"(\s*\.\.\.\s*|\s+|\d[\d.]+)", quoted.strip())
    wildcards = (
        ".*?" if "..." in piece else r"\s+" if piece.isspace() else r"[\d.]+"
        for piece in pieces[1::2]
    )
    return "".join(re.escape(literal) + next(wildcards, "") for literal in pieces[::2])
