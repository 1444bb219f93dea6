"""YAML whose values remember their line, so that every complaint can name it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import yaml

from harness.catalog.textfile import read_text
from harness.catalog.values import Field, parse_integer
from harness.errors import InputError, unknown

MAX_DEPTH = 16
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULL = "tag:yaml.org,2002:null"


@dataclass(frozen=True)
class Node:
    """One value. Aliases are followed only as far as a reader asks, so they cannot blow up."""

    path: Path
    raw: yaml.Node

    @property
    def place(self) -> str:
        return f"{self.path}:{self.raw.start_mark.line + 1}"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.raw, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.raw, yaml.SequenceNode)

    def fail(self, cause: str) -> NoReturn:
        raise InputError(f"{self.place}: {cause}")

    def text(self) -> str:
        if not isinstance(self.raw, yaml.ScalarNode):
            self.fail("expected a single value, not a list or a mapping")
        return str(self.raw.value).strip()

    def integer(self, minimum: int = 0) -> int:
        value = parse_integer(self.text())
        if value is None or value < minimum:
            self.fail(f"expected a whole number of at least {minimum}, not {self.text()[:40]!r}")
        return value

    def items(self) -> list["Node"]:
        if self.raw.tag == _NULL:
            return []
        if not isinstance(self.raw, yaml.SequenceNode):
            self.fail("expected a list")
        return [Node(self.path, item) for item in self.raw.value]

    def named(self) -> dict[str, "Node"]:
        """A mapping whose keys are the user's own names, in their spelling."""
        return {key.text(): value for key, value in self._pairs()}

    def mapping(self, known: Collection[str] | None = None, required: Collection[str] = ()) -> dict[str, "Node"]:
        """A mapping whose keys are ours, in lower case."""
        found = {}
        for key, value in self._pairs():
            if known is not None and key.text().lower() not in known:
                key.fail(unknown("key", key.text(), known))
            found[key.text().lower()] = value
        if missing := [key for key in required if key not in found]:
            self.fail(f"missing {', '.join(missing)}")
        return found

    def fields(self) -> dict[str, Field]:
        """A mapping of single values, still as text."""
        return {key: Field(value.text(), value.place, self.path.parent) for key, value in self.mapping().items()}

    def _pairs(self) -> Iterator[tuple["Node", "Node"]]:
        if self.raw.tag == _NULL:
            return
        if not isinstance(self.raw, yaml.MappingNode):
            self.fail("expected `key: value` pairs")
        seen = set()
        for raw_key, raw_value in self.raw.value:
            key = Node(self.path, raw_key)
            if key.text().lower() in seen:
                key.fail(f"{key.text()!r} is given twice")
            seen.add(key.text().lower())
            yield key, Node(self.path, raw_value)


def load_yaml(path: Path) -> Node:
    # Text copied from a web page often has no-break spaces.
    text = read_text(path).replace("\xa0", " ")
    try:
        _refuse_deep_nesting(path, text)
        root = yaml.compose(text, Loader=_LOADER)
    except yaml.MarkedYAMLError as error:
        raise InputError(_describe(path, text, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(int(error.character))))) + 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.reason}") from None
    if root is None:
        raise InputError(f"{path}: the file is empty")
    return Node(path, root)


def _describe(path: Path, text: str, error: yaml.MarkedYAMLError) -> str:
    line = error.problem_mark.line if error.problem_mark else 0
    cause = error.problem
    if "".join(text.split("\n")[line : line + 1]).lstrip(" ").startswith("\t"):
        cause = "indent with spaces, not tabs"
    elif error.context_mark and error.context_mark.line != line:
        cause = f"{cause} ({error.context} from line {error.context_mark.line + 1})"
    return f"{path}:{line + 1}: not valid YAML: {cause}"


def _refuse_deep_nesting(path: Path, text: str) -> None:
    depth = 0
    for event in yaml.parse(text, Loader=_LOADER):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            line = event.start_mark.line if event.start_mark else 0
            raise InputError(f"{path}:{line + 1}: nested deeper than the limit of {MAX_DEPTH} levels")
