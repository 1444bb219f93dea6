"""One runner for each machine of a cluster, as machines come and go."""

import logging
import threading
from collections.abc import Callable, Mapping

from harness.errors import InputError
from harness.leaderboard.runner.host import Host, HostLost
from harness.leaderboard.runner.loop import Runner, Superseded
from harness.leaderboard.store.database import Database

_LOOK_SECONDS = 1
_GRACE_SECONDS = 5
_RETRY_SECONDS = 60
_EXIT_SECONDS = 20

log = logging.getLogger(__name__)


def run_fleet(database: Database, find_hosts: Callable[[], Mapping[str, Host]], stop: threading.Event) -> None:
    """`find_hosts` gives the live machines, each under a key that lasts as long as it does."""
    members: dict[str, tuple[threading.Thread, threading.Event]] = {}
    superseded: list[Superseded] = []

    def serve(host: Host, leave: threading.Event) -> None:
        while not leave.is_set():
            try:
                Runner(database, host, host.describe(), leave).run()
            except Superseded as error:
                superseded.append(error)
                return
            except (InputError, HostLost) as error:
                log.warning("%s gets no jobs for now: %s", host.name, error)
                leave.wait(_RETRY_SECONDS)

    try:
        while not (stop.is_set() or superseded):
            hosts = find_hosts()
            leaving = [members.pop(key) for key in members.keys() - hosts.keys()]
            if leaving:
                # Time for its runner to find the job lost, which is bounded, where handing it back is not.
                stop.wait(_GRACE_SECONDS)
            # A node that restarts comes back under its old name, which its old runner must have let go.
            _dismiss(leaving)
            for key in hosts.keys() - members.keys():
                leave = threading.Event()
                members[key] = threading.Thread(target=serve, args=(hosts[key], leave), daemon=True), leave
                members[key][0].start()
            stop.wait(_LOOK_SECONDS)
    finally:
        _dismiss(list(members.values()))
    if superseded:
        raise superseded[0]


def _dismiss(members: list[tuple[threading.Thread, threading.Event]]) -> None:
    for _, leave in members:
        leave.set()
    for thread, _ in members:
        thread.join(_EXIT_SECONDS)
