"""Ends a case's process group without the deadlock that gloo has in older releases of torch.

There, freeing a group joins its threads while holding the GIL. A thread that has just finished a collective needs the
GIL to let go of its tensors.
"""

import contextlib
import time
from pathlib import Path

import torch.distributed as dist

_GLOO_THREAD = b"(pt_gloo_runloop) "
_PAUSE_SECONDS, _LONGEST_WAIT_SECONDS = 0.001, 5
# A thread may just have begun to wait for the GIL when we look, which is also a sleep.
_LOOKS = 3


def destroy_process_group() -> None:
    """Waits, without the GIL, until gloo's threads are idle. Then destroys the default group, if there is one."""
    if not dist.is_initialized():
        return
    until, idle_looks = time.monotonic() + _LONGEST_WAIT_SECONDS, 0
    while idle_looks < _LOOKS and time.monotonic() < until:
        time.sleep(_PAUSE_SECONDS)
        idle_looks = idle_looks + 1 if _gloo_is_idle() else 0
    dist.destroy_process_group()


def _gloo_is_idle() -> bool:
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if _GLOO_THREAD + b"R" in (thread / "stat").read_bytes():
                return False
    return True
