"""What a round's unavoidable work costs on GPUs, by their raw rates. On the CPU, `control_ranks` measures it."""

from harness.catalog.hardware import Rates
from harness.judge.contract import Work


def computed_limit_ns(work: Work, rates: Rates) -> float:
    """The busiest link, or memory, or arithmetic, whichever takes longest."""
    memory_traffic = 2 * work.copy_bytes / len(work.link_bytes)
    on_links = rates.link_ns(work.link_bytes.tolist())
    return max(on_links, 1e9 * memory_traffic / rates.memory_bytes, 1e9 * work.flops / rates.flops)
