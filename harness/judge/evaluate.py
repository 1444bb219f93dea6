"""The one path: every front end calls `evaluate` and renders the reports."""

import contextlib
import gc
from collections.abc import Iterator

from harness.errors import InputError
from harness.judge.observer import Observer
from harness.judge.request import Request, make_plan
from harness.ranks import futex
from harness.ranks.launch import Launcher
from harness.ranks.sandbox import Sandbox
from harness.report import Report


def evaluate(request: Request, observer: Observer | None = None) -> list[Report]:
    """One report for each submission. Several are run side by side, round by round, on the same inputs.

    Raises `InputError` before any rank starts; every later failure is a verdict.
    """
    plan = make_plan(request)
    if not futex.is_supported():
        raise InputError(
            "ranks need Linux on a 64-bit processor; elsewhere, use WSL 2, a container or a virtual machine"
        )
    with contextlib.ExitStack() as stack:
        launchers = []
        for submission in plan.submissions:
            sandbox = Sandbox(submission.sha256, request.caps) if request.sandbox else None
            launchers.append(stack.enter_context(contextlib.closing(Launcher(request.caps, sandbox))))
        control_launcher = stack.enter_context(contextlib.closing(Launcher())) if plan.benchmarks else None
        # Imported only now, so that the launchers import torch while we do.
        with _garbage_collection_paused():
            from harness.judge.run import Run

        return Run(plan, launchers, control_launcher, observer or Observer()).execute()


@contextlib.contextmanager
def _garbage_collection_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
