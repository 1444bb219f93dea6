"""Finds a submission and reads its files. Nothing here runs it."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from harness.catalog import paths
from harness.catalog.problems import DEFAULT_PROBLEM, Problem, find_problem
from harness.catalog.textfile import MAX_BYTES, read_text
from harness.errors import InputError, unknown

ENTRY_FILE = "submission.py"
REFERENCE = "reference"
SOURCE_SUFFIXES = (".py", ".hip", ".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp")
MAX_FILES = 64
_PROBLEM_LINE = re.compile(r"^[ \t]*(?:#|//)[ \t]*!POPCORN[ \t]+leaderboard[ \t]+(\S+)", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Submission:
    """A snapshot, so that saving the file during a run changes nothing."""

    name: str
    argument: str
    entry_path: Path
    files: dict[str, str]

    @property
    def sha256(self) -> str:
        """Of the text for one file; of the names and texts for a folder."""
        if len(self.files) == 1:
            return hashlib.sha256(self.files[ENTRY_FILE].encode()).hexdigest()
        parts = (part for name in sorted(self.files) for part in (name, self.files[name]))
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def named_problem(self) -> Problem | None:
        source = self.files[ENTRY_FILE]
        if not (match := _PROBLEM_LINE.search(source)):
            return None
        try:
            return find_problem(match[1])
        except InputError as error:
            line = source.count("\n", 0, match.start()) + 1
            raise InputError(f"{self.entry_path}:{line}: {error}") from None


def shipped_submissions() -> dict[str, Path]:
    return {entry.parent.name: entry.parent for entry in sorted(paths.SUBMISSIONS.glob(f"*/{ENTRY_FILE}"))}


def resolve(arguments: list[str], problem_name: str | None) -> tuple[Problem, list[Submission]]:
    """The problem to run (as asked, else as the files say, else the default) and the submissions for it."""
    loaded = {argument: find_submission(argument) for argument in arguments if not _is_reference(argument)}
    if problem_name is not None:
        problem = find_problem(problem_name)
    else:
        named = {found.name: found for found in map(Submission.named_problem, loaded.values()) if found}
        if len(named) > 1:
            raise InputError(f"the submissions name different problems ({', '.join(named)}); choose with --problem")
        problem = next(iter(named.values()), None) or find_problem(DEFAULT_PROBLEM)
    for submission in loaded.values():
        if clashes := sorted(submission.files.keys() & problem.files.keys()):
            raise InputError(f"{submission.argument}: rename {clashes[0]}; {problem.name} stages a file of that name")
    return problem, [loaded.get(argument) or _reference(problem) for argument in arguments]


def find_submission(argument: str) -> Submission:
    """A file, a folder, or the name of a shipped kernel."""
    path = Path(argument)
    shipped = shipped_submissions()
    if not argument or not paths.exists(path):
        if argument.lower() not in shipped:
            if path.suffix or "/" in argument:
                raise InputError(f"{argument}: no such file or folder")
            raise InputError(f"no such file, and {unknown('shipped kernel', argument, (*shipped, REFERENCE))}")
        path = shipped[argument.lower()]
    if path.is_dir():
        return Submission(path.resolve().name, argument, path / ENTRY_FILE, read_folder(path))
    if path.suffix.lower() != ".py":
        raise InputError(f"{path}: a submission is a .py file, or a folder with {ENTRY_FILE}")
    return Submission(path.name, argument, path, {ENTRY_FILE: read_text(path)})


def read_folder(folder: Path) -> dict[str, str]:
    if not paths.exists(folder / ENTRY_FILE):
        raise InputError(f"{folder}: a submission's folder needs a {ENTRY_FILE}")
    sources = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SOURCE_SUFFIXES and not path.name.startswith(".") and path.is_file()
    ]
    if len(sources) > MAX_FILES:
        raise InputError(f"{folder}: more than the limit of {MAX_FILES} source files")
    if sum(path.stat().st_size for path in sources) > MAX_BYTES:
        raise InputError(f"{folder}: its sources are larger than the limit of {MAX_BYTES:,} bytes")
    return {path.name: read_text(path) for path in sources}


def _is_reference(argument: str) -> bool:
    # A checkout has a folder of this name, which is not a submission.
    return argument.lower() == REFERENCE and not paths.exists(Path(argument) / ENTRY_FILE)


def _reference(problem: Problem) -> Submission:
    if "reference.py" not in problem.files:
        raise InputError(f"{problem.name} has no reference")
    path = problem.files["reference.py"]
    return Submission(REFERENCE, REFERENCE, path, {ENTRY_FILE: read_text(path)})
