"""Moments and other people's text, as the leaderboard keeps and shows them."""

import time


def printable(text: str, keep: str = "\n\t") -> str:
    """Control characters are spelt out: PostgreSQL refuses some, and popcorn-cli prints what it is sent."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else c.encode("unicode_escape").decode() for c in text)


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def iso_moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))
