"""Places in a ranking whose scores are known only within intervals."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Place(NamedTuple):
    rank: int
    is_tied: bool


def places(intervals: Iterable[tuple[int, float, float]]) -> list[Place]:
    """From (tier, low, high), best score first.

    An entry shares the place of the one that leads its group while their intervals overlap. Only the leader is asked,
    so that a chain of overlaps cannot tie the first with the last.
    """
    ranks: list[int] = []
    rank, leading_tier, leading_high = 0, None, 0.0
    for position, (tier, low, high) in enumerate(intervals, 1):
        if tier != leading_tier or low > leading_high:
            rank, leading_tier, leading_high = position, tier, high
        ranks.append(rank)
    sharing = Counter(ranks)
    return [Place(rank, sharing[rank] > 1) for rank in ranks]
