"""Rankings and submissions as rows, and rows as CSV or JSON."""

import csv
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from harness.leaderboard.settings import MAX_PAGE
from harness.leaderboard.store import rankings
from harness.leaderboard.store.schema import Board, Submission
from harness.leaderboard.text import iso_moment
from harness.views.text import spreadsheet_cell

Row = dict[str, Any]
_SHARED = ("board", "hardware", "submission_id", "user", "file_name", "submitted_at", "problem_version", "score_ns")
RANKING_COLUMNS = ("rank", "tied", *_SHARED, "low_ns", "high_ns", "final", "note", "cases")
SUBMISSION_COLUMNS = (*_SHARED, "mode", "sha256", "state", "verdict", "message", "review", "withdrawn", "disqualified")


def ranking_rows(session: Session, board: Board) -> Iterator[Row]:
    for offset in range(0, rankings.size(session, board), MAX_PAGE):
        for row in rankings.ranking(session, board, MAX_PAGE, offset):
            entry = row.submission_id, row.user_name, row.file_name, iso_moment(row.created_at), board.problem_version
            figures = row.score_ns, row.low_ns, row.high_ns, row.is_final, row.note, row.cases
            values = row.rank, row.is_tied, board.name, board.hardware, *entry, *figures
            yield dict(zip(RANKING_COLUMNS, values, strict=True))


def submission_rows(session: Session, board: Board) -> Iterator[Row]:
    query = select(Submission).where(Submission.board_id == board.id, Submission.user_id.is_not(None))
    query = query.options(*map(joinedload, (Submission.user, Submission.job, Submission.result)))
    for each in session.scalars(query.order_by(Submission.id).execution_options(yield_per=MAX_PAGE)):
        entry = each.id, each.user and each.user.name, each.file_name, iso_moment(each.created_at), each.problem_version
        outcome = (each.result.verdict, each.result.message) if each.result else (None, None)
        marks = each.review, each.withdrawn_at is not None, each.disqualified_for
        values = board.name, board.hardware, *entry, each.score_ns, each.mode, each.sha256, each.job.state
        yield dict(zip(SUBMISSION_COLUMNS, (*values, *outcome, *marks), strict=True))


def write_csv(file: TextIO, columns: Iterable[str], rows: Iterable[Row]) -> None:
    writer = csv.writer(file)
    writer.writerow(columns)
    writer.writerows([_cell(value) for value in row.values()] for row in rows)


def write_json(file: TextIO, rows: Iterable[Row]) -> None:
    """Row by row, so that a large board need not fit into memory."""
    file.write("[")
    for position, row in enumerate(rows):
        file.write(f"{',' * (position > 0)}\n  {json.dumps(row)}")
    file.write("\n]\n")


def _cell(value: object) -> object:
    if isinstance(value, list | bool):
        return json.dumps(value)
    return spreadsheet_cell(value) if isinstance(value, str) else value
