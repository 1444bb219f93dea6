"""What a case's traffic would need on the links of GPUs that are not here. No rank runs, and nothing is measured."""

import statistics
from dataclasses import dataclass

from harness.catalog.cases import Case, CaseBook
from harness.catalog.hardware import PROJECTED
from harness.catalog.published import Published, published_results
from harness.devices.cpu import CpuMachine
from harness.errors import InputError
from harness.judge import seeds
from harness.judge.rules import load_rules, refuse_impossible

Traffic = list[list[int]]


@dataclass(frozen=True)
class Beside:
    published: Published
    projection_ns: float | None


def draw_traffic(book: CaseBook, case: Case, seed: int) -> Traffic:
    """Of the first sample of a benchmark under this seed."""
    if not book.problem.has_judge:
        raise InputError(f"{book.problem.name} has no judge.py, which is what tells a case's traffic")
    rules = load_rules(book.problem)
    refuse_impossible([case], rules, CpuMachine(), 1)
    judge = rules.Judge(case.spec, seeds.stream(seed, case.spec, "constants"))
    work = judge.round(seeds.stream(seed, case.spec, "sample"), False).work
    if work is None:
        raise InputError(f"{book.problem.name} does not state its traffic")
    traffic: Traffic = work.link_bytes.tolist()
    return traffic


def beside_published(book: CaseBook, seed: int) -> list[Beside]:
    results = published_results(book)
    cases = {case.line: case for result in results for case in result.cases}
    traffic = {line: draw_traffic(book, case, seed) for line, case in cases.items()}

    def projection(result: Published) -> float | None:
        rates = PROJECTED.get(result.like)
        return statistics.geometric_mean(rates.link_ns(traffic[case.line]) for case in result.cases) if rates else None

    return [Beside(result, projection(result)) for result in results]
