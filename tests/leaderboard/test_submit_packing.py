"""`submit` hands in the very file that `pack` writes, also for `reference` and `A+B`."""

import hashlib

from support import command

from harness.catalog.problems import find_problem
from harness.leaderboard.store.schema import Submission


def test_the_reference_and_a_pair_reach_their_boards(sqlite_arena, tmp_path):
    arena = sqlite_arena
    boards = {"reference": "all2all", "torch_collectives+cpu_simd": "moe-layer"}
    for board in boards.values():
        arena.load(name=board, problem=find_problem(board), hardware=("CPUx8",))
    options = ["--url", arena.serve("--no-runner").url, "--token", arena.token("author"), "--no-wait"]

    for name, board in boards.items():
        done = command("submit", name, *options, cwd=tmp_path)
        assert done.returncode == 0 and f"{board} on CPUx8" in done.stdout, done
        assert command("pack", name, cwd=tmp_path).returncode == 0
        (stored,) = arena.rows(Submission, Submission.file_name == f"{name}.py")
        assert stored.sha256 == hashlib.sha256((tmp_path / f"{name}.py").read_bytes()).hexdigest()
