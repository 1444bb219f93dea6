"""Measures the project's speed targets, each as a ratio within one run or as the cost of a whole command.

`python -m benchmarks.targets [GROUP…]` runs the named groups, or all. It wants a quiet machine.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness.catalog.paths import ROOT
from harness.cli.results import new_table
from harness.cli.text import make_console, three_digits
from harness.devices import host
from harness.judge.evaluate import evaluate
from harness.judge.request import Request
from harness.ranks.processes import descendants
from harness.report import Mode, Report, Verdict


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    @property
    def is_met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and self.value >= (self.at_least or 0)


def passing(request: Request) -> list[Report]:
    reports = evaluate(request)
    for report in reports:
        if report.verdict != Verdict.PASS:
            sys.exit(f"{report.submission.name}: {report.verdict.value}: {report.message}")
    return reports


def quotient(numerator: float | None, denominator: float | None) -> float:
    assert numerator is not None and denominator is not None
    return numerator / denominator


def command_cost(*arguments: str) -> tuple[float, float]:
    """Seconds, and the peak in GB of all its processes together, with shared pages counted once."""
    began, peak = time.monotonic(), 0
    with subprocess.Popen([sys.executable, ROOT / "eval.py", *arguments], stdout=subprocess.DEVNULL) as process:
        while True:
            try:
                process.wait(1)
                break
            except subprocess.TimeoutExpired:
                pids = [process.pid, *(below.pid for below in descendants(process.pid))]
                peak = max(peak, sum(host.kilobyte_field(f"/proc/{pid}/smaps_rollup", "Pss") for pid in pids))
    if process.returncode:
        sys.exit(f"eval.py {' '.join(arguments)} exited with {process.returncode}")
    return time.monotonic() - began, peak / 1e9


def kernels() -> Iterator[Figure]:
    request = Request(submissions=["cpu_simd", "torch_collectives"], mode=Mode.BENCHMARK, device="cpu")
    tuned, baseline = passing(request)
    yield Figure("torch_collectives ÷ cpu_simd", quotient(baseline.score_ns, tuned.score_ns), at_least=8)
    for case in tuned.cases[-2:]:
        yield Figure(f"cpu_simd ÷ limit, {case.name}", quotient(case.time_ns, case.limit_ns), at_most=1.6)
    share = 100 * quotient(tuned.empty_call_ns, tuned.cases[-1].time_ns)
    yield Figure("empty call, % of cpu_simd's largest case", share, at_most=5)


def commands() -> Iterator[Figure]:
    command_cost("test", "cpu_simd", "--device", "cpu", "--suite", "smoke")
    yield Figure("test cpu_simd, seconds", command_cost("test", "cpu_simd", "--device", "cpu")[0], at_most=10)
    seconds, gigabytes = command_cost("benchmark", "cpu_simd", "--device", "cpu")
    yield Figure("benchmark cpu_simd, seconds", seconds, at_most=60)
    yield Figure("benchmark cpu_simd, GB", gigabytes, at_most=6)


def emulation() -> Iterator[Figure]:
    for name, tests_seconds in (("hip_p2p", 60), ("triton_p2p", 300)):
        yield Figure(f"emulated {name}, smoke, seconds", command_cost("test", name, "--device", "cpu", "--suite", "smoke")[0], at_most=30)
        seconds, gigabytes = command_cost("test", name, "--device", "cpu")
        yield Figure(f"emulated {name}, tests, seconds", seconds, at_most=tests_seconds)
        yield Figure(f"emulated {name}, tests, GB", gigabytes, at_most=8)


GROUPS: dict[str, Callable[[], Iterator[Figure]]] = {"kernels": kernels, "commands": commands, "emulation": emulation}


def main() -> None:
    if unknown := set(sys.argv[1:]) - GROUPS.keys():
        sys.exit(f"unknown group {unknown.pop()}; choose from {', '.join(GROUPS)}")
    table = new_table(f"{host.processor()}, {host.cores()} cores", "measured", "target", "")
    for name in sys.argv[1:] or GROUPS:
        print(f"measuring {name}", file=sys.stderr)
        for figure in GROUPS[name]():
            target = f"≥ {figure.at_least:g}" if figure.at_most is None else f"≤ {figure.at_most:g}"
            table.add_row(figure.name, three_digits(figure.value), target, "met" if figure.is_met else "MISSED")
    make_console().print(table)


if __name__ == "__main__":
    main()
