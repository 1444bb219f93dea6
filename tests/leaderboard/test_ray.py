"""Jobs on a real Ray cluster."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from arena import is_running, lingering, wait_for, wait_until_judged
from support import ROOT, eventually

from harness.leaderboard.store.schema import Job, Machine
from harness.report import Mode

LOCAL_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this keeps Ray on loopback on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "PYTHONPATH": str(ROOT),
}


@pytest.fixture
def cluster():
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True) as folder:
        program = [sys.executable, Path(__file__).with_name("ray_cluster.py")]
        # Ray keeps the cluster's token in the home folder.
        environment = LOCAL_ONLY | {"RAY_TMPDIR": folder, "HOME": folder}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(program, env=os.environ | environment, **pipes) as process:
            process.address = next(line for line in process.stdout if line.startswith("address")).split()[1]
            process.environment = environment
            yield process


@pytest.mark.slow
def test_two_nodes_share_the_queue_and_a_lost_nodes_job_is_judged_on_the_other(cluster, sqlite_arena):
    arena = sqlite_arena
    assert cluster.address.startswith("127.0.0.1:")
    runner = arena.start("runner", "--ray", cluster.address, environment=cluster.environment)
    eventually(lambda: len(arena.rows(Machine)) == 2, 180)
    ids = [arena.hand_in(user, lingering(seconds), Mode.TEST) for user, seconds in (("a", 6), ("b", 50))]
    eventually(lambda: len(is_running(arena)) == 2, 180)
    doomed, surviving = (job.machine for job in arena.rows(Job))
    assert doomed != surviving

    print(doomed.rpartition("-")[2], file=cluster.stdin, flush=True)
    eventually(lambda: arena.rows(Job)[0].setbacks == [{"kind": "lost", "machine": doomed}], 180)
    # The other node is taken whole until its job is stopped.
    arena.withdraw(ids[1])
    assert [(result.verdict, result.machine) for result in wait_until_judged(arena, ids[0])] == [("pass", surviving)]
    runner.terminate()
    assert runner.wait(60) == 0


@pytest.mark.slow
def test_a_wrong_address_is_refused(sqlite_arena):
    runner = sqlite_arena.start("runner", "--ray", "no-port", environment=LOCAL_ONLY)
    assert wait_for(runner, "error: --ray takes the HOST:PORT") and runner.wait(60) == 2
