"""Reads a text file as people save it."""

import ast
import codecs
from pathlib import Path

from harness.errors import InputError

MAX_BYTES = 1 << 20


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """The file's text with `\\n` line ends, from UTF-8 (with or without a mark), UTF-16 or Windows-1252."""
    raw = read_bytes(path, max_bytes)
    encodings = ["utf-16"] if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{path}: not a text file")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if len(raw) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes:,} bytes")
    return raw


def parse_python(text: str, path: Path) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError as error:
        raise InputError(f"{path}:{error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{path}: nested too deeply for Python") from None
