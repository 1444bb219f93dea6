"""Runs the GPU tests and benchmarks, and writes gpu-check.md, which can be pasted into docs/hardware.md."""

import statistics
import subprocess
import sys
from pathlib import Path

import torch

from harness.catalog.paths import ROOT
from harness.catalog.problems import shipped_problems
from harness.catalog.submissions import find_submission
from harness.cli.text import duration, ratio
from harness.devices.diagnosis import findings
from harness.judge.evaluate import evaluate
from harness.judge.request import Request
from harness.report import Mode, Report
from problems.moe.shape import Shape

KERNELS = ["hip_p2p", "triton_p2p", "torch_collectives"]
ONE_RANK = "model: DeepSeek-V3; max_num_tokens: 16384; world_size: 1"
# Alone, a rank passes over its rows three times: to send them, to apply the experts, and to gather.
PASSES = 3


def markdown_table(*rows: list[str]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], ["---"] * len(rows[0]), *rows[1:]))


def timing_table(reports: list[Report]) -> str:
    longest = max(reports, key=lambda report: len(report.cases)).cases
    rows = [["kernel", *(case.name for case in longest), "score"]]
    for report in reports:
        times = [duration(case.time_ns) for case in report.cases] + ["–"] * (len(longest) - len(report.cases))
        rows.append([report.submission.name, *times, duration(report.score_ns) if report.score_ns else report.message])
    return markdown_table(*rows, ["limit", *(duration(case.limit_ns) for case in longest), ""])


def device_copy_ns(nbytes: int) -> float:
    source = torch.ones(nbytes, dtype=torch.uint8, device="cuda")
    target, times = torch.empty_like(source), []
    for _ in range(21):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        target.copy_(source)
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) * 1e6)
    return float(statistics.median(times))


def one_rank_table() -> str:
    rows = [["kernel", "time less an empty call", "device copy of the same bytes", "ratio (aim: 1.5)"]]
    for report in evaluate(Request(submissions=KERNELS[:2], mode=Mode.BENCHMARK, cases=[ONE_RANK])):
        if report.score_ns is None or report.empty_call_ns is None:
            rows.append([report.submission.name, report.message, "", ""])
            continue
        shape = Shape.of(report.cases[0].spec)
        own, copy = (
            report.score_ns - report.empty_call_ns,
            device_copy_ns(PASSES * shape.public_counts()[0] * shape.hidden * 2),
        )
        rows.append([report.submission.name, duration(own), duration(copy), ratio(own, copy)])
    return markdown_table(*rows)


def main() -> int:
    if not torch.cuda.is_available():
        print("gpu-check needs a GPU, and torch finds none. `eval.py doctor` says why.", file=sys.stderr)
        return 2
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu"], cwd=ROOT, capture_output=True, text=True
    )
    print(tests.stdout, tests.stderr)
    sections = [
        markdown_table(["ability", "", ""], *([f.ability, "yes" if f.is_there else "no", f.words] for f in findings()))
    ]
    sections.append(f"GPU tests: {tests.stdout.strip().splitlines()[-1]}")
    for problem in shipped_problems():
        solvers = [kernel for kernel in KERNELS if problem.name in find_submission(kernel).entries]
        reports = evaluate(Request(submissions=solvers, mode=Mode.BENCHMARK, problem=problem.name))
        hardware = reports[0].hardware
        libraries = ", ".join(f"{name} {version}" for name, version in hardware.libraries.items())
        sections += [f"`{problem.name}` on {hardware.key} ({hardware.gpu}; {libraries}):", timing_table(reports)]
    sections += [f"One rank alone (`{ONE_RANK}`):", one_rank_table()]
    Path("gpu-check.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
    print("Wrote gpu-check.md")
    return tests.returncode


if __name__ == "__main__":
    sys.exit(main())
