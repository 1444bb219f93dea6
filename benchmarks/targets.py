"""Measures the project's speed targets, each as a ratio within one run or as the cost of a whole command.

`python -m benchmarks.targets [GROUP…]` runs the named groups, or all. It wants a quiet machine.
"""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure, command_cost, measure, passing, quotient
from benchmarks.layers import layers
from benchmarks.leaderboard import leaderboard
from benchmarks.loop import drop_in, watching
from benchmarks.open_mpi import open_mpi
from harness.catalog.paths import ROOT, SUBMISSIONS
from harness.devices import host
from harness.judge.observer import Observer
from harness.judge.request import Request, make_plan
from harness.judge.run import Run
from harness.ranks.caps import Caps
from harness.ranks.launch import Launcher
from harness.ranks.sandbox import Sandbox
from harness.report import Mode, Report, Verdict

RANKED_RUNS = 10
VERDICT_RUNS = {"honest": 50, "cheating": 10}
SMALL_CASE = "num_experts: 8; experts_per_token: 2; hidden_dim: 512; max_num_tokens: 8; world_size: 4"
ONLY_WHEN_TIMED = ("lazy_when_timed", "remembers_the_answer", "starts_before_the_clock")
# Every rank holds back for a tenth of the time since it began, so the call as a whole takes up to a tenth longer.
SLOWED_BY_A_TENTH = """
import os, time
plain_kernel = custom_kernel

def custom_kernel(data):
    began = time.perf_counter()
    result = plain_kernel(data)
    until = began + 1.1 * (time.perf_counter() - began)
    while time.perf_counter() < until:
        os.sched_yield()
    return result
"""


def against_baseline_and_limit(tuned: Report, baseline: Report, speed_up: float) -> Iterator[Figure]:
    name = tuned.problem
    yield Figure(
        f"{name}: torch_collectives ÷ cpu_simd", quotient(baseline.score_ns, tuned.score_ns), at_least=speed_up
    )
    for case in tuned.cases[-2:]:
        yield Figure(f"{name}: cpu_simd ÷ limit, {case.name}", quotient(case.time_ns, case.limit_ns), at_most=1.2)
    ratios = (quotient(case.time_ns, case.limit_ns) for case in tuned.cases)
    yield Figure(f"{name}: cpu_simd ÷ limit, geometric mean", statistics.geometric_mean(ratios), at_most=1.5)


def kernels() -> Iterator[Figure]:
    request = Request(submissions=["cpu_simd", "torch_collectives"], mode=Mode.BENCHMARK, device="cpu")
    tuned, baseline = passing(request)
    yield from against_baseline_and_limit(tuned, baseline, speed_up=8)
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
        yield Figure(
            f"emulated {name}, smoke, seconds",
            command_cost("test", name, "--device", "cpu", "--suite", "smoke")[0],
            at_most=30,
        )
        seconds, gigabytes = command_cost("test", name, "--device", "cpu")
        yield Figure(f"emulated {name}, tests, seconds", seconds, at_most=tests_seconds)
        yield Figure(f"emulated {name}, tests, GB", gigabytes, at_most=8)


def strict() -> Iterator[Figure]:
    request = Request(
        submissions=["cpu_simd", "torch_collectives"], mode=Mode.BENCHMARK, device="cpu", problem="dispatch-combine"
    )
    tuned, baseline = passing(request)
    yield from against_baseline_and_limit(tuned, baseline, speed_up=4)


def scaling() -> Iterator[Figure]:
    """Ten times the tokens. Time counts against the limit's own growth, since the smaller case partly fits a cache."""
    cases = [f"model: Qwen3-30B-A3B; max_num_tokens: {tokens}; tokens: full" for tokens in (256, 2560)]
    for problem in ("all2all", "dispatch-combine"):
        request = Request(submissions=["cpu_simd"], mode=Mode.BENCHMARK, device="cpu", problem=problem, cases=cases)
        small, large = passing(request)[0].cases
        growth = 10 * quotient(large.time_ns, small.time_ns) / quotient(large.limit_ns, small.limit_ns)
        yield Figure(f"{problem}: growth of time, with the limit's taken as 10", growth, at_most=11)
        yield Figure(
            f"{problem}: growth of memory", quotient(large.peak_memory_bytes, small.peak_memory_bytes), at_most=11
        )


