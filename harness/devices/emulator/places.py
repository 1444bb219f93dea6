"""Turns an address in an emulated kernel into the author's file and line."""

import ctypes
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path


class _Module(ctypes.Structure):
    _fields_ = (("path", ctypes.c_char_p), ("base", ctypes.c_void_p), ("symbol", ctypes.c_void_p * 2))


def authors_line(addresses: Iterable[int | None], folder: Path) -> str:
    """` at FILE:LINE` for the first address that was inlined from a file in `folder`, or nothing."""
    for address in filter(None, addresses):
        for name, line in _inlined_from(address):
            # The library may have been built, and cached, while the files lay in another folder.
            if (folder / name).is_file():
                return f" at {folder / name}:{line}"
    return ""


def _inlined_from(address: int) -> list[tuple[str, str]]:
    module, tool = _Module(), shutil.which("addr2line")
    if not tool or not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(module)):
        return []
    command = [tool, "--inlines", "--basenames", "-e", module.path, hex(address - module.base)]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stdout
    return re.findall(r"^(.+):([1-9]\d*)", listing, re.MULTILINE)
