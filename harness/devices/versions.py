"""Which releases of torch and Triton the emulator and `compile` are tested on. Both replace private parts of them."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from harness.kit.errors import Unsupported


class Release(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Tested(NamedTuple):
    oldest: Release
    newest: Release


# scripts/test_versions.sh tries both ends.
TESTED = {"torch": Tested(Release(2, 7), Release(2, 16)), "triton": Tested(Release(3, 4), Release(3, 9))}
# What code raises when a name that it uses has gone, or a function takes other arguments.
_SIGNS_OF_CHANGE = (AttributeError, ImportError, LookupError, TypeError)


def untested_note(library: ModuleType) -> str | None:
    """Says that the library's release is outside the tested range. None if it is inside."""
    tested = TESTED[library.__name__]
    if tested.oldest <= release_of(library) <= tested.newest:
        return None
    return f"{library.__name__} {library.__version__} is untested (tested: {tested.oldest} to {tested.newest})"


def is_too_old(library: ModuleType) -> bool:
    return release_of(library) < TESTED[library.__name__].oldest


def refuse_too_old(library: ModuleType) -> None:
    name, oldest = library.__name__, TESTED[library.__name__].oldest
    if is_too_old(library):
        raise Unsupported(f"without a GPU this needs {name} {oldest} or newer, and {library.__version__} is installed")


@contextlib.contextmanager
def relying_on(library: ModuleType) -> Iterator[None]:
    """Turns a mismatch between our code and an untested release into `Unsupported`, so that no author is blamed."""
    try:
        yield
    except _SIGNS_OF_CHANGE as error:
        note = untested_note(library)
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        folders = [Path(__file__).parent, *map(Path, library.__path__)]
        if note is None or not any(raised_in.is_relative_to(folder) for folder in folders):
            raise
        raise Unsupported(f"{note} and does not work without a GPU: {type(error).__name__}: {error}") from None


def release_of(library: ModuleType) -> Release:
    major, minor = re.findall(r"\d+", library.__version__)[:2]
    return Release(int(major), int(minor))
