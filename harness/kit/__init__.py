"""What a submission may import: `from harness import kit`. See docs/kit.md.

The kit imports nothing from the rest of the harness.
"""

from .errors import BuildError, Unsupported, WaitTimeout
from .heap import SymmetricHeap, symmetric_heap
from .lifetime import per_case
from .native import build
from .peers import Peers
from .waits import wait_seconds

__all__ = [
    "BuildError",
    "Peers",
    "SymmetricHeap",
    "Unsupported",
    "WaitTimeout",
    "build",
    "per_case",
    "symmetric_heap",
    "wait_seconds",
]
