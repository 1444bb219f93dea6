"""A 32-bit word in shared memory that one process sets and others wait for."""

import ctypes
import fcntl
import mmap
import os
import platform
import time

import numpy as np

_FUTEX_CALL = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221}
_WAIT, _WAKE = 0, 1
_EVERYONE = 2**31 - 1
_SEAL_FUTURE_WRITE = 0x10
_SPIN_SECONDS = 0.05
_syscall = ctypes.CDLL(None).syscall
_syscall.argtypes = [ctypes.c_long, ctypes.c_void_p, ctypes.c_long, ctypes.c_long, ctypes.c_void_p]


def is_supported() -> bool:
    return platform.system() == "Linux" and platform.machine() in _FUTEX_CALL


class Word:
    def __init__(self, descriptor: int, *, writable: bool) -> None:
        self._map = mmap.mmap(descriptor, mmap.PAGESIZE, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ)
        self._cell = memoryview(self._map).cast("I")
        self._address = np.frombuffer(self._map, np.uint8).ctypes.data
        self._call = _FUTEX_CALL[platform.machine()]
        self._timeout = (ctypes.c_long * 2)()

    @property
    def value(self) -> int:
        return self._cell[0]

    def set(self, value: int) -> None:
        self._cell[0] = value
        _syscall(self._call, self._address, _WAKE, _EVERYONE, None)

    def wait_for(self, value: int, seconds: float, spin: bool) -> bool:
        """Whether the word took the value. It may give up early; callers loop."""
        cell = self._cell
        if spin:
            until = time.monotonic() + min(seconds, _SPIN_SECONDS)
            while cell[0] != value and time.monotonic() < until:
                pass
        elif (seen := cell[0]) != value:
            self._timeout[:] = divmod(int(seconds * 1e9), 10**9)
            _syscall(self._call, self._address, _WAIT, seen, self._timeout)
        return cell[0] == value


def new_page(name: str) -> int:
    """A page that cannot be shrunk, which would kill whoever has it mapped."""
    descriptor = os.memfd_create(name, os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(descriptor, mmap.PAGESIZE)
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    return descriptor


def forbid_new_writers(descriptor: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, _SEAL_FUTURE_WRITE)
