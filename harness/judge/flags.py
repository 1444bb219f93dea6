"""Times that a person should look at before they count. A flag changes no verdict."""

from harness.report import CaseReport

# A problem's driver does work of its own around a call, which the empty kernel's does not.
GAP_FACTOR = 3
GAP_ALLOWANCE_NS = 2e6


def flags_for(case: CaseReport, limit_is_raw_rate: bool) -> list[str]:
    flags = []
    if limit_is_raw_rate and case.time_ns and case.limit_ns and case.time_ns < case.limit_ns:
        flags.append(f"{case.name}: {case.limit_ns / case.time_ns:.2f} times as fast as the hardware's raw rates allow")
    if case.time_ns and case.outer_ns and case.empty_gap_ns:
        gap = case.outer_ns - case.time_ns
        if gap > GAP_FACTOR * case.empty_gap_ns + GAP_ALLOWANCE_NS:
            times = f"{gap / 1e6:.1f} ms pass outside the timed call, against {case.empty_gap_ns / 1e6:.1f} ms"
            flags.append(f"{case.name}: {times} for an empty kernel; it may start early or finish late")
    return flags
