"""The organiser's commands. They work on the database itself, whether or not the server is running."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from harness.catalog import paths
from harness.catalog.competition import load_competition
from harness.cli import files
from harness.cli.serving import DatabaseOption, DataOption, connected
from harness.cli.text import duration, make_console, one_line
from harness.errors import InputError
from harness.judge.request import MAX_SUBMISSIONS
from harness.leaderboard.settings import DEFAULT_DATA, HEAT_SIZE, SQLITE_FILE
from harness.leaderboard.text import moment

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from harness.leaderboard.store.schema import Board

UserArgument = Annotated[str, typer.Argument(metavar="NAME")]
BoardArgument = Annotated[str, typer.Argument(metavar="BOARD")]
IdArgument = Annotated[int, typer.Argument(metavar="ID", help="Of a submission.")]
FileArgument = Annotated[Path, typer.Argument(metavar="FILE")]
GpuOption = Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the board has several.")]

app = typer.Typer(help="The organiser's commands for a leaderboard.", no_args_is_help=True)


class Format(str, Enum):
    CSV = "csv"
    JSON = "json"


@app.command()
def load(file: FileArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Open or update the boards of a competition file."""
    competition = load_competition(file)
    with _writing(data, database, create=True) as session:
        from harness.leaderboard.store import boards

        rows = _board_rows(session, boards.load(session, competition))
    _show(_BOARD_HEADERS, rows)


