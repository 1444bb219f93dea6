"""Errors that the harness turns into their own verdicts."""


class Unsupported(Exception):
    """This machine lacks something that the submission needs. Say what."""


class BuildError(Exception):
    """The compiler refused the submission's source; `log` is what it printed."""

    def __init__(self, log: str) -> None:
        first_error = next((line for line in log.splitlines() if "error" in line.lower()), "see the compiler's output")
        super().__init__(f"the build failed: {first_error.strip()}")
        self.log = log


class WaitTimeout(Exception):
    """A bounded wait for `peer` ran out."""

    def __init__(self, peer: int | None, where: str = "") -> None:
        whom = "a signal" if peer is None else f"rank {peer}"
        super().__init__(f"gave up waiting for {whom}{f' in {where}' if where else ''}")
        self.peer = peer
