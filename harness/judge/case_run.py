"""The life of one case in one launch: set-up, rounds, teardown. All entries play each round in turn."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from harness.catalog.cases import Case
from harness.errors import RunFailure
from harness.judge import seeds, statistics, timeline
from harness.judge.contract import Round, Rules
from harness.judge.entry import Entry
from harness.judge.limit import Control
from harness.judge.measurements import Sample
from harness.judge.rules import max_output_bytes
from harness.judge.team import Timing
from harness.report import CaseReport, Mode

VARIED_ROUNDS = 2
WARM_UP_ROUNDS = 2
EMPTY_KERNEL_ROUNDS = 3
RECORDED_ROUNDS = 5
_SHORTEST_WAIT_SECONDS = 10
_WAIT_PER_WARM_ROUND = 50


@dataclass
class CaseRun:
    case: Case
    rules: Rules
    results: dict[Entry, CaseReport]
    mode: Mode
    seed: int
    seconds: float
    progress: Callable[[str, float], None]
    secret_seed: int | None = None

    def __post_init__(self) -> None:
        spec = seeds.with_secret(self.case.spec, self.secret_seed)
        self._judge = self.rules.Judge(spec, seeds.stream(self.seed, self.case.spec, "constants"))
        self._turn = 0

    def check(self) -> None:
        """The case's own sizes, then others; in the last round a rank is held back."""
        self._set_up()
        for index in range(1 + VARIED_ROUNDS):
            self.progress("checking", index / (1 + VARIED_ROUNDS))
            self._play(round_ := self._draw("test", index, vary_sizes=index > 0), hold_back=index == VARIED_ROUNDS)
            if index == 0:
                self._note_traffic(round_)
        self._burst()
        self._tear_down()

    def measure(self, control: Control, target_seconds: float) -> dict[Entry, list[Sample]]:
        self._set_up()
        count = self._warm_up(target_seconds)
        samples: dict[Entry, list[Sample]] = {entry: [] for entry in self.results}
        for index in range(count):
            if not self._running():
                break
            self.progress(f"sample {index + 1} of {count}", index / count)
            round_ = self._draw("sample", index)
            timings = self._play(round_)
            if index == 0:
                self._note_traffic(round_)
            limit_ns = control.limit_ns(round_.work)
            payload_bytes = round_.work.copy_bytes if round_.work else None
            measures_gap = timings and index >= count - EMPTY_KERNEL_ROUNDS
            empty_gap_ns = control.empty_gap_ns(round_, next(iter(timings.values()))) if measures_gap else None
            for entry, phases in timings.items():
                samples[entry].append(Sample(phases, limit_ns, payload_bytes, empty_gap_ns))
        if self._running() and any(phase.needs is not None for phase in round_.phases):
            self._play(self._draw("held", 0), hold_back=True)
        self._burst()
        self._tear_down()
        return {entry: samples[entry] for entry in self._running()}

    def record(self) -> None:
        """Several rounds under the profiler, of which each entry's median one goes into its trace."""
        self._set_up()
        self._warm_up(0)
        self.progress("recording", 0.5)
        self._each(lambda entry: entry.team.begin_recording())
        rounds = [self._play(self._draw("recorded", index)) for index in range(RECORDED_ROUNDS)]

        def keep_the_median(entry: Entry) -> None:
            by_time = sorted(range(len(rounds)), key=lambda at: sum(t.inner_ns for t in rounds[at][entry].values()))
            phases = rounds[middle := by_time[len(rounds) // 2]][entry]
            ranks = entry.team.end_recording(dict(enumerate(phases.values(), middle * len(phases))))
            self.results[entry].profile = [
                timeline.add_phase(entry.report, self.case.name, name, timing.inner_ns, events)
                for (name, timing), events in zip(phases.items(), zip(*ranks, strict=True), strict=True)
            ]

        self._each(keep_the_median)
        self._each(lambda entry: entry.team.tear_down())

    def _note_traffic(self, round_: Round) -> None:
        for result in self.results.values():
            result.traffic_bytes = result.traffic_bytes or (round_.work.link_bytes.tolist() if round_.work else None)

    def _warm_up(self, target_seconds: float) -> int:
        """Returns how many samples to take."""
        self.progress("warming up", 0)
        for index in range(WARM_UP_ROUNDS):
            began = time.monotonic()
            timings = self._play(self._draw("warm-up", index))
        round_seconds = time.monotonic() - began
        affordable = float("inf")
        for entry, phases in timings.items():
            own_seconds = sum(timing.outer_ns for timing in phases.values()) / 1e9
            entry.team.longest_wait = max(_SHORTEST_WAIT_SECONDS, _WAIT_PER_WARM_ROUND * own_seconds)
            affordable = min(affordable, entry.team.budget.left / own_seconds / 2)
        return statistics.sample_count(round_seconds, target_seconds * len(timings), affordable)

    def _set_up(self) -> None:
        constants, max_bytes = self._judge.constants, max_output_bytes(self.case, self.rules)
        self._each(lambda entry: entry.team.set_up(self.case.spec, constants, self.seconds, max_bytes))

    def _play(self, round_: Round, hold_back: bool = False) -> dict[Entry, dict[str, Timing]]:
        timings = {}

        def play(entry: Entry) -> None:
            timings[entry] = entry.team.play(round_, hold_back)
            self.results[entry].checked_rounds += 1

        self._each(play)
        return timings

    def _burst(self) -> None:
        count = self.case.burst
        if not count or not self._running():
            return
        self.progress("burst", 1)
        rounds = [self._draw("burst", index, vary_sizes=True) for index in range(count)]

        def play(entry: Entry) -> None:
            entry.team.longest_wait = float("inf")
            try:
                entry.team.play_burst(rounds)
            except RunFailure as failure:
                failure.message += " (in a burst of calls with no barrier between them)"
                raise
            self.results[entry].checked_rounds += count

        self._each(play)

    def _tear_down(self) -> None:
        def tear_down(entry: Entry) -> None:
            self.results[entry].peak_memory_bytes = entry.team.tear_down()
            entry.collect_output()

        self._each(tear_down)

    def _draw(self, purpose: str, index: int, vary_sizes: bool = False) -> Round:
        return self._judge.round(seeds.stream(self.seed, self.case.spec, purpose, index), vary_sizes)

    def _running(self) -> list[Entry]:
        return [entry for entry in self.results if entry.is_running]

    def _each(self, action: Callable[[Entry], object]) -> None:
        """Entries take turns at going first. One that fails drops out, and the others go on."""
        entries = self._running()
        self._turn += 1
        first = self._turn % max(1, len(entries))
        for entry in entries[first:] + entries[:first]:
            try:
                action(entry)
            except RunFailure as failure:
                entry.fail(failure, self.case, self.results[entry], self.mode, self.seed)
