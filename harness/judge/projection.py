"""What a case's traffic would need on the links of GPUs that are not here. No rank runs, and nothing is measured."""

import statistics
from dataclasses import dataclass

from harness.catalog.cases import Case, CaseBook
from harness.catalog.hardware import PROJECTED
from harness.catalog.published import Published, published_results
from harness.devices import host
from harness.devices.cpu import CpuMachine
from harness.errors import InputError
from harness.judge.judging import open_judging, refuse_impossible

Traffic = list[list[int]]


@dataclass(frozen=True)
class Beside:
    published: Published
    projection_ns: float | None


def draw_traffic(book: CaseBook, case: Case, seed: int) -> Traffic:
    """Of the first sample of a benchmark under this seed."""
    with open_judging(book.problem, CpuMachine()) as judging:
        refuse_impossible([case], judging, CpuMachine(), 1)
        work = judging.work(case.spec, seed)
    if work is None:
        raise InputError(f"{book.problem.name} does not state its traffic")
    traffic: Traffic = work.link_bytes.tolist()
    return traffic


def too_large_to_draw(book: CaseBook, cases: list[Case]) -> list[Case]:
    """The benchmarks are sized for GPUs, and finding a case's traffic draws all of its inputs here."""
    with open_judging(book.problem, CpuMachine()) as judging:
        return [case for case in cases if judging.memory_needed(case.spec) > host.available_memory()]


def beside_published(book: CaseBook, seed: int) -> list[Beside]:
    results = published_results(book)
    cases = {case.line: case for result in results for case in result.cases}
    traffic = {line: draw_traffic(book, case, seed) for line, case in cases.items()}

    def projection(result: Published) -> float | None:
        rates = PROJECTED.get(result.like)
        return statistics.geometric_mean(rates.link_ns(traffic[case.line]) for case in result.cases) if rates else None

    return [Beside(result, projection(result)) for result in results]
