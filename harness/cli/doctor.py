"""The `doctor` command."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from harness.cli.text import make_console, one_line

if TYPE_CHECKING:
    from harness.devices.diagnosis import Finding

_ABILITY_WIDTH = 26


def doctor() -> None:
    """Try what a run needs, and say how to get what is missing."""
    console = make_console()
    # Row by row, since a trial takes seconds.
    for finding in examine():
        row = Table.grid(padding=(0, 2))
        row.add_column(width=_ABILITY_WIDTH)
        row.add_column(width=len("yes"))
        row.add_column(overflow="fold")
        mark = Text("yes", "green") if finding.is_there else Text("no", "yellow")
        row.add_row(finding.ability, mark, one_line(finding.words))
        console.print(row)


def examine() -> Iterator["Finding"]:
    from harness.cli import trials
    from harness.devices import diagnosis

    yield from diagnosis.what_is_installed()
    yield from trials.try_all()
    # Last, since this process keeps a context on every GPU that it copies between.
    yield from diagnosis.links_between_gpus()
