"""How long a wait for a peer may last."""

from collections.abc import Callable

from .lifetime import at_end_of_case

_seconds = 60.0
_checks: list[Callable[[], None]] = []


def wait_seconds() -> float:
    """Ask at every call: the harness allows more during warm-up, when peers may still be compiling."""
    return _seconds


def set_wait_seconds(seconds: float) -> None:
    global _seconds
    _seconds = seconds


def watch(check: Callable[[], None]) -> None:
    """A device cannot raise. `check` looks for a wait that ran out there, after each call of this case."""
    _checks.append(check)
    at_end_of_case(lambda: _checks.remove(check))


def raise_if_timed_out() -> None:
    for check in _checks:
        check()
