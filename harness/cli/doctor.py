"""The `doctor` command."""

from rich.table import Table
from rich.text import Text

from harness.cli.text import make_console, one_line


def doctor() -> None:
    """Say what this machine can do, and how to get the rest."""
    from harness.devices.diagnosis import findings

    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for finding in findings():
        mark = Text("yes", "green") if finding.is_there else Text("no", "yellow")
        table.add_row(finding.ability, mark, one_line(finding.words))
    make_console().print(table)
