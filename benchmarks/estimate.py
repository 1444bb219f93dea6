"""Estimates hip_p2p's time on 8×MI300X by counting. Nothing here is measured: `python -m benchmarks.estimate`."""

import statistics

import numpy as np

from harness.cli.results import new_table
from harness.cli.text import duration, make_console
from harness.judge.request import Request, make_plan
from harness.report import Mode
from problems.moe import routing
from problems.moe.shape import Shape

USABLE_LINK_BYTES = 48e9
# Assumed: Python, one launch and the wait for the device; then two signals, each with its cache write-back.
LAUNCH_NS, SIGNAL_NS = 25_000, 5_000


def main() -> None:
    plan = make_plan(Request(submissions=["hip_p2p"], mode=Mode.BENCHMARK))
    estimates = []
    table = new_table("case", "busiest link, each way", "on the links", "estimate")
    for case in plan.benchmarks:
        shape, rng = Shape.of(case.spec), np.random.default_rng(0)
        routings = [routing.Router.of(case.spec).route(shape.public_counts(), rng) for _ in range(25)]
        # The two directions of the journey do not overlap, and each waits for the busiest pair.
        busiest = (
            2
            * shape.hidden
            * statistics.median(int(routing.tokens_between_ranks(shape, each).max()) for each in routings)
        )
        on_links = 2 * busiest / USABLE_LINK_BYTES * 1e9
        estimates.append(on_links + LAUNCH_NS + 2 * SIGNAL_NS)
        table.add_row(case.name, f"{busiest / 1e3:,.0f} kB", duration(on_links), duration(estimates[-1]))
    table.add_row("geometric mean", "", "", duration(statistics.geometric_mean(estimates)))
    make_console().print(table)


if __name__ == "__main__":
    main()
