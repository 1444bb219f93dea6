"""Supplies nameless files to a Python that was built against an old C library, as conda's and uv's are."""

import ctypes
import fcntl
import os

# Linux's numbers, which are the same on every processor.
_OS_CONSTANTS = {"MFD_CLOEXEC": 1, "MFD_ALLOW_SEALING": 2}
_FCNTL_CONSTANTS = {"F_ADD_SEALS": 1033, "F_SEAL_SHRINK": 2, "F_SEAL_GROW": 4}


def supply_if_missing() -> None:
    """Adds `os.memfd_create` and its constants, for the harness and for submissions alike."""
    for name, value in {"memfd_create": _memfd_create, **_OS_CONSTANTS}.items():
        vars(os).setdefault(name, value)
    for name, value in _FCNTL_CONSTANTS.items():
        vars(fcntl).setdefault(name, value)


def _memfd_create(name: str, flags: int = _OS_CONSTANTS["MFD_CLOEXEC"]) -> int:
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(os.fsencode(name), flags)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
