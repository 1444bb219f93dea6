"""Files that a command writes for its user."""

import os
from pathlib import Path

from harness.errors import InputError


def check_writable(path: Path) -> None:
    """Called before a run, so that its result is not lost at the end."""
    if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, these never raise
        raise InputError(f"{path}: is a folder")
    if not os.path.isdir(path.parent):  # noqa: PTH112
        raise InputError(f"{path}: the folder {path.parent} does not exist")
    if not os.access(path if os.access(path, os.F_OK) else path.parent, os.W_OK):
        raise InputError(f"{path}: no permission to write it")


def write(path: Path, text: str, *, overwrite: bool) -> None:
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} already exists; choose another name with --output, or pass --force") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make this folder: {error.strerror}") from None
