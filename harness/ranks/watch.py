"""Holds one launch of ranks to its caps."""

import time
from collections.abc import Sequence

from harness.devices import host
from harness.ranks import caps, processes
from harness.ranks.launch import Launcher
from harness.ranks.output import Output

# Looking at the process tree takes a core for a moment, so it is done after a call, or in one that is long anyway.
INSPECT_SECONDS = 0.25
_SHARE_OF_FREE_MEMORY = 0.85


class Watch:
    def __init__(self, launcher: Launcher, outputs: Sequence[Output]) -> None:
        """Made just after the launch, when there are no processes but ours."""
        self._launcher = launcher
        self._outputs = outputs
        self._ours = [process.pid for process in launcher.descendants()]
        self._memory_cap = launcher.caps.memory_bytes or int(_SHARE_OF_FREE_MEMORY * host.available_memory())
        self._printed = [0] * len(outputs)
        self._inspected = time.monotonic()

    def between_orders(self) -> None:
        self._check_output()
        self._printed = [output.size for output in self._outputs]

    def after_call(self) -> None:
        if time.monotonic() - self._inspected > INSPECT_SECONDS:
            self.inspect()

    def inspect(self) -> bool:
        """Raises past a cap. Returns whether a compiler is running."""
        self._launcher.on_inspection()
        tree, sandbox = self._launcher.descendants(), self._launcher.sandbox
        self._check_output()
        caps.check_processes(tree, self._launcher.caps)
        caps.check_memory(tree, self._memory_cap)
        if sandbox:
            sandbox.check_disk(self._ours)
        self._inspected = time.monotonic()
        return any(processes.is_compiler(process.pid, self._launcher.started) for process in tree)

    def after_case(self) -> None:
        if self._launcher.sandbox:
            self.inspect()
            caps.check_leftovers([each for each in self._launcher.descendants() if each.pid not in self._ours])

    def _check_output(self) -> None:
        fresh = [output.size - before for output, before in zip(self._outputs, self._printed, strict=True)]
        if sum(fresh) > (cap := self._launcher.caps.output_bytes):
            raise caps.exceeded("output", f"{caps.in_units(cap)} in one call", fresh.index(max(fresh)))
        for output in self._outputs:
            output.free_the_middle()
