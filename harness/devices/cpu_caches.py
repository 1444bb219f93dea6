"""Flushes the processor's caches, from the judge's own threads, so that no rank can skip it."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from harness.devices import host

_CACHE_LINE = 64
# For one core. The least is twice the largest cache that a core has to itself.
_LEAST_SWEEP_BYTES, _MOST_SWEEP_BYTES = 4 << 20, 384 << 20


def flush() -> None:
    """All cores together read twice the caches' size. Reading leaves no dirty line for the timed call to evict."""
    pool, sweeps = _sweeps(frozenset(os.sched_getaffinity(0)))
    list(pool.map(_sweep, sweeps.keys(), sweeps.values()))


@functools.lru_cache(maxsize=1)
def _sweeps(cores: frozenset[int]) -> tuple[ThreadPoolExecutor, dict[int, NDArray[np.uint8]]]:
    nbytes = min(max(2 * host.cache_bytes() // len(cores), _LEAST_SWEEP_BYTES), _MOST_SWEEP_BYTES)
    return ThreadPoolExecutor(len(cores)), {core: np.ones(nbytes, np.uint8)[::_CACHE_LINE] for core in cores}


def _sweep(core: int, lines: NDArray[np.uint8]) -> None:
    os.sched_setaffinity(0, {core})
    lines.max()
