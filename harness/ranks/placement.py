"""Which cores the ranks and the judge run on."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """With a core for every rank and one for the judge, all are pinned and spin. Otherwise they sleep."""

    rank_cores: list[list[int]]
    judge_core: int | None

    @classmethod
    def choose(cls, world_size: int, cores: list[int]) -> "Placement":
        if len(cores) <= world_size:
            return cls([], None)
        # A rank gets a slice, not one core, since collectives run on helper threads.
        share = (len(cores) - 1) // world_size
        return cls([cores[rank * share : (rank + 1) * share] for rank in range(world_size)], cores[-1])

    @property
    def spin(self) -> bool:
        return self.judge_core is not None

    @property
    def threads_per_rank(self) -> int:
        return len(self.rank_cores[0]) if self.rank_cores else 1

    @contextlib.contextmanager
    def judge_pinned(self) -> Iterator[None]:
        """Only while it keeps the time; between calls it checks on all cores."""
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, before if self.judge_core is None else {self.judge_core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)
