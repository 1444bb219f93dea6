"""Turns a submission's folder into one file."""

import ast

from harness.catalog.submissions import ENTRY_FILE, Submission
from harness.errors import InputError

_UNPACK = '''

def _unpack_files(files):
    """Put the packed sources in a folder of their own, and make this file seem to lie among them."""
    import atexit, pathlib, shutil, sys, tempfile

    folder = pathlib.Path(tempfile.mkdtemp(prefix="packed-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    sys.path.insert(0, str(folder))
    return str(folder / "submission.py")


__file__ = _unpack_files(_PACKED_FILES)

'''


def pack(submission: Submission) -> str:
    source = submission.files[ENTRY_FILE]
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise InputError(f"{submission.entry_path}:{error.lineno}: {error.msg}") from None
    others = {name: text for name, text in submission.files.items() if name != ENTRY_FILE}
    if not others:
        return source
    table = "".join(f"    {name!r}: (\n{_literal_lines(text)}    ),\n" for name, text in others.items())
    lines = source.rstrip("\n").split("\n")
    head = _lines_that_must_stay_first(module, lines)
    return "\n".join([*lines[:head], "", f"_PACKED_FILES = {{\n{table}}}\n{_UNPACK}", *lines[head:], ""])


def _literal_lines(text: str) -> str:
    return "".join(f"        {line!r}\n" for line in text.splitlines(keepends=True) or [""])


def _lines_that_must_stay_first(module: ast.Module, lines: list[str]) -> int:
    """Leading comments (`#!POPCORN` among them), the docstring and `__future__` imports."""
    head = next((number for number, line in enumerate(lines) if line.strip()[:1] not in ("#", "")), len(lines))
    for position, statement in enumerate(module.body):
        is_docstring = position == 0 and ast.get_docstring(module) is not None
        if not (is_docstring or (isinstance(statement, ast.ImportFrom) and statement.module == "__future__")):
            break
        head = statement.end_lineno or head
    return head
