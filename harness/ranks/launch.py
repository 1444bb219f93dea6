"""The judge's handle on a launcher. It imports no torch, so that launcher and judge can import it at the same time."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from harness.catalog.paths import PACKAGE
from harness.kit.cache import cache_folder
from harness.ranks import processes
from harness.ranks.caps import Caps
from harness.ranks.channel import channel_pair, memory_file
from harness.ranks.sandbox import Sandbox

_EXIT_SECONDS = 10
# Collecting garbage while torch is imported finds none, and takes a good part of the time.
_START = "import gc; gc.disable(); from harness.ranks.launcher import main; main()"


class Launcher:
    def __init__(
        self,
        caps: Caps = Caps(),  # noqa: B008 - it is frozen
        sandbox: Sandbox | None = None,
        is_trusted: bool = False,
    ) -> None:
        """Trusted ranks run only our own code, and may reach into other ranks, which IPC on a GPU can require."""
        self.caps = caps
        self.sandbox = sandbox
        wrapper = sandbox.command() if sandbox else []
        temporary = Path("/tmp") if sandbox else Path(tempfile.gettempdir()).resolve()
        self.scratch = temporary / f"moe-arena-{secrets.token_hex(8)}"
        self.channel, theirs = channel_pair()
        self.has_spawned = False
        self.started = time.time()
        # Called a few times a second while its ranks work. It may raise, to break a run off.
        self.on_inspection: Callable[[], None] = lambda: None
        self._log = memory_file("launcher")
        trust = "trusted" if is_trusted else "untrusted"
        try:
            self._process = subprocess.Popen(
                [*wrapper, sys.executable, "-c", _START, str(theirs), str(self.scratch), trust],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs],
                cwd="/",
                env=sandbox.environment(_environment()) if sandbox else _environment(),
                # Ctrl-C goes to the judge alone, which then ends the run in order.
                start_new_session=True,
            )
        finally:
            os.close(theirs)

    def descendants(self) -> list[processes.Process]:
        return processes.descendants(self._process.pid)

    def log(self) -> str:
        return os.pread(self._log, 16 << 10, 0).decode(errors="replace")

    def close(self) -> None:
        self.channel.close()
        try:
            self._process.wait(_EXIT_SECONDS if self.has_spawned else 0)
        except subprocess.TimeoutExpired:
            processes.kill([process.pid for process in self.descendants()])
            self._process.kill()
            self._process.wait()
        finally:
            os.close(self._log)
            shutil.rmtree(self.scratch, ignore_errors=True)
            if self.sandbox:
                self.sandbox.tidy()


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("POPCORN_")}
    search_path = [str(PACKAGE.parent), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    return {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # A thread pool does not survive a fork.
        "OPENBLAS_NUM_THREADS": "1",
        **inherited,
        # Tools that torch looks for on the path, such as ninja, may be in an environment that was never activated.
        "PATH": os.pathsep.join([inherited.get("PATH", os.defpath), str(Path(sys.executable).parent)]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in search_path),
        "PYTHONUNBUFFERED": "1",
        "MOE_ARENA_CACHE": str(cache_folder()),
    }
