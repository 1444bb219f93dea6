"""`test --fuzz`: draws further cases, and shrinks one that fails."""

import contextlib
import time
from collections.abc import Callable, Iterator

from harness.catalog.cases import Case, CaseBook
from harness.catalog.values import Value
from harness.errors import InputError
from harness.judge import seeds
from harness.judge.contract import Rules
from harness.report import Spec

SHRINKING_SECONDS = 60


def draw_cases(book: CaseBook, rules: Rules, count: int, seed: int) -> list[Case]:
    draw = getattr(rules, "draw_case", None)
    if count and draw is None:
        raise InputError(f"--fuzz: {book.problem.name} has no judge.py with a draw_case")
    cases: list[Case] = []
    # With --world-size, some draws are impossible.
    for index in range(100 * count):
        if draw and len(cases) < count:
            cases += _if_possible(draw(seeds.stream(seed, {}, "fuzz", index)), book, rules)
    # The ranks are launched anew for each world size.
    return sorted(cases, key=lambda case: -case.world_size)


def shrink(case: Case, book: CaseBook, rules: Rules, still_fails: Callable[[Case], bool]) -> Case:
    """Simplifies one key at a time for as long as the failure stays."""
    until = time.monotonic() + SHRINKING_SECONDS
    tried = {case.line}

    def improve(key: str) -> Case | None:
        for value in _simpler_values(case.spec, key, book):
            for simpler in _if_possible(case.spec | {key: value}, book, rules):
                if simpler.line not in tried and time.monotonic() < until:
                    tried.add(simpler.line)
                    if still_fails(simpler):
                        return simpler
        return None

    before = None
    while case is not before:
        before = case
        # Fewer ranks first, since they make every later try faster.
        for key in sorted(case.spec, key=lambda key: key != "world_size"):
            while simpler := improve(key):
                case = simpler
    return case


def _simpler_values(spec: Spec, name: str, book: CaseBook) -> Iterator[Value]:
    key, value = book.problem.case_keys[name], spec[name]
    if key.default is not None and name != "world_size":
        yield key.default
    elif type(value) is int:
        least = key.minimum or 0
        candidates = (least, least + 1, value // 16, value // 2, value * 3 // 4, value - 1)
        yield from (smaller for smaller in candidates if least <= smaller < value)


def _if_possible(spec: Spec, book: CaseBook, rules: Rules) -> list[Case]:
    with contextlib.suppress(ValueError, InputError):
        cases = book.parse("; ".join(f"{key}: {value}" for key, value in spec.items() if value != ""), "--fuzz")
        rules.validate(cases[0].spec)
        return cases
    return []
