"""Other people's text, made fit for a terminal or a spreadsheet."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Control characters are spelt out, so that they cannot move the cursor or recolour the report."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return harmless(text).replace("\n", "\\n")


def sentence(line: str) -> str:
    """A line of the terminal's, for a page."""
    return f"{line[:1].upper()}{line[1:]}."


def spreadsheet_cell(text: str) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text
