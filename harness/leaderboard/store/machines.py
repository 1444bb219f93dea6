"""The machines that judge, and which of them are in service."""

import dataclasses
import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session, load_only

from harness.catalog.hardware import hardware_key
from harness.errors import InputError, unknown
from harness.leaderboard.store import queue
from harness.leaderboard.store.database import now
from harness.leaderboard.store.schema import FIRST_RELEASE_SERIES, Board, Job, Machine
from harness.leaderboard.work import Description

IN_SERVICE, SET_ASIDE, OFFLINE = "in service", "set aside", "offline"
SIGN_OF_LIFE_SECONDS = 10
_SILENCE_SECONDS = 4 * SIGN_OF_LIFE_SECONDS


def register(session: Session, name: str, description: Description) -> str:
    """Takes the machine over from any earlier runner, and returns the new runner's id."""
    machine = session.get(Machine, name) or Machine(name=name)
    machine.runner, machine.seen_at = secrets.token_hex(8), now(session)
    machine.hardware = dataclasses.asdict(description.hardware)
    machine.hardware_keys = [hardware_key(key) for key in description.keys.values()]
    machine.kind, machine.problem_versions = description.hardware.kind, description.problem_versions
    machine.wants_check = machine.set_aside_for is not None
    session.add(machine)
    return machine.runner


def states(session: Session, hardware: str | None = None) -> list[tuple[Machine, str]]:
    """Lists all machines, or those with this hardware, each with its state."""
    silent_before = now(session) - _SILENCE_SECONDS
    return [
        (each, _state(each, silent_before))
        for each in session.scalars(select(Machine).order_by(Machine.name))
        if hardware is None or hardware_key(hardware) in each.hardware_keys
    ]


def _state(machine: Machine, silent_before: float) -> str:
    if machine.seen_at < silent_before:
        return OFFLINE
    if machine.set_aside_for:
        return SET_ASIDE
    return IN_SERVICE


def in_service(session: Session, hardware: str | None = None) -> int:
    return sum(state == IN_SERVICE for _, state in states(session, hardware))


def in_service_for(session: Session, board: Board) -> bool:
    """Whether any machine would take the board's jobs now."""
    return any(state == IN_SERVICE and fits(each, board) for each, state in states(session, board.hardware))


def fits(machine: Machine, board: Board) -> bool:
    """Whether the times of a machine with the board's hardware key could be ranked against those on the board."""
    if machine.problem_versions.get(board.problem, 0) > board.problem_version:
        return False
    if board.series == FIRST_RELEASE_SERIES:
        return machine.kind is None
    return board.machine_kind in (None, machine.kind)


def next_job(session: Session, machine: Machine) -> Job | None:
    """Finds the first job in the queue that this machine may take."""
    if machine.set_aside_for:
        return None
    needed = load_only(Board.hardware_key, Board.problem, Board.problem_version, Board.series, Board.machine_kind)
    boards = session.scalars(select(Board).options(needed).where(Board.hardware_key.in_(machine.hardware_keys))).all()
    # A machine has a key for every number of ranks. Each key costs an idle runner a query, and few have a board.
    keys = sorted({board.hardware_key for board in boards})
    return queue.first_in_line(session, keys, [board.id for board in boards if not fits(machine, board)])


def find(session: Session, name: str) -> Machine:
    known = {machine.name: machine for machine, _ in states(session)}
    if name not in known:
        raise InputError(unknown("machine", name, known))
    return known[name]


def ask_for_check(session: Session, name: str) -> None:
    """Asks the machine's runner for a self-check, which puts it into service or sets it aside."""
    find(session, name).wants_check = True
