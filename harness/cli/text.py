"""Figures and other people's text, made fit for a terminal."""

from rich.console import Console

from harness.views.figures import duration, ratio, three_digits
from harness.views.text import harmless, one_line

__all__ = ["duration", "harmless", "make_console", "one_line", "ratio", "three_digits"]

_PIPE_WIDTH = 160


def make_console(stderr: bool = False) -> Console:
    """Markup is off, so a submission's text is never read as styling."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPE_WIDTH
    return console
