"""The organiser's commands. They work on the database itself, whether or not the server is running.

Each imports the store only once it runs, so that the command line starts without the `server` extra.
"""

import typer

from harness.cli.admin import boards, copies, entries, machines, users

app = typer.Typer(help="The organiser's commands for a leaderboard.", no_args_is_help=True)
app.command("load")(boards.load)
app.command("boards")(boards.list_boards)
app.command("remove-board")(boards.remove_board)
app.command("rejudge")(boards.rejudge)
app.command("final")(boards.final)
app.command("add-user")(users.add_user)
app.command("new-token")(users.new_token)
app.command("revoke")(users.revoke)
app.command("users")(users.list_users)
app.command("invite")(users.invite)
app.command("review")(entries.review)
app.command("show")(entries.show)
app.command("approve")(entries.approve)
app.command("disqualify")(entries.disqualify)
app.command("machines")(machines.list_machines)
app.command("check-machine")(machines.check_machine)
app.command("move-boards")(machines.move_boards)
app.command("export")(copies.export_board)
app.command("backup")(copies.back_up)
app.command("restore")(copies.restore)
