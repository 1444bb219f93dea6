"""After the deadline each author's best entry runs again, since the best of many tries rewards noise."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, exists, select
from sqlalchemy.orm import Session

from harness.leaderboard.settings import HEAT_SIZE
from harness.leaderboard.store import queue, standings
from harness.leaderboard.store.schema import PENDING, Board, Job, Result, Standing, Submission, Tier
from harness.report import Verdict

ROUNDS = 3


def draw_heats(entrants: Sequence[int], rng: random.Random, size: int = HEAT_SIZE) -> list[list[int]]:
    """The entries of a heat run interleaved. Where one heat cannot hold all, each runs in several, newly drawn."""
    count = math.ceil(len(entrants) / size)
    rounds = [rng.sample(entrants, len(entrants)) for _ in range(ROUNDS if count > 1 else 1)]
    return [shuffled[heat::count] for shuffled in rounds for heat in range(count)]


def obstacle(session: Session, board: Board, now: float) -> str | None:
    """Why no final can begin."""
    if not board.is_over(now):
        return "its deadline has not passed" if board.deadline else "it has no deadline"
    if session.scalar(select(exists().where(queue.open_jobs(board)))):
        return "some of its jobs are still to be run"
    if session.scalar(select(exists().where(Submission.review == PENDING, standings.in_the_running(board)))):
        return "flagged entries wait for `admin review`"
    if not session.scalar(select(exists().where(Standing.board_id == board.id))):
        return "it has no ranked entries"
    return None


def due(session: Session, now: float) -> list[Board]:
    """The boards on which some author's best entry has not been in a final."""
    has_had_none = Standing.tier == Tier.RANKED_RUN.value, Standing.note.is_(None)
    waits = exists().where(Standing.board_id == Board.id, *has_had_none)
    over = session.scalars(select(Board).where(Board.deadline <= now, waits)).all()
    return [board for board in over if obstacle(session, board, now) is None]


def begin(session: Session, board: Board, heat_size: int = HEAT_SIZE) -> list[Job]:
    undo(session, board)
    board.final_number += 1
    entrants = session.scalars(select(Standing.submission_id).where(Standing.board_id == board.id)).all()
    heats = draw_heats(entrants, random.SystemRandom(), heat_size)
    return queue.enqueue(session, board, None, heats, final_number=board.final_number)


def undo(session: Session, board: Board) -> None:
    """Back to the ranked runs' scores. The final's results are kept, and no longer used."""
    for heat in session.scalars(select(Job).where(_open_heats(board))):
        queue.cancel(heat)
    standings.rebuild(session, board)


def is_running(session: Session, board: Board) -> bool:
    return bool(session.scalar(select(exists().where(_open_heats(board)))))


def fault(session: Session, board: Board) -> str | None:
    """What went wrong, if the final gave some entry no verdict."""
    undecided = Standing.board_id == board.id, Standing.tier == Tier.RANKED_RUN.value, Standing.note.is_not(None)
    return session.scalar(select(Standing.note).where(*undecided).limit(1))


def conclude_if_run(session: Session, board: Board) -> None:
    if is_running(session, board):
        return
    heats = select(Job.id).where(Job.board_id == board.id, Job.final_number == board.final_number)
    finalists = select(Standing.submission_id).where(Standing.board_id == board.id)
    runs = defaultdict(list)
    for result in session.scalars(select(Result).where(Result.submission_id.in_(finalists), Result.job_id.in_(heats))):
        runs[result.submission_id].append(result)
    for standing in session.scalars(select(Standing).where(Standing.board_id == board.id)):
        if standing.submission_id in runs:
            _score(standing, runs[standing.submission_id])


def _open_heats(board: Board) -> ColumnElement[bool]:
    return and_(queue.open_jobs(board), Job.final_number.is_not(None))


def _score(standing: Standing, runs: list[Result]) -> None:
    """The median of its heats, within the span of their intervals. One failure fails it.

    A fault only drops that heat. With none left, the entry keeps the score of its ranked run.
    """
    judged = [run for run in runs if run.verdict != Verdict.FAULT]
    if not judged:
        standing.note = f"fault in the final: {runs[0].message}"
        return
    if failed := [run for run in judged if run.score_ns is None]:
        standing.tier, standing.note = Tier.FAILED_FINAL.value, f"{failed[0].verdict} in the final: {failed[0].message}"
        return
    judged.sort(key=lambda run: run.score_ns or 0)
    standing.tier, standing.cases = Tier.FINAL.value, judged[len(judged) // 2].cases
    standing.score_ns = statistics.median(run.score_ns or 0 for run in judged)
    standing.low_ns = min(run.low_ns or 0 for run in judged)
    standing.high_ns = max(run.high_ns or 0 for run in judged)
    if standing.anchor_ratio:
        standing.anchor_ratio = statistics.median(run.anchor_ratio or 0 for run in judged)
        standing.raw_ns = statistics.median(run.raw_ns or 0 for run in judged)