def repeatability() -> Iterator[Figure]:
    """Ten ranked runs. The slowed copy runs beside each, so that both meet the same machine."""
    with tempfile.TemporaryDirectory() as folder:
        slowed = shutil.copytree(SUBMISSIONS / "cpu_simd", Path(folder) / "slowed")
        entry = slowed / "submission.py"
        entry.write_text(entry.read_text() + SLOWED_BY_A_TENTH)
        request = Request(submissions=["cpu_simd", str(slowed)], mode=Mode.LEADERBOARD, device="cpu")
        runs = [[report.score_ns or 0 for report in passing(request)] for _ in range(RANKED_RUNS)]
    middle = statistics.median(score for score, _ in runs)
    print("scores, plain and slowed, in µs:", [[round(score / 1e3) for score in run] for run in runs], file=sys.stderr)
    yield Figure(
        "ranked scores, largest % from their median", max(100 * abs(score / middle - 1) for score, _ in runs), at_most=5
    )
    yield Figure(
        "runs in which the slowed copy ranks behind", sum(slow > plain for plain, slow in runs), at_least=RANKED_RUNS
    )


def sandbox() -> Iterator[Figure]:
    smoke = ("test", "cpu_simd", "--device", "cpu", "--suite", "smoke")
    seconds = [command_cost(*smoke, "--sandbox")[0] - command_cost(*smoke)[0] for _ in range(6)]
    yield Figure("sandbox, seconds added to a run", statistics.median(seconds[1:]), at_most=1)
    # One run, with one of two equal entries confined, since whole runs differ by more than the target.
    plan = make_plan(Request(submissions=["cpu_simd"] * 2, mode=Mode.LEADERBOARD, device="cpu"))
    confined = Launcher(sandbox=Sandbox(plan.submissions[0].sha256, Caps()))
    with (
        contextlib.closing(Launcher()) as free,
        contextlib.closing(confined),
        contextlib.closing(Launcher()) as control,
    ):
        outside, inside = Run(plan, [free, confined], control, Observer()).execute()
    yield Figure("sandbox, % added to a score", 100 * (quotient(inside.score_ns, outside.score_ns) - 1), at_most=2)


def verdicts() -> Iterator[Figure]:
    """Every test entry, launched anew under fresh seeds; for half of them, with every core busy."""
    mistakes = {"honest": 0, "cheating": 0}
    for is_busy in (False, True):
        with contextlib.ExitStack() as stack:
            for _ in range(host.cores() * is_busy):
                stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
            for path in sorted((ROOT / "tests/entries").glob("*/*.py")):
                kind = path.parent.name
                accepted = times_accepted(path, runs := VERDICT_RUNS[kind] // 2)
                mistakes[kind] += accepted if kind == "cheating" else runs - accepted
                print(f"{path.stem}, {'busy' if is_busy else 'quiet'}: accepted {accepted} times", file=sys.stderr)
    yield Figure("honest runs rejected", mistakes["honest"], at_most=0)
    yield Figure("cheating runs that pass unflagged", mistakes["cheating"], at_most=0)


def times_accepted(path: Path, runs: int) -> int:
    """The launchers are kept between runs, which spares most of the time."""
    problem = "dispatch-combine" if "class AllToAll" in path.read_text() else "all2all"
    mode = Mode.BENCHMARK if path.stem in ONLY_WHEN_TIMED else Mode.TEST
    plan = make_plan(Request(submissions=[str(path)], mode=mode, problem=problem, device="cpu", cases=[SMALL_CASE]))
    with contextlib.closing(Launcher()) as launcher, contextlib.closing(Launcher()) as control:
        reports = [
            Run(plan, [launcher], control if plan.benchmarks else None, Observer()).execute()[0] for _ in range(runs)
        ]
    return sum(report.verdict == Verdict.PASS and not report.flags for report in reports)


if __name__ == "__main__":
    kernel_groups = (kernels, strict, scaling, open_mpi, layers)
    measure((*kernel_groups, commands, watching, drop_in, emulation, sandbox, leaderboard, repeatability, verdicts))
