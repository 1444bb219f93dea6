"""Finds the expert ids in a table as people and spreadsheets save it."""

import csv
import re

_SEPARATORS = "\t;,|"
# Whole numbers, also as numpy and spreadsheets write them: 3.0, 3,00 or 3.000000e+00.
_NUMBER = re.compile(r"[+-]?\d{1,12}([.,]\d*)?(e[+-]?\d{1,2})?", re.IGNORECASE)
_ONE_OR_A_THOUSAND = re.compile(r"[1-9]\d?[.,]\d{3}")
# Not a spreadsheet's error, such as #REF! or #N/A.
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")
_EXPERT_COLUMN = re.compile(r"(?!.*(weight|score|prob|count|num)).*(expert|top|slot).*|[ek]?[ _]?\d+", re.IGNORECASE)


def parse_table(text: str, top_k: int, name: str) -> tuple[list[list[int]], list[int]]:
    """The rows, and the line that each stands on. Lines before the first row of numbers are titles or the header."""
    numbered = enumerate(_COMMENT.sub("", text).split("\n"), 1)
    lines = [(number, line) for number, line in numbered if re.search(r"\w", line)]
    separator = next((mark for mark in _SEPARATORS if lines and mark in re.sub(r'"[^"]*"', "", lines[-1][1])), None)
    header: list[str] = []
    columns: list[int] = []
    rows: list[list[int]] = []
    places = []
    for number, line in lines:
        place = f"{name}:{number}"
        cells = _cells(line, separator, place)
        if not rows and not _is_data(cells, header):
            header = cells
            continue
        if cells == header:
            continue
        if not rows:
            columns, width = _expert_columns(header, cells, top_k, place), len(cells)
        if len(cells) <= columns[-1] or len(cells) > max(width, len(header)):
            raise ValueError(f"{place}: expected {max(width, columns[-1] + 1)} values, found {len(cells)}")
        rows.append([_expert(cells[column], place) for column in columns])
        places.append(number)
    return rows, places


def _cells(line: str, separator: str | None, place: str) -> list[str]:
    line = re.sub(r"[\[\]]", "", re.sub(r"^\s*\((.*[,\s].*)\),?\s*$", r"\1", line)).replace("−", "-")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if separator else line.split()
    except csv.Error as error:
        raise ValueError(f"{place}: {error}") from None
    cells = [cell.strip().strip("\"'").strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str], header: list[str]) -> bool:
    """A row with a typo in it is still a row, and must not pass for a header."""
    numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells)
    # pandas heads a table ",0,1,2": an unnamed index, then numbered columns.
    is_numbered = (
        len(cells) > 1 and not _NUMBER.fullmatch(cells[0]) and cells[1:] == list(map(str, range(len(cells) - 1)))
    )
    return numbers > 0 and not (is_numbered and not header) and (len(cells) == len(header) or 2 * numbers >= len(cells))


def _expert_columns(header: list[str], first_row: list[str], top_k: int, place: str) -> list[int]:
    named = [column for column, title in enumerate(header) if _EXPERT_COLUMN.fullmatch(title)]
    filled = [column for column, cell in enumerate(first_row) if cell]
    is_headed = len(header) >= len(first_row) and bool(named)
    columns = named if is_headed else filled
    if len(columns) == top_k:
        return columns
    raise ValueError(
        f"{place}: experts_per_token is {top_k}, but this row has {len(columns)} expert ids; "
        "if some columns are not experts, head the others expert_0, expert_1, …"
    )


def _expert(cell: str, place: str) -> int:
    if _ONE_OR_A_THOUSAND.fullmatch(cell):
        raise ValueError(
            f"{place}: {cell!r} could be read in two ways; write expert ids without separators or decimals"
        )
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else 0.5
    if not value.is_integer() or abs(value) > 2**31:
        raise ValueError(f"{place}: {cell[:40]!r} is not an expert id")
    return int(value)
