"""The one result type. Every front end renders a `Report`; `docs/report.md` describes its JSON form."""

import dataclasses
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

FORMAT = 1

Spec = dict[str, int | float | bool | str]


class Verdict(str, Enum):
    PASS = "pass"
    WRONG = "wrong"
    INVALID = "invalid"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    FAULT = "fault"

    @property
    def exit_code(self) -> int:
        return {Verdict.PASS: 0, Verdict.FAULT: 3}.get(self, 1)


class Mode(str, Enum):
    TEST = "test"
    BENCHMARK = "benchmark"
    LEADERBOARD = "leaderboard"


@dataclass
class SubmissionId:
    name: str
    sha256: str


@dataclass
class Hardware:
    """Scores are comparable only under the same `key`."""

    key: str
    device: str
    processor: str
    cores: int
    gpu: str | None = None
    architecture: str | None = None
    shared_gpu: bool = False
    driver: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)


@dataclass
class CaseReport:
    name: str
    spec: Spec
    model: str | None = None
    verdict: Verdict = Verdict.PASS
    message: str = ""
    checked_rounds: int = 0
    time_ns: float | None = None
    spread_ns: float | None = None
    interval_ns: list[float] | None = None
    limit_ns: float | None = None
    outer_ns: float | None = None
    empty_gap_ns: float | None = None
    payload_bytes: int | None = None
    phases_ns: dict[str, float] = field(default_factory=dict)
    samples_ns: list[list[int]] = field(default_factory=list)
    peak_memory_bytes: int | None = None


@dataclass
class Report:
    problem: str
    problem_version: int
    submission: SubmissionId
    hardware: Hardware
    seed: int
    mode: Mode
    verdict: Verdict = Verdict.PASS
    message: str = ""
    rank: int | None = None
    detail: str = ""
    reproduce: str | None = None
    score_ns: float | None = None
    score_interval_ns: list[float] | None = None
    empty_call_ns: float | None = None
    emulated: bool = False
    sandboxed: bool = False
    flags: list[str] = field(default_factory=list)
    cases: list[CaseReport] = field(default_factory=list)
    output: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self, dict_factory=_with_plain_values)}


def _with_plain_values(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value.value if isinstance(value, Enum) else value for name, value in fields}
