"""The command line: `python eval.py` in a checkout, `moe-arena` once installed."""

import contextlib
import io
import os
import signal
import sys
from typing import NoReturn

import typer

from harness.cli import admin, authoring, compiling, doctor, projecting, running, serving, submitting, sweeping
from harness.cli.text import harmless
from harness.errors import InputError, RunFailure
from harness.popcorn import evaluator

BAD_INPUT, FAULT = 2, 3

app = typer.Typer(
    help="Check, time and rank multi-GPU communication kernels.",
    epilog="Exit codes: 0 pass, 1 the submission failed, 2 bad usage or input, 3 a fault of the harness or machine.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("test")(running.test)
app.command("benchmark")(running.benchmark)
app.command("leaderboard")(running.leaderboard)
app.command("profile")(running.profile)
app.command("compare")(running.compare)
app.command("sweep")(sweeping.sweep)
app.command("project")(projecting.project)
app.command("list")(authoring.list_everything)
app.command("new")(authoring.new)
app.command("pack")(authoring.pack)
app.command("compile")(compiling.compile_kernels)
app.command("doctor")(doctor.doctor)
app.command("submit")(submitting.submit)
app.command("serve")(serving.serve)
app.command("runner")(serving.run_jobs)
app.add_typer(admin.app, name="admin")


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    code = evaluator.run(sys.argv[1:]) if evaluator.is_called(sys.argv[1:]) else _run()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    # Everything is closed by now, and unloading torch would take longer than a small test.
    os._exit(code)


def _run() -> int:
    try:
        app()
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except InputError as error:
        print(f"error: {harmless(str(error))}", file=sys.stderr, flush=True)
        return BAD_INPUT
    except (OSError, ImportError, RunFailure) as error:
        print(f"fault: {harmless(str(error))}", file=sys.stderr, flush=True)
        return FAULT
    return 0
