"""Figures, moments and other people's text, as the leaderboard keeps and shows them."""

import time


def printable(text: str, keep: str = "\n\t") -> str:
    """Control characters are spelt out: PostgreSQL refuses some, and popcorn-cli prints what it is sent."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def duration(nanoseconds: float | None) -> str:
    if nanoseconds is None:
        return "–"
    rounded = float(f"{nanoseconds:.3g}")
    unit, size = next((pair for pair in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)) if rounded >= pair[1]), ("ns", 1))
    return f"{rounded / size:.{(rounded < 100 * size) + (rounded < 10 * size)}f} {unit}"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def iso_moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))
