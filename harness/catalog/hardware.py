"""Names and raw rates of GPUs, and the time that a case's traffic needs on their links."""

import re
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Rates:
    """A GPU's raw rates per second. With a switch, `link_bytes` is for all of a GPU's peers together."""

    link_bytes: float
    switched: bool
    memory_bytes: float
    flops: float

    def busiest_link(self, traffic: Sequence[Sequence[int]]) -> int:
        """`traffic[i][j]` goes from rank i to rank j. Behind a switch, a link carries a whole row or column."""
        rows = [[0 if i == j else int(sent) for j, sent in enumerate(row)] for i, row in enumerate(traffic)]
        return max(map(sum, [*rows, *zip(*rows, strict=True)])) if self.switched else max(map(max, rows))

    def link_ns(self, traffic: Sequence[Sequence[int]]) -> float:
        return 1e9 * self.busiest_link(traffic) / self.link_bytes


# From the makers' data sheets: one direction of a link, HBM, and dense 16-bit matrix arithmetic.
RATES = {
    "MI300": Rates(link_bytes=64e9, switched=False, memory_bytes=5.3e12, flops=1307e12),
    "H100": Rates(link_bytes=450e9, switched=True, memory_bytes=3.35e12, flops=989e12),
    "H200": Rates(link_bytes=450e9, switched=True, memory_bytes=4.8e12, flops=989e12),
}
PROJECTED = {"MI300X": RATES["MI300"], "H100": RATES["H100"]}


def hardware_key(name: str) -> str:
    """What two spellings of one kind of hardware share. `H100` is `H100x1`, and `MI300Xx8` is `MI300x8`."""
    return re.sub(r"(?<=mi\d{3})x(?!\d)|x1$", "", name.strip().lower())
