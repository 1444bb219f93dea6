"""Figures and other people's text, made fit for a terminal."""

import re

from rich.console import Console

from harness.views.figures import duration, ratio, three_digits

__all__ = ["duration", "harmless", "make_console", "one_line", "ratio", "three_digits"]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 160


def make_console(stderr: bool = False) -> Console:
    """Markup is off, so a submission's text is never read as styling."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console


def harmless(text: str) -> str:
    """Control characters are spelt out, so that they cannot move the cursor or recolour the report."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "\\n")
