"""Compiles a submission's native sources into a library with a C interface."""

import ctypes
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import gpu, spans
from .cache import build_library, processor_identity
from .errors import Unsupported
from .sources import Sources, with_line_mark

GPU_SUFFIXES = (".hip", ".cu")


def build(*sources: str | Path, flags: Sequence[str] = (), hip: str | None = None) -> ctypes.CDLL:
    """Builds C++ or HIP sources, once per machine, and loads them. A relative path starts at the caller's file.

    `hip` is HIP source as text, for a submission that is one file.
    """
    caller = Path(sys._getframe(1).f_globals.get("__file__", "./unnamed")).resolve()
    paths = [caller.parent / source for source in sources]
    with tempfile.TemporaryDirectory() as scratch:
        if hip is not None:
            paths.append(Path(scratch) / "inline.hip")
            paths[-1].write_text(with_line_mark(hip, caller), encoding="utf-8")
        wanted = Sources(caller.parent, paths, flags)
        if any(path.suffix in GPU_SUFFIXES for path in paths):
            return spans.attach(gpu.required().build(wanted))
        target = processor_identity() if any("native" in flag for flag in flags) else ""
        return spans.attach(build_library([*cxx_compiler(), "-fPIC", "-pthread"], wanted, target))


def cxx_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ("c++", "g++", "clang++"):
        if program := shutil.which(name):
            return [program, *chosen[1:]]
    missing = f"CXX names {chosen[0]}, which is not installed" if chosen else "no C++ compiler is installed"
    raise Unsupported(
        f"{missing}; install g++ (`apt install g++` or `dnf install gcc-c++`), or point CXX at a compiler"
    )
