"""How a front end follows a run. It is called between timed calls only.

The reports that it is given say only what runs where. Verdicts and figures are in those that the run returns.
"""

from harness.report import CaseReport, Report


class Observer:
    def started(self, reports: list[Report], steps: int) -> None:
        """The run is accepted. It has `steps` cases to go through, counting each launch."""

    def working(self, activity: str, steps_done: float) -> None:
        pass

    def printed(self, report: Report, output: dict[int, str]) -> None:
        """What each rank has printed since the last call."""

    def case_ended(self, report: Report, case: CaseReport) -> None:
        pass
