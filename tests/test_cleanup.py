"""However a run ends, it leaves no process and no file."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support import EVAL, case, eventually, heed_ctrl_c, kernel

from harness.ranks.processes import descendants


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


@pytest.mark.parametrize(
    ("ending", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9), ("launcher", 3), (None, 0)]
)
def test_nothing_is_left(write, tmp_path, ending, code):
    scratch, marks = tmp_path / "scratch", tmp_path / "marks"
    scratch.mkdir(), marks.mkdir()
    daemon = "" if ending == "launcher" else "if rank == 0: os.system('setsid sleep 600 &')"
    body = f"""
        heap = kit.symmetric_heap(1 << 20)
        {daemon}
        open(os.path.join({str(marks)!r}, str(rank)), "w").close()
        while not os.path.exists({str(tmp_path / "go")!r}): time.sleep(0.05)
    """
    entry = write(kernel(top="from harness import kit", before=body))
    shared_before = set(Path("/dev/shm").iterdir())
    arguments = [*EVAL, "test", entry, "--device", "cpu", "--case", case(world_size=4)]
    with subprocess.Popen(
        arguments,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=heed_ctrl_c,
    ) as judge:
        eventually(lambda: len(list(marks.iterdir())) == 4)
        started = descendants(judge.pid)
        assert len(started) >= 5 + bool(daemon) and list(scratch.iterdir())
        if ending == "launcher":
            os.kill(started[0].pid, signal.SIGKILL)
        elif ending:
            judge.send_signal(ending)
        else:
            (tmp_path / "go").touch()
        assert b"Traceback" not in judge.communicate(timeout=60)[1]
    assert judge.returncode == code
    eventually(lambda: not any(is_alive(process.pid) for process in started) and not list(scratch.iterdir()))
    # Another worker may have started a database meanwhile.
    assert set(Path("/dev/shm").iterdir()) <= shared_before | set(Path("/dev/shm").glob("PostgreSQL.*"))


@pytest.mark.slow
def test_two_runs_at_once():
    runs = [subprocess.Popen([*EVAL, "test", "cpu_simd", "--device", "cpu", "--suite", "smoke"]) for _ in range(2)]
    assert [each.wait(300) for each in runs] == [0, 0]
