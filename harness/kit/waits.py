"""How long a wait for a peer may last."""

_seconds = 60.0


def wait_seconds() -> float:
    """Ask at every call: the harness allows more during warm-up, when peers may still be compiling."""
    return _seconds


def set_wait_seconds(seconds: float) -> None:
    global _seconds
    _seconds = seconds


def raise_if_timed_out() -> None:
    pass
