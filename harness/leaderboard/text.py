"""Moments and other people's text, as the leaderboard keeps and shows them."""

import time

from harness.views.text import printable

__all__ = ["iso_moment", "moment", "printable"]


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def iso_moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(seconds))
