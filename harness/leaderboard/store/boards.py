"""Opens boards from the catalog or a competition file, and finds them by the names that people type."""

import time
from collections.abc import Mapping
from http import HTTPStatus

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from harness.catalog.competition import Competition, ranks_of
from harness.catalog.hardware import hardware_key
from harness.catalog.problems import Problem, find_problem, shipped_problems
from harness.catalog.textfile import read_text
from harness.errors import InputError, unknown
from harness.leaderboard.errors import Refused
from harness.leaderboard.store import finals
from harness.leaderboard.store.schema import Board, Submission
from harness.leaderboard.text import printable

_NO_JUDGE = "this problem has no judge.py: its own reference decides what is right, and little else is checked"


def every(session: Session) -> list[Board]:
    return list(session.scalars(select(Board).order_by(Board.id)))


def named(session: Session, name: str) -> list[Board]:
    """By name, or failing that by an alias of their problem, in any letter case."""
    key, known = (
        name.strip().lower(),
        session.execute(select(Board.id, Board.name, Board.aliases).order_by(Board.id)).all(),
    )
    ids = [row.id for row in known if row.name == key] or [row.id for row in known if key in row.aliases]
    if not ids:
        raise Refused(HTTPStatus.NOT_FOUND, unknown("leaderboard", name, (row.name for row in known)))
    return [session.get_one(Board, board_id) for board_id in ids]


def find(session: Session, name: str, hardware: str | None) -> Board:
    """The hardware may be left out where there is only one kind."""
    boards = named(session, name)
    kinds = dict.fromkeys(board.hardware for board in boards)
    if hardware is None and len(kinds) > 1:
        raise InputError(f"{name} has a board on each of {', '.join(kinds)}; choose with --gpu")
    for board in boards:
        if hardware is None or board.hardware_key == hardware_key(hardware):
            return board
    cause = f"unknown GPU {str(hardware)[:80]!r}; {boards[0].name} runs on {', '.join(kinds)}"
    raise Refused(HTTPStatus.NOT_FOUND, cause)


def load(session: Session, competition: Competition) -> list[Board]:
    """Opens or updates its boards. Others stay as they are."""
    loaded = []
    for contest in competition.contests:
        for hardware in contest.hardware:
            board = _open(session, contest.name, hardware, contest.problem)
            board.competition = printable(competition.name)
            board.competition_description = printable(competition.description)
            board.by_invitation = contest.by_invitation
            board.deadline = contest.deadline.timestamp() if contest.deadline else None
            if board.final_number and not board.is_over(time.time()):
                finals.undo(session, board)
            loaded.append(board)
    return loaded


def open_for_catalog(session: Session, hardware_by_ranks: Mapping[int, str]) -> None:
    """A board without a deadline for each shipped problem, unless a competition says which boards there are."""
    if not any(board.competition for board in every(session)):
        for problem in shipped_problems():
            _open(session, problem.name.lower(), hardware_by_ranks[ranks_of(problem)], problem)


def refresh(session: Session) -> list[str]:
    """Takes over the problems' present statements and versions, while boards are open. Returns what went wrong."""
    troubles = []
    for board in every(session):
        try:
            if not board.is_over(time.time()):
                _describe(session, board, find_problem(board.problem))
        except InputError as error:
            troubles.append(f"{board.name} on {board.hardware}: {error}")
    return troubles


def remove(session: Session, board: Board) -> None:
    if session.scalar(select(Submission.id).where(Submission.board_id == board.id).limit(1)):
        raise InputError(f"{board.name} on {board.hardware} has submissions; to close it, load it with a past deadline")
    session.execute(delete(Board).where(Board.id == board.id))


def _open(session: Session, name: str, hardware: str, problem: Problem) -> Board:
    key = hardware_key(hardware)
    board = session.scalar(select(Board).where(Board.name == name, Board.hardware_key == key))
    if board is None:
        board = Board(name=name, hardware=hardware, hardware_key=key)
    elif (was := board.problem.rpartition("/")[2]) != problem.name:
        raise InputError(f"{name} on {hardware} is a board of {was}; give the board of {problem.name} another name")
    _describe(session, board, problem)
    return board


def _describe(session: Session, board: Board, problem: Problem) -> None:
    templates = {language.lower(): read_text(path) for language, path in problem.templates.items()}
    is_new_version = board.problem_version not in (None, problem.version)
    board.problem, board.problem_version = problem.argument, problem.version
    board.aliases = sorted({problem.name.lower(), *problem.aliases} - {board.name})
    board.summary, board.description = printable(problem.summary), printable(problem.description)
    board.templates, board.has_reference = templates, "reference.py" in problem.files
    board.caveats = [] if problem.has_judge else board.caveats or [_NO_JUDGE]
    session.add(board)
    session.flush()
    if is_new_version:
        finals.undo(session, board)
