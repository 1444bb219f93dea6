"""Opening boards, and running their entries and finals again."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from harness.catalog.competition import load_competition
from harness.cli.admin.shared import (
    BestOption,
    BoardArgument,
    FileArgument,
    GpuOption,
    reading,
    say,
    say_queued,
    show_notices,
    show_table,
    writing,
)
from harness.cli.serving import DatabaseOption, DataOption
from harness.errors import InputError
from harness.judge.request import MAX_SUBMISSIONS
from harness.leaderboard.settings import DEFAULT_DATA, HEAT_SIZE
from harness.leaderboard.text import moment
from harness.views.figures import counted

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from harness.leaderboard.store.schema import Board

_HEADERS = "board", "hardware", "problem", "deadline", "ranked", "queued"


def load(file: FileArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Open or update the boards of a competition file."""
    competition = load_competition(file)
    with writing(data, database, create=True) as session:
        from harness.leaderboard import notices
        from harness.leaderboard.store import boards

        rows = [_row(session, board) for board in boards.load(session, competition)]
        to_do = notices.about_boards(session)
    show_table(_HEADERS, rows)
    show_notices(to_do)


def list_boards(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the boards, with their deadlines and queues, and what needs doing."""
    with reading(data, database) as session:
        from harness.leaderboard import notices
        from harness.leaderboard.store import boards

        show_table(_HEADERS, [_row(session, board) for board in boards.every(session)])
        show_notices(notices.about_boards(session) + notices.about_machines(session))


def remove_board(
    board: BoardArgument, gpu: GpuOption = None, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None
) -> None:
    """Remove a board that has no submissions."""
    with writing(data, database) as session:
        from harness.leaderboard.store import boards

        boards.remove(session, found := boards.find(session, board, gpu))
    say(f"Removed {found.name} on {found.hardware}.")


def rejudge(
    board: Annotated[str | None, typer.Argument(metavar="[BOARD]", help="With --outdated: every open board.")] = None,
    gpu: GpuOption = None,
    best: BestOption = False,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Only the entries that an upgrade or a move took out of the ranking.")
    ] = False,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Run ranked entries again, on the installed version of their problem."""
    if board is None and not outdated:
        raise InputError("name a BOARD, or pass --outdated for all open boards")
    with writing(data, database) as session:
        from harness.leaderboard.store import boards, moderation

        if board is None:
            chosen = [each for each in boards.every(session) if not each.is_over(time.time())]
        else:
            chosen = [boards.find(session, board, gpu)]
        queued = {}
        for each in chosen:
            boards.catch_up(session, each)
            queued[each] = moderation.rejudge(session, each, best, outdated)
    if board is None:
        say_queued({each: count for each, count in queued.items() if count})
    say(f"Queued {counted(sum(queued.values()), 'entry', 'entries')}.")


def final(
    board: BoardArgument,
    gpu: GpuOption = None,
    heat_size: Annotated[
        int, typer.Option(metavar="N", min=1, max=MAX_SUBMISSIONS, help="Entries that run side by side.")
    ] = HEAT_SIZE,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Run a board's final again. The first begins by itself after the deadline."""
    with writing(data, database) as session:
        from harness.leaderboard.store import boards, finals

        found = boards.find(session, board, gpu)
        if obstacle := finals.obstacle(session, found, time.time()):
            raise InputError(f"no final of {found.name} on {found.hardware} can begin: {obstacle}")
        count = len(finals.begin(session, found, heat_size))
    say(f"Queued {counted(count, 'heat', 'heats')}.")


def _row(session: "Session", board: "Board") -> tuple[str, ...]:
    from harness.leaderboard.store import queue, rankings

    deadline = "none" if board.deadline is None else moment(board.deadline)
    return (
        f"{board.name} (by invitation)" if board.by_invitation else board.name,
        board.hardware,
        f"{board.problem}, version {board.problem_version}",
        f"{deadline} (passed)" if board.is_over(time.time()) else deadline,
        str(rankings.size(session, board)),
        str(queue.length(session, board)),
    )
