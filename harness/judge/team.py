"""Ranks that run one set of files, as the judge sees them: set a case up, play rounds, tear it down."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from harness.catalog import needs
from harness.errors import RunFailure
from harness.judge import timeline
from harness.judge.contract import JointCheck, Phase, Round, Tree, each_rank
from harness.ranks import blame
from harness.ranks.budget import Budget
from harness.ranks.channel import Message, ProtocolError
from harness.ranks.group import Group
from harness.ranks.launch import Launcher
from harness.ranks.trees import TreeFile, named_tensors, raw_bytes
from harness.report import Spec, Verdict

_BURST_LAG_SECONDS = 0.003
_MAX_TIMELINE_BYTES = 4 << 20
# A kernel's own wait must run out before the case does, since only the kernel knows whom it waited for.
_WAIT_SHARE_OF_BUDGET = 0.7
# A held rank must be away for long enough that a kernel which ignores it has finished.
_HOLD_FACTOR, _SHORTEST_HOLD_SECONDS, _LONGEST_HOLD_SECONDS = 3, 0.04, 1.0


@dataclass(frozen=True)
class Timing:
    """`outer_ns` runs from handing the inputs over to holding the outputs, and needs no trust in the ranks."""

    inner_ns: int
    outer_ns: int
    output_bytes: int
    released_ns: int = 0


class Team:
    def __init__(
        self, launcher: Launcher, files: dict[str, str], device: str, preload: Sequence[str] = (), driver: str = "task"
    ) -> None:
        """`driver` is the module with `ENTRY_POINTS` and `Driver`."""
        self._driver = driver
        # A command that the next launch puts in front of each rank's.
        self.wrapper: list[str] = []
        self.launcher = launcher
        self.device = device
        self.budget = Budget("a case", 0)
        self.longest_wait = float("inf")
        self._files = files
        self._preload = list(preload)
        self._group: Group | None = None
        self._max_output_bytes = 0
        self._cases = 0
        self._last_call_seconds = 0.0

    @property
    def world_size(self) -> int | None:
        return self._group.world_size if self._group else None

    @property
    def group(self) -> Group:
        assert self._group is not None, "launch comes first"
        return self._group

    def launch(self, world_size: int, import_seconds: float, build_seconds: float) -> None:
        self.stop()
        self._group = Group(self.launcher, world_size, Budget("building", build_seconds))
        self._group.spawn(self._files, self.device, self._preload, self.wrapper)
        self._group.ask("load", Budget("importing", import_seconds), [{"driver": self._driver}] * world_size)

    def set_up(self, spec: Spec, constants: Sequence[Tree], seconds: float, max_output_bytes: int) -> None:
        self.budget = Budget("a case", seconds)
        self.longest_wait = float("inf")
        self._max_output_bytes = max_output_bytes
        self._cases += 1
        common = {"spec": spec, "rendezvous": f"rendezvous-{self._cases}", "wait_seconds": self._wait_seconds()}
        ranks = zip(self.group.ranks, constants, strict=True)
        orders = [common | {"constants": TreeFile(rank.tensors).write(tree)} for rank, tree in ranks]
        self.group.ask("set_up", self.budget, orders)

    def play(self, round_: Round, hold_back: bool = False) -> dict[str, Timing]:
        """With `hold_back`, a rank that others need comes late, and the times mean nothing."""
        return {
            phase.name: self._exchange([phase], [None], _most_needed(phase) if hold_back else None)
            for phase in round_.phases
        }

    def play_burst(self, rounds: Sequence[Round]) -> None:
        """All rounds back to back, with no barrier. Before each call, another rank lags."""
        phases = [phase for round_ in rounds for phase in round_.phases]
        self._exchange(phases, [turn % self.group.world_size for turn in range(len(phases))])

    def begin_recording(self) -> None:
        self.group.ask("begin_recording", self.budget)

    def end_recording(self, calls: dict[int, Timing]) -> list[list[list[timeline.Event]]]:
        """For each rank, its events in each of these calls, which are numbered from the start of the recording."""
        replies = self.group.ask("end_recording", self.budget, [{"calls": list(calls)}] * self.group.world_size)
        moments = [(timing.released_ns, timing.inner_ns) for timing in calls.values()]
        events = []
        for rank, reply in enumerate(replies):
            with _about(rank):
                raw = TreeFile(self.group.ranks[rank].tensors, _MAX_TIMELINE_BYTES).read(reply.get("events"))
                events.append(
                    timeline.read_events(raw_bytes(raw).numpy().tobytes() if isinstance(raw, Tensor) else b"", moments)
                )
        return events

    def tear_down(self) -> int | None:
        """Returns the peak memory of the hungriest rank."""
        peaks = [reply.get("peak_memory") for reply in self.group.ask("tear_down", self.budget)]
        self.group.watch.after_case()
        for rank in self.group.ranks:
            os.ftruncate(rank.tensors, 0)
        return max((peak for peak in peaks if type(peak) is int), default=None)

    def take_output(self) -> dict[int, str]:
        ranks = self._group.ranks if self._group else []
        return {number: text for number, rank in enumerate(ranks) if (text := rank.output.take())}

    def stop(self) -> None:
        """Ends the ranks. They can be launched again."""
        if self._group:
            group, self._group = self._group, None
            # A launcher that is gone is found out when it is next needed.
            with contextlib.closing(group), contextlib.suppress(RunFailure):
                group.stop()

    def _exchange(self, phases: Sequence[Phase], laggards: Sequence[int | None], held: int | None = None) -> Timing:
        group, world_size = self.group, self.group.world_size

        def write_inputs(rank: int) -> Message:
            file = TreeFile(group.ranks[rank].tensors)
            calls = [
                {
                    "phase": phase.name,
                    "inputs": file.write(phase.inputs[rank]),
                    "lag": _BURST_LAG_SECONDS * (rank == late),
                }
                for phase, late in zip(phases, laggards, strict=True)
            ]
            return {"calls": calls, "wait_seconds": self._wait_seconds()}

        max_bytes = self._max_output_bytes * len(phases)

        def read(rank: int, part: str) -> list[Tree]:
            with _about(rank):
                trees = TreeFile(group.ranks[rank].tensors, max_bytes).read(replies[rank].get(part))
                if not isinstance(trees, list) or len(trees) != len(phases):
                    raise ProtocolError(f"the wrong number of {part}")
                return trees

        def check(rank: int) -> None:
            for phase, inputs_now, result in zip(phases, read(rank, "inputs"), outputs[rank], strict=True):
                with _about(rank):
                    if phase.submission_sees_inputs:
                        _expect_unchanged(phase.inputs[rank], inputs_now)
                    phase.check(rank, result)
                    if rank in early and phase.needs is not None and phase.needs[rank, held]:
                        message = f"skips the communication: its answer needs rank {held}, which had not begun"
                        raise RunFailure(Verdict.INVALID, message)

        handed_over = time.perf_counter_ns()
        group.ask("stage", self.budget, each_rank(write_inputs, world_size))
        inner_ns, early = 0, set[int]()
        if held is None:
            inner_ns = group.run(self.budget)
            self._last_call_seconds = inner_ns / 1e9
        else:
            early = group.run_without(held, self._hold_seconds(), self.budget)
        wanted = {"max_bytes": max_bytes, "inputs_wanted": [phase.submission_sees_inputs for phase in phases]}
        replies = group.ask("hand_back", self.budget, [wanted] * world_size)
        outputs = each_rank(lambda rank: read(rank, "outputs"), world_size)
        outer_ns = time.perf_counter_ns() - handed_over
        each_rank(check, world_size)
        for phase, results in zip(phases, zip(*outputs, strict=True), strict=True):
            if isinstance(phase.check, JointCheck):
                phase.check.together(results)
        return Timing(inner_ns, outer_ns, sum(tensor.nbytes for _, tensor in named_tensors(outputs)), group.released_ns)

    def _hold_seconds(self) -> float:
        enough = _SHORTEST_HOLD_SECONDS + _HOLD_FACTOR * self._last_call_seconds
        return min(enough, _LONGEST_HOLD_SECONDS, self._wait_seconds() / 4)

    def _wait_seconds(self) -> float:
        return max(0.1, min(self.longest_wait, _WAIT_SHARE_OF_BUDGET * self.budget.left))


def preloads(files: dict[str, str], device: str) -> list[str]:
    """On a real GPU nothing is imported ahead, lest it touch the GPU before the fork."""
    return [] if device in ("cuda", "rocm") else needs.slow_imports(files)


def _most_needed(phase: Phase) -> int | None:
    return int(phase.needs.sum(0).argmax()) if phase.needs is not None and phase.needs.any() else None


@contextlib.contextmanager
def _about(rank: int) -> Iterator[None]:
    try:
        yield
    except ProtocolError as error:
        raise blame.for_tampering(rank, error) from None
    except RunFailure as failure:
        failure.rank = rank
        raise


def _expect_unchanged(given: Tree, returned: Tree) -> None:
    now = dict(named_tensors(returned))
    for name, tensor in named_tensors(given):
        if name not in now or not _same_bytes(tensor, now[name]):
            raise RunFailure(Verdict.INVALID, f"changed its input {f'`{name}`' if name else ''}".strip())


def _same_bytes(first: Tensor, second: Tensor) -> bool:
    return np.array_equal(raw_bytes(first).numpy(), raw_bytes(second).numpy())
