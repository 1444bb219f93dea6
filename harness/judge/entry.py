"""One submission in a run: its ranks, and the report that is being written about it."""

import shlex
import sys
from pathlib import Path

from harness.catalog import needs
from harness.catalog.cases import Case
from harness.catalog.directives import same_hardware
from harness.catalog.problems import Problem
from harness.catalog.submissions import ENTRY_FILE, Submission
from harness.catalog.textfile import read_text
from harness.devices import EMULATED
from harness.errors import RunFailure
from harness.judge.observer import Observer
from harness.judge.oracle import CAVEATS, KERNEL_DRIVER
from harness.judge.request import Plan
from harness.judge.team import Team, preloads
from harness.ranks.launch import Launcher
from harness.report import CaseReport, Hardware, Mode, Report, SubmissionId, Verdict

_MAX_OUTPUT_CHARACTERS = 32 << 10


def team_for(submission: Submission, problem: Problem, launcher: Launcher, device: str) -> Team:
    files = {name: read_text(path) for name, path in problem.files.items()} | submission.files
    if problem.has_judge:
        return Team(launcher, files, device, preloads(submission.files, device))
    return Team(launcher, files, device, preloads(files, device), KERNEL_DRIVER)


def with_authors_paths(text: str, submission: Submission, problem: Problem, launcher: Launcher) -> str:
    work = launcher.scratch / "work"
    for name, path in (problem.files | {ENTRY_FILE: submission.entry_path}).items():
        text = text.replace(str(work / name), str(path))
    return text.replace(str(work), str(submission.entry_path.parent))


class Entry:
    def __init__(
        self, submission: Submission, plan: Plan, hardware: Hardware, seed: int, launcher: Launcher, observer: Observer
    ) -> None:
        problem = plan.problem
        asked = plan.request.device.lower()
        emulated = asked == EMULATED or (hardware.device == "cpu" and needs.needs_gpu(submission, problem))
        self.team = team_for(submission, problem, launcher, EMULATED if emulated else hardware.device)
        identity = SubmissionId(submission.name, submission.sha256)
        self.report = Report(
            problem.name, problem.version, identity, hardware, seed, plan.request.mode, emulated=emulated
        )
        self._device = asked if asked == EMULATED else hardware.device
        self.report.sandboxed = launcher.sandbox is not None
        self.report.caveats = [] if problem.has_judge else list(CAVEATS)
        wanted = submission.directives.gpus if asked == "auto" else ()
        if wanted and not any(same_hardware(gpu, hardware.key) for gpu in wanted):
            self.report.caveats.append(f"the file asks for {' or '.join(wanted)[:200]}, but this ran on {hardware.key}")
        self.submission = submission
        self._plan = plan
        self._observer = observer

    @property
    def is_running(self) -> bool:
        return self.report.verdict == Verdict.PASS

    def launch(self, world_size: int) -> None:
        self.team.launch(world_size, self._plan.problem.import_timeout, self._plan.problem.build_timeout)
        self.collect_output()

    def collect_output(self) -> None:
        kept, fresh = self.report.output, {}
        for rank, text in self.team.take_output().items():
            room = _MAX_OUTPUT_CHARACTERS - len(kept.get(str(rank), ""))
            if room > 0:
                text = self._with_authors_paths(text)
                fresh[rank] = text if len(text) < room else f"{text[:room]}\n[later output is left out]\n"
                kept[str(rank)] = kept.get(str(rank), "") + fresh[rank]
        if fresh:
            self._observer.printed(self.report, fresh)

    def fail(self, failure: RunFailure, case: Case, result: CaseReport | None, mode: Mode, seed: int) -> None:
        """`result` is None for a failure outside any case, on import."""
        self.collect_output()
        self.team.stop()
        report = self.report
        rank = "" if failure.rank is None else f"rank {failure.rank}, "
        place = f"{rank}case {case.name}" if result else f"{rank}on import"
        report.verdict, report.rank = failure.verdict, failure.rank
        report.message = f"{place}: {self._with_authors_paths(failure.message)}"
        report.detail = self._with_authors_paths(failure.detail)
        report.reproduce = self._command(case, mode, seed)
        if result:
            result.verdict, result.message = report.verdict, report.message
            self._observer.case_ended(report, result)

    def _with_authors_paths(self, text: str) -> str:
        return with_authors_paths(text, self.submission, self._plan.problem, self.team.launcher)

    def _command(self, case: Case, mode: Mode, seed: int) -> str:
        program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "eval.py" else ["moe-arena"]
        options = ["--problem", self._plan.problem.argument, "--device", self._device]
        options += ["--case", case.line, "--seed", str(seed)]
        if self._plan.request.timeout is not None:
            options += ["--timeout", f"{self._plan.request.timeout:g}"]
        options += ["--sandbox"] * self.report.sandboxed
        return shlex.join([*program, mode.value, self.submission.argument, *options])
