"""Places values on an axis, in percent, so that a chart fits any width and its text keeps its size."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MAX_TICKS = 5


@dataclass(frozen=True)
class LogAxis:
    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float | None], margin: float = 0.06) -> "LogAxis":
        logs = [math.log10(value) for value in values if value and value > 0] or [0]
        room = max(margin * (max(logs) - min(logs)), 0.05)
        return cls(10 ** (min(logs) - room), 10 ** (max(logs) + room))

    def at(self, value: float) -> float:
        return round(100 * math.log(value / self.low) / math.log(self.high / self.low), 2)

    @property
    def ticks(self) -> list[float]:
        """The roundest values of which there are enough."""
        decades = range(math.floor(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
        values: list[float] = []
        for digits in ((1,), (1, 3), (1, 2, 5), range(1, 10), [tenths / 10 for tenths in range(10, 100)]):
            values = [
                v for decade in decades for digit in digits if self.low <= (v := digit * 10.0**decade) <= self.high
            ]
            if len(values) >= 3:
                break
        return values[:: math.ceil(len(values) / _MAX_TICKS) or 1]
