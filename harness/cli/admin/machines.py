"""The machines that judge, and which boards they judge."""

from typing import Annotated

import typer

from harness.cli.admin.shared import (
    BestOption,
    GpuOption,
    NameArgument,
    reading,
    say,
    say_queued,
    show_notices,
    show_table,
    writing,
)
from harness.cli.serving import DatabaseOption, DataOption
from harness.leaderboard.settings import DEFAULT_DATA


def list_machines(data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """List the machines, their kinds, and why any is set aside."""
    with reading(data, database) as session:
        from harness.leaderboard import notices
        from harness.leaderboard.store import machines

        rows = [
            (each.name, each.hardware["key"], state, each.set_aside_for or "", each.kind or "")
            for each, state in machines.states(session)
        ]
        show_table(("machine", "hardware", "state", "reason", "kind"), rows)
        show_notices(notices.about_machines(session))


def check_machine(name: NameArgument, data: DataOption = DEFAULT_DATA, database: DatabaseOption = None) -> None:
    """Have a machine check itself, which puts it back into service if it passes."""
    with writing(data, database) as session:
        from harness.leaderboard.store import machines

        machines.ask_for_check(session, name)
    say(f"{name} will check itself; see `admin machines`.")


def move_boards(
    machine: Annotated[str, typer.Argument(metavar="MACHINE", help="One of the new kind, from `admin machines`.")],
    board: Annotated[
        str | None, typer.Argument(metavar="[BOARD]", help="Default: all that are in use and ranked on another kind.")
    ] = None,
    gpu: GpuOption = None,
    best: BestOption = False,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
) -> None:
    """Begin rankings anew on a machine's kind and with its anchor, and queue their entries again."""
    with writing(data, database) as session:
        from harness.leaderboard.store import boards, machines, moderation

        target = machines.find(session, machine)
        chosen = boards.on_other_kinds(session, target) if board is None else [boards.find(session, board, gpu)]
        queued = {}
        for each in chosen:
            boards.move(session, each, target)
            queued[each] = moderation.rejudge(session, each, best)
    say_queued(queued)
    say(f"Now ranked on {target.kind}." if chosen else f"No board in use is ranked on another kind than {machine}'s.")
