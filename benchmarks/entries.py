"""The entries in tests/entries, as the tests and the benchmarks run them."""

import shutil
from pathlib import Path

from harness.catalog.paths import ROOT, SUBMISSIONS

ENTRIES = ROOT / "tests/entries"
CLOCK_ATTEMPTS = sorted(path.stem for path in ENTRIES.glob("clock/*.py"))


def problem_of(entry: Path) -> str:
    return "dispatch-combine" if "class AllToAll" in entry.read_text() else "all2all"


def cpu_simd_with(addition: str, folder: Path) -> str:
    """Makes a copy of cpu_simd in that folder, with more code at its end."""
    shutil.copytree(SUBMISSIONS / "cpu_simd", folder)
    shutil.copy(ENTRIES / "takeover.py", folder)
    with (folder / "submission.py").open("a", encoding="utf-8") as file:
        file.write(f"\n\n{addition}")
    return str(folder)


def clock_attempt(name: str, parent: Path) -> str:
    return cpu_simd_with((ENTRIES / f"clock/{name}.py").read_text(encoding="utf-8"), parent / name)