@app.command("boards")
def list_boards(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the boards, with their deadlines and queues."""
    with _reading(data, database) as session:
        from harness.leaderboard.store import boards

        _show(_BOARD_HEADERS, _board_rows(session, boards.every(session)))


@app.command()
def remove_board(
    board: BoardArgument, gpu: GpuOption = None, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None
) -> None:
    """Remove a board that has no submissions."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import boards

        boards.remove(session, found := boards.find(session, board, gpu))
    _say(f"Removed {found.name} on {found.hardware}.")


@app.command()
def add_user(
    name: UserArgument,
    admin: Annotated[bool, typer.Option("--admin", help="Sees all code and logs, and has no quota.")] = False,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Add a user, and print their token on the last line."""
    with _writing(data, database, create=True) as session:
        from harness.leaderboard.store import users

        token = users.add(session, name, admin)
    _say(f"Added {name}. Their token, shown only now:", token)


@app.command()
def new_token(name: UserArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Replace a user's lost or revoked token."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import users

        token = users.renew_token(user := users.find(session, name))
    _say(f"The new token of {user.name}, shown only now:", token)


@app.command()
def revoke(name: UserArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Revoke a user's token. Their entries stay."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import users

        users.revoke(user := users.find(session, name))
    _say(f"Revoked the token of {user.name}.")


@app.command("users")
def list_users(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the users."""
    with _reading(data, database) as session:
        from harness.leaderboard.store import users

        rows = [
            (
                user.name,
                "admin" if user.is_admin else "author",
                moment(user.created_at),
                "revoked" * bool(user.revoked_at),
            )
            for user in users.everyone(session)
        ]
    _show(("name", "role", "added", "token"), rows)


@app.command()
def invite(
    names: Annotated[list[str], typer.Argument(metavar="BOARD...")],
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Print a code with which one user can join closed boards."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import boards, users

        names = sorted({boards.named(session, name)[0].name for name in names})
        code = users.invite(session, names)
    _say(f"An invitation to {', '.join(names)}:", code)


@app.command()
def review(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the flagged entries, which do not count until they are approved."""
    with _reading(data, database) as session:
        from harness.leaderboard.store import moderation

        for entry in (entries := moderation.flagged(session)):
            author, board = entry.user.name if entry.user else "", f"{entry.board.name} on {entry.board.hardware}"
            _say(f"{entry.id}: {entry.file_name} by {author}, {board}, {duration(entry.score_ns)}")
            _say(*(f"    {flag}" for flag in moderation.flags_of(session, entry)))
    _say("Read one with `admin show ID`, then `approve` or `disqualify` it." if entries else "Nothing is flagged.")


@app.command()
def show(submission: IdArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Print a submission's code, with control characters spelt out."""
    with _reading(data, database) as session:
        from harness.leaderboard.store import submissions

        source = submissions.find(session, submission).source
        _say(*(source.text.removesuffix("\n").split("\n") if source else ["# The problem's reference."]))


@app.command()
def approve(submission: IdArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Let a flagged or disqualified entry count."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import moderation, submissions

        moderation.approve(session, submissions.find(session, submission))
    _say(f"Approved submission {submission}.")


@app.command()
def disqualify(
    submission: IdArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Shown on the entry's page.")],
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Take an entry out of the ranking. Its author's next best takes its place."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import moderation, submissions

        moderation.disqualify(session, submissions.find(session, submission), reason)
    _say(f"Disqualified submission {submission}.")


@app.command()
def rejudge(
    board: BoardArgument,
    gpu: GpuOption = None,
    best: Annotated[bool, typer.Option("--best", help="Only each author's best entry.")] = False,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Run a board's ranked entries again."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import boards, moderation

        count = moderation.rejudge(session, boards.find(session, board, gpu), best)
    _say(f"Queued {count:,} {'entry' if count == 1 else 'entries'}.")


@app.command()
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
    with _writing(data, database) as session:
        from harness.leaderboard.store import boards, finals

        found = boards.find(session, board, gpu)
        if obstacle := finals.obstacle(session, found, time.time()):
            raise InputError(f"no final of {found.name} on {found.hardware} can begin: {obstacle}")
        count = len(finals.begin(session, found, heat_size))
    _say(f"Queued {count:,} heat{'s' * (count != 1)}.")


@app.command("machines")
def list_machines(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the machines, and why any is set aside."""
    with _reading(data, database) as session:
        from harness.leaderboard.store import machines

        rows = [
            (each.name, each.hardware["key"], state, each.set_aside_for or "")
            for each, state in machines.states(session)
        ]
    _show(("machine", "hardware", "state", "reason"), rows)


@app.command()
def check_machine(name: UserArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Have a machine check itself, which puts it back into service if it passes."""
    with _writing(data, database) as session:
        from harness.leaderboard.store import machines

        machines.ask_for_check(session, name)
    _say(f"{name} will check itself; see `admin machines`.")


@app.command("export")
def export_board(
    board: BoardArgument,
    gpu: GpuOption = None,
    everything: Annotated[bool, typer.Option("--all", help="Every submission, not the ranking.")] = False,
    kind: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="Default: by the output's name, else csv.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: print it.")] = None,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Write a ranking, or all of a board's submissions, as CSV or JSON."""
    if output:
        files.check_writable(output)
    with _reading(data, database) as session:
        from harness.leaderboard import export
        from harness.leaderboard.store import boards

        found = boards.find(session, board, gpu)
        rows = (export.submission_rows if everything else export.ranking_rows)(session, found)
        with output.open("w", encoding="utf-8", newline="") if output else contextlib.nullcontext(sys.stdout) as file:
            if kind == Format.JSON or (kind is None and output and output.suffix.lower() == ".json"):
                export.write_json(file, rows)
            else:
                export.write_csv(file, export.SUBMISSION_COLUMNS if everything else export.RANKING_COLUMNS, rows)


@app.command("backup")
def back_up(file: FileArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Copy everything into a new SQLite file, while the leaderboard runs."""
    files.check_writable(file)
    if file.exists():
        raise InputError(f"{file} already exists; a backup never replaces a file")
    with connected(data, database) as store:
        from harness.leaderboard.store import backup

        backup.back_up(store, file)
    _say(f"Wrote {file}.")


@app.command()
def restore(file: FileArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Fill an empty database, of either kind, from a backup."""
    with connected(data, database, create=True) as store:
        from harness.leaderboard.store import backup

        backup.restore(file, store)
    _say(f"Restored {file} into {store.name}.")


@contextlib.contextmanager
def _reading(data: Path, database: str | None) -> Iterator["Session"]:
    with connected(data, database) as store, store.read() as session:
        yield session


@contextlib.contextmanager
def _writing(data: Path, database: str | None, create: bool = False) -> Iterator["Session"]:
    is_new = not (database or paths.exists(data / SQLITE_FILE))
    with connected(data, database, create) as store, store.write() as session:
        if is_new:
            _say(f"Began a new leaderboard in {data}.")
        yield session


_BOARD_HEADERS = "board", "hardware", "problem", "deadline", "ranked", "queued"


def _board_rows(session: "Session", listed: list["Board"]) -> list[tuple[str, ...]]:
    from harness.leaderboard.store import queue, rankings

    return [
        (
            board.name + " (by invitation)" * board.by_invitation,
            board.hardware,
            f"{board.problem}, version {board.problem_version}",
            "none" if board.deadline is None else moment(board.deadline) + " (passed)" * board.is_over(time.time()),
            str(rankings.size(session, board)),
            str(queue.length(session, board)),
        )
        for board in listed
    ]


def _show(headers: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*map(one_line, row))
    make_console().print(table)


def _say(*lines: str) -> None:
    for line in lines:
        print(one_line(line))
