"""Where a submission stands, in the words that the API, the pages and `submit` share."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from harness.leaderboard.store import machines, queue, rankings
from harness.leaderboard.store.schema import OPEN, PENDING, QUEUED, RUNNING, Board, Standing, Submission
from harness.report import Mode, Verdict


@dataclass(frozen=True)
class Status:
    """`state` is queued, running, withdrawn or a verdict. `unranked` says why a passed ranked run does not count."""

    done: bool
    state: str
    message: str
    progress: float
    place_in_queue: int | None = None
    unranked: str | None = None
    rank: int | None = None
    has_trace: bool = False


def status_of(session: Session, submission: Submission) -> Status:
    job, result = submission.job, submission.result
    again = "".join(f" (again, after: {setback['kind']})" for setback in job.setbacks[-1:])
    if job.state == QUEUED:
        place, idle = queue.place(session, job), _why_idle(session, submission.board)
        return Status(False, QUEUED, f"place {place} in the queue{again}{idle}", 0, place)
    if job.state == RUNNING:
        return Status(False, RUNNING, f"{job.activity}{again}", job.progress)
    if result is None:
        return Status(True, "withdrawn", "withdrawn before it was judged", 1)
    unranked = _why_unranked(submission) if result.verdict == Verdict.PASS else None
    has_trace = submission.mode == Mode.PROFILE and result.trace is not None
    return Status(True, result.verdict, result.message, 1, None, unranked, _rank(session, submission), has_trace)


def state_of(submission: Submission) -> str:
    """As in `Status`, for lists."""
    if submission.job.state in OPEN:
        return submission.job.state
    return submission.result.verdict if submission.result else "withdrawn"


def _why_idle(session: Session, board: Board) -> str:
    if machines.in_service_for(session, board):
        return ""
    if machines.in_service(session, board.hardware):
        return f"; no {board.hardware} machine in service times as those did that this board's scores are from"
    return f"; no {board.hardware} machine is in service just now"


def _why_unranked(submission: Submission) -> str | None:
    board = submission.board
    if submission.mode != Mode.LEADERBOARD:
        return None
    if submission.disqualified_for:
        return f"disqualified: {submission.disqualified_for}"
    if submission.withdrawn_at:
        return "withdrawn"
    if submission.score_ns is None:
        return f"no score: {submission.result and submission.result.message}"
    if submission.problem_version != board.problem_version:
        return f"judged on version {submission.problem_version} of the problem, which is now at {board.problem_version}"
    if submission.series != board.series:
        return "timed before the ranking began anew, with other machines, another anchor or a new way of timing"
    return "flagged, and held for the organiser's review" if submission.review == PENDING else None


def _rank(session: Session, submission: Submission) -> int | None:
    standing = submission.user_id and session.get(Standing, (submission.board_id, submission.user_id))
    if not standing or standing.submission_id != submission.id:
        return None
    row = rankings.row_of(session, submission.board, standing.user_id)
    return row.rank if row else None
