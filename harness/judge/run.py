"""A whole run: the tests, then the benchmarks over one or more launches, then the verdicts."""

import contextlib
import statistics
import traceback

import torch

from harness.catalog.cases import Case
from harness.devices import find_machine, rocprof
from harness.errors import RunFailure
from harness.judge import fuzz, seeds
from harness.judge.case_run import CaseRun
from harness.judge.entry import Entry
from harness.judge.flags import flags_for
from harness.judge.limit import Control
from harness.judge.measurements import Measurements, write_score
from harness.judge.observer import Observer
from harness.judge.request import Plan
from harness.judge.rules import open_rules, refuse_impossible
from harness.ranks.launch import Launcher
from harness.report import CaseReport, Mode, Report, Spec, Verdict

SAMPLING_SECONDS = {Mode.BENCHMARK: 2.5, Mode.LEADERBOARD: 1.2, Mode.PROFILE: 1.2}
_EMPTY_CALLS = 15
_WRAPPER_EXIT_SECONDS = 120


class Run:
    def __init__(self, plan: Plan, launchers: list[Launcher], control: Launcher | None, observer: Observer) -> None:
        machine = find_machine(plan.device)
        plan = plan.for_cpu() if machine.name == "cpu" else plan
        request, cases = plan.request, plan.tests + plan.benchmarks
        self._open = contextlib.ExitStack()
        self._rules = self._open.enter_context(open_rules(plan.problem, machine.name))
        refuse_impossible(cases, self._rules, machine, len(plan.submissions))
        self._wrapper = rocprof.wrapper(request.rocprof, machine.name, request.sandbox) if request.rocprof else []
        self._records = request.timeline or request.mode == Mode.PROFILE
        self._plan = plan
        self._observer = observer
        self._seed = seeds.fresh_seed(request.mode) if request.seed is None else request.seed
        hardware = machine.describe(max(case.world_size for case in plan.benchmarks or cases))
        self._entries = [
            Entry(submission, plan, hardware, self._seed, launcher, observer)
            for submission, launcher in zip(plan.submissions, launchers, strict=True)
        ]
        self._control = Control(control, machine) if control else None
        self._fuzzed = fuzz.draw_cases(plan.book, self._rules, request.fuzz, self._seed)
        self._steps_done = 0
        self._unfinished: dict[Entry, CaseReport] = {}

    def execute(self, first: Spec | None = None) -> list[Report]:
        plan, reports = self._plan, [entry.report for entry in self._entries]
        self._observer.started(
            reports, len(plan.tests) + len(self._fuzzed) + len(plan.benchmarks) * (plan.launches + self._records)
        )
        with self._open as stack:
            # Idle OpenMP threads spin for a while, and would take cores from a timed call.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
            for entry in self._entries:
                stack.callback(entry.team.stop)
                stack.callback(entry.collect_output)
            try:
                self._test(first)
                if self._control:
                    with contextlib.closing(self._control):
                        self._benchmark(self._control)
                if self._records:
                    self._record()
            except Exception as error:  # noqa: BLE001 - entries catch their own failures, so this one is ours
                self._record_fault(error)
        for entry in self._running():
            write_score(entry.report, plan.problem.ranking_by)
            on_gpu = entry.report.hardware.device != "cpu"
            entry.report.flags = [flag for case in entry.report.cases for flag in flags_for(case, on_gpu)]
            count = len(entry.report.cases)
            entry.report.message = f"passed {count} case{'s' * (count != 1)}"
            entry.report.message += " on the emulated GPU, which gives no score" * entry.report.emulated
        return reports

    def _test(self, first: Spec | None) -> None:
        for case in sorted(self._plan.tests, key=lambda case: case.spec != first):
            self._check(case, self._running())
        for case in self._fuzzed:
            self._check(case, entries := self._running())
            for entry in entries:
                if entry.report.verdict not in (Verdict.PASS, Verdict.FAULT, Verdict.UNSUPPORTED):
                    self._shrink(entry, case)
        # An emulated time is never a score, so an emulated entry's benchmarks are only checked.
        for case in self._plan.benchmarks:
            self._check(case, [entry for entry in self._running() if entry.report.emulated])

    def _check(self, case: Case, entries: list[Entry]) -> None:
        if entries := self._launch(entries, case, Mode.TEST, self._seed, afresh=False):
            results = {entry: _new_result(entry, case) for entry in entries}
            self._case_run(case, results, Mode.TEST, self._seed).check()
            self._end_step(results)

    def _shrink(self, entry: Entry, case: Case) -> None:
        """Rewrites the entry's failure as that of the smallest case that still gives its verdict."""
        report = entry.report

        def still_fails(smaller: Case) -> bool:
            self._observer.working(f"shrinking: {smaller.name}", self._steps_done)
            trial = Entry(entry.submission, self._plan, report.hardware, self._seed, entry.team.launcher, Observer())
            if self._launch([trial], smaller, Mode.TEST, self._seed, afresh=True):
                self._case_run(smaller, {trial: _new_result(trial, smaller)}, Mode.TEST, self._seed).check()
            trial.team.stop()
            if (found := trial.report).verdict == report.verdict:
                report.message, report.rank, report.detail = found.message, found.rank, found.detail
                report.reproduce, shrunk[:] = found.reproduce, found.cases
            return found.verdict == report.verdict

        shrunk: list[CaseReport] = []
        fuzz.shrink(case, self._plan.book, self._rules, still_fails)
        report.cases += shrunk

    def _benchmark(self, control: Control) -> None:
        measurements: dict[tuple[Entry, int], Measurements] = {}
        for launch in range(self._plan.launches):
            # Each launch is the `benchmark` run of its own seed, which is what reproduces a failure in it.
            seed = self._seed + launch
            for position, case in enumerate(self._plan.benchmarks):
                entries = self._launch(self._timed(), case, Mode.BENCHMARK, seed, afresh=position == 0)
                if not entries:
                    return
                if launch == 0:
                    measurements |= {(entry, position): Measurements(_new_result(entry, case)) for entry in entries}
                results = {entry: measurements[entry, position].result for entry in entries}
                control.begin_case(case.world_size)
                case_run = self._case_run(case, results, Mode.BENCHMARK, seed)
                for entry, samples in case_run.measure(control, SAMPLING_SECONDS[self._plan.request.mode]).items():
                    measurements[entry, position].add_launch(samples)
                self._end_step(results)
        empty_call_ns = statistics.median(control.empty_call_ns() for _ in range(_EMPTY_CALLS))
        for entry in self._timed():
            entry.report.empty_call_ns = empty_call_ns

    def _record(self) -> None:
        """After all timing, since a profiler leaves its hooks in a process."""
        for position, case in enumerate(self._plan.benchmarks):
            for entry in self._timed():
                entry.team.wrapper = [word.replace("{case}", str(position)) for word in self._wrapper]
            entries = self._launch(self._timed(), case, Mode.PROFILE, self._seed, afresh=bool(self._wrapper))
            results = {entry: entry.report.cases[position - len(self._plan.benchmarks)] for entry in entries}
            if results:
                self._case_run(case, results, Mode.PROFILE, self._seed).record()
            for entry in self._timed() if self._wrapper else ():
                entry.team.group.dismiss(_WRAPPER_EXIT_SECONDS)
            self._steps_done += 1

    def _launch(self, entries: list[Entry], case: Case, mode: Mode, seed: int, afresh: bool) -> list[Entry]:
        """The entries whose ranks are ready for the case."""
        for entry in entries:
            if afresh or entry.team.world_size != case.world_size:
                self._observer.working(f"importing and building {entry.submission.name}", self._steps_done)
                try:
                    entry.launch(case.world_size)
                except RunFailure as failure:
                    entry.fail(failure, case, None, mode, seed)
        return [entry for entry in entries if entry.is_running]

    def _case_run(self, case: Case, results: dict[Entry, CaseReport], mode: Mode, seed: int) -> CaseRun:
        def progress(activity: str, fraction: float) -> None:
            self._observer.working(f"{case.name}: {activity}", self._steps_done + fraction)

        self._unfinished = results
        seconds, secret_seed = self._plan.case_seconds(mode != Mode.TEST), self._plan.request.secret_seed
        return CaseRun(case, self._rules, results, mode, seed, seconds, progress, secret_seed)

    def _end_step(self, results: dict[Entry, CaseReport]) -> None:
        self._steps_done += 1
        self._unfinished = {}
        for entry, result in results.items():
            if entry.is_running:
                self._observer.case_ended(entry.report, result)

    def _record_fault(self, error: Exception) -> None:
        for entry in self._running():
            report = entry.report
            lacks_something = isinstance(error, RunFailure) and error.verdict == Verdict.UNSUPPORTED
            report.verdict = Verdict.UNSUPPORTED if lacks_something else Verdict.FAULT
            cause = error.message if isinstance(error, RunFailure) else f"{type(error).__name__}: {error}"
            report.message = f"the harness or the problem failed, not the submission: {cause}"
            report.detail = (
                error.detail if isinstance(error, RunFailure) else "".join(traceback.format_exception(error))
            )
            if result := self._unfinished.get(entry):
                result.verdict, result.message = report.verdict, report.message

    def _running(self) -> list[Entry]:
        return [entry for entry in self._entries if entry.is_running]

    def _timed(self) -> list[Entry]:
        return [entry for entry in self._running() if not entry.report.emulated]


def _new_result(entry: Entry, case: Case) -> CaseReport:
    entry.report.cases.append(CaseReport(case.name, case.spec, case.model))
    return entry.report.cases[-1]
