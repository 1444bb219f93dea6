"""Builds that are made once per machine, however many ranks and runs ask at the same time."""

import ctypes
import fcntl
import hashlib
import os
import platform
import re
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path

from .errors import BuildError, Unsupported
from .sources import INCLUDE, Sources

# The part of the cache for the harness's own builds, which a sandbox may read.
PREBUILT = "prebuilt"


def cache_folder() -> Path:
    if chosen := os.environ.get("MOE_ARENA_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "moe-arena"


def cached(name: str, ingredients: Iterable[str | bytes], make: Callable[[Path], None], ours: bool = False) -> Path:
    """The file that `make` writes, kept under a hash of everything that it depends on."""
    digest = hashlib.sha256(platform.machine().encode())
    for ingredient in ingredients:
        digest.update(hashlib.sha256(os.fsencode(ingredient)).digest())
    key = digest.hexdigest()[:32]
    folder = cache_folder() / (PREBUILT if ours else "") / key
    product = folder / name
    for ready in (product, Path(os.environ.get("MOE_ARENA_PREBUILT", folder)) / key / name):
        if ready.exists():
            return ready
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("w")
    except OSError as error:
        raise Unsupported(
            f"cannot write the build cache {folder.parent} ({error.strerror}); set MOE_ARENA_CACHE"
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not product.exists():
            # A build that is killed half-way must not look finished.
            partial = folder / f"partial-{name}"
            make(partial)
            partial.rename(product)
    return product


def tool_identity(program: str) -> str:
    """Changes when the tool is upgraded, and costs no process."""
    real = Path(program).resolve()
    return f"{real} {real.stat().st_size} {real.stat().st_mtime_ns}"


def run_compiler(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    log = done.stdout.decode(errors="replace")
    if done.returncode != 0:
        raise BuildError(log)
    return log


def build_library(compiler: list[str], sources: Sources, target: str = "") -> ctypes.CDLL:
    command = [*compiler, "-std=c++17", "-O3", "-shared", f"-I{INCLUDE}"]

    def make(library: Path) -> None:
        run_compiler([*command, *map(str, sources.paths), *sources.flags, "-o", str(library)], sources.folder)

    ingredients = [tool_identity(command[0]), target, *command, *sources.ingredients(INCLUDE / "on_cuda")]
    return ctypes.CDLL(str(cached("library.so", ingredients, make)))


def processor_identity() -> str:
    """For builds with -march=native, since a home folder can be shared by unlike machines."""
    found = re.search(r"^(flags|Features)\s*:.*$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[0] if found else ""
