"""Compiles a submission's native sources into a library with a C interface."""

import ctypes
import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from .cache import cached, run_compiler, tool_identity
from .errors import Unsupported

INCLUDE = Path(__file__).parent / "include"
_INCLUDED_FILE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def build(*sources: str | Path, flags: Sequence[str] = ()) -> ctypes.CDLL:
    """Builds C++ sources, once per machine, and loads them. A relative path starts at the caller's file."""
    folder = Path(sys._getframe(1).f_globals.get("__file__", "./unnamed")).resolve().parent
    paths = [folder / source for source in sources]
    command = [*cxx_compiler(), "-std=c++17", "-O3", "-fPIC", "-shared", "-pthread", f"-I{INCLUDE}"]

    def make(library: Path) -> None:
        run_compiler([*command, *map(str, paths), *flags, "-o", str(library)], folder)

    target = platform.machine() + (_processor_features() if any("native" in flag for flag in flags) else "")
    ingredients: list[str | bytes] = [
        tool_identity(command[0]),
        target,
        *command,
        *flags,
        *source_texts(paths, include_folders(flags, folder)),
    ]
    return ctypes.CDLL(str(cached("library.so", ingredients, make)))


def cxx_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ("c++", "g++", "clang++"):
        if program := shutil.which(name):
            return [program, *chosen[1:]]
    missing = f"CXX names {chosen[0]}, which is not installed" if chosen else "no C++ compiler is installed"
    raise Unsupported(
        f"{missing}; install g++ (`apt install g++` or `dnf install gcc-c++`), or point CXX at a compiler"
    )


def include_folders(flags: Sequence[str], folder: Path) -> list[Path]:
    return [INCLUDE, *(folder / flag[2:] for flag in flags if flag.startswith("-I"))]


def source_texts(sources: Sequence[Path], folders: Sequence[Path]) -> Iterator[bytes]:
    """The sources and the headers that they reach, system headers aside."""
    pending = [source.resolve() for source in sources]
    for path in pending:
        text = path.read_bytes()
        yield text
        for name in _INCLUDED_FILE.findall(text):
            places = (place / os.fsdecode(name) for place in (path.parent, *folders))
            header = next((place.resolve() for place in places if place.is_file()), None)
            if header and header not in pending:
                pending.append(header)


def _processor_features() -> str:
    found = re.search(r"^(flags|Features)\s*:.*$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[0] if found else ""
