"""What a round's unavoidable work costs: measured on the CPU, computed from raw rates on GPUs."""

import dataclasses
import statistics
from pathlib import Path

from harness.catalog.hardware import Rates
from harness.devices import Machine
from harness.judge.contract import Phase, Round, Work, accept_anything
from harness.judge.team import Team, Timing
from harness.ranks.budget import Budget
from harness.ranks.launch import Launcher

_CONTROL = Path(__file__).parent / "control"
_COPY_METHODS = ("memcpy", "stream", "interleaved")
_MULTIPLY_METHODS = ("float32", "bfloat16")
_TRIALS = 3
_SECONDS = 900


def computed_limit_ns(work: Work, rates: Rates) -> float:
    """The busiest link, or memory, or arithmetic, whichever takes longest."""
    memory_traffic = 2 * work.copy_bytes / len(work.link_bytes)
    on_links = rates.link_ns(work.link_bytes.tolist())
    return max(on_links, 1e9 * memory_traffic / rates.memory_bytes, 1e9 * work.flops / rates.flops)


class Control:
    """As many ranks as the submission has, free of it, under the same release, finish and flush."""

    def __init__(self, launcher: Launcher, machine: Machine) -> None:
        files = {path.name: path.read_text() for path in _CONTROL.iterdir() if path.is_file()}
        self._team = Team(launcher, files, machine.name)
        self._machine = machine
        self._fastest: dict[tuple[str, ...], str] = {}

    def begin_case(self, world_size: int) -> None:
        self._fastest.clear()
        if self._team.world_size != world_size:
            self._team.launch(world_size, _SECONDS, _SECONDS)
            self._team.set_up({}, [None] * world_size, _SECONDS, 1 << 50)

    def empty_call_ns(self) -> int:
        return self._time("empty", {"nbytes": 0})

    def empty_gap_ns(self, round_: Round, timings: dict[str, Timing]) -> int:
        """What passes outside the timed calls of an empty kernel with the same inputs and outputs."""
        gap = 0
        for phase in round_.phases:
            nbytes = timings[phase.name].output_bytes // len(phase.inputs)
            timing = self._play(
                dataclasses.replace(
                    phase, name="empty", inputs=[{"nbytes": nbytes, "unused": tree} for tree in phase.inputs]
                )
            )
            gap += timing.outer_ns - timing.inner_ns
        return gap

    def limit_ns(self, work: Work | None) -> float | None:
        if work is None or not (work.copy_bytes or work.flops):
            return None
        if self._machine.name != "cpu":
            rates = self._machine.rates(len(work.link_bytes))
            return computed_limit_ns(work, rates) if rates else None
        # The bytes are shared evenly, which is faster than any real routing.
        copy_ns = self._time_fastest(_COPY_METHODS, {"nbytes": work.copy_bytes // self._team.group.world_size})
        return max(copy_ns, self._time_fastest(_MULTIPLY_METHODS, {"flops": work.flops}) if work.flops else 0)

    def close(self) -> None:
        self._team.stop()

    def _time_fastest(self, methods: tuple[str, ...], amount: dict[str, int]) -> int:
        if methods not in self._fastest:
            trials = {method: [self._time(method, amount) for _ in range(_TRIALS)] for method in methods}
            self._fastest[methods] = min(trials, key=lambda method: statistics.median(trials[method]))
        return self._time(self._fastest[methods], amount)

    def _time(self, method: str, amount: dict[str, int]) -> int:
        return self._play(Phase(method, [amount] * self._team.group.world_size, accept_anything)).inner_ns

    def _play(self, phase: Phase) -> Timing:
        self._team.budget = Budget("the control", _SECONDS)
        return self._team.play(Round([dataclasses.replace(phase, check=accept_anything)]))[phase.name]
