"""Set-up, rounds of phases and teardown, on a problem that has nothing to do with MoE."""

import contextlib
import os

import pytest
from launchers import evaluate
from support import RELAY, assert_passed, case, kernel, run

from harness.errors import InputError
from harness.judge.launchers import Launchers
from harness.judge.observer import Observer
from harness.judge.request import Request, make_plan
from harness.judge.run import run_plan
from harness.ranks.placement import Placement
from harness.report import Mode

pytestmark = pytest.mark.usefixtures("few_samples")


@pytest.mark.slow
def test_a_ranked_run_of_a_two_phase_problem():
    (report,) = evaluate(Request(submissions=["reference"], problem=RELAY, mode=Mode.LEADERBOARD, device="cpu"))
    assert_passed(report)
    first, second, timed = report.cases
    assert (report.problem, report.problem_version, report.hardware.key) == ("relay", 3, "CPUx2")
    assert (first.checked_rounds, first.time_ns, second.checked_rounds) == (3, None, 7)
    assert len(timed.samples_ns) == 5 and list(timed.phases_ns) == ["forth", "back"]
    assert timed.checked_rounds == sum(2 + len(launch) for launch in timed.samples_ns)
    assert timed.limit_ns is None and report.score_ns == pytest.approx(timed.time_ns)
    assert report.output["0"].count("closed") == 7 and report.seed.bit_length() > 64


def test_a_phases_time_runs_to_the_last_ranks_finish(write):
    entry = write("""
        import time, reference

        class Relay(reference.Relay):
            def back(self, extra):
                result = super().back(extra)
                time.sleep(0.05 * self.rank)
                return result
    """)
    (timed,) = run(entry, suite="benchmarks", problem=RELAY, mode=Mode.BENCHMARK).cases
    assert timed.phases_ns["back"] >= 50e6 > timed.phases_ns["forth"]
    assert timed.outer_ns > timed.time_ns >= timed.phases_ns["back"]


def test_the_second_phase_is_checked(write):
    entry = write("import reference\nclass Relay(reference.Relay):\n    def back(self, extra): return extra")
    report = run(entry, suite="tests", problem=RELAY)
    assert (report.verdict, report.message) == ("wrong", "rank 0, case N=5 W=3: not the neighbour's vector")


def test_a_mistake_in_the_problem_is_a_fault():
    report = run("reference", "length: 7", problem=RELAY)
    assert (report.verdict, report.verdict.exit_code, report.cases[0].verdict) == ("fault", 3, "fault")
    assert "a mistake in the problem" in report.message


def test_the_problem_refuses_its_impossible_cases():
    with pytest.raises(InputError, match="--case: 13 is unlucky"):
        run("reference", "length: 13", problem=RELAY)


def test_every_timed_call_is_checked(write):
    lazy = kernel(top="calls = []", after="calls.append(1)\nif len(calls) == 6: out.zero_()")
    report = run(write(lazy), case(world_size=2), mode=Mode.BENCHMARK)
    assert (report.verdict, report.score_ns, report.cases[0].checked_rounds) == ("wrong", None, 5)


def test_a_rank_holds_only_its_own_channel_and_the_judge_none_of_its_code(write):
    look = """
        links = [os.readlink(entry.path) for entry in os.scandir("/proc/self/fd") if entry.is_symlink()]
        assert [sum(name in link for link in links) for name in ("tensors", "finish", "stacks")] == [1, 1, 1], links
        assert not os.path.exists("judge.py") and "harness.judge.run" not in sys.modules
    """
    assert_passed(run(write(kernel(top="os.environ['LOADED_THE_ENTRY'] = '1'", before=look))))
    assert "LOADED_THE_ENTRY" not in os.environ


def test_ranks_are_pinned_only_where_each_has_a_core():
    assert not Placement.choose(8, list(range(8))).spin
    assert Placement.choose(2, [1, 3, 5, 7, 9, 11]) == Placement([[1, 3], [5, 7]], 11)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs a core for the rank and one for the judge")
def test_a_pinned_and_spinning_rank(write):
    cores = os.sched_getaffinity(0)
    entry = write(kernel(before=f"assert {max(cores)} not in os.sched_getaffinity(0)"))
    assert_passed(run(entry, case(world_size=1), mode=Mode.BENCHMARK))
    assert os.sched_getaffinity(0) == cores


def test_a_mistake_in_the_problems_validate_is_a_fault():
    report = run("reference", "length: 17", problem=RELAY)
    assert (report.verdict, report.verdict.exit_code) == ("fault", 3) and "`validate` in" in report.message


def test_many_short_waits_use_the_budget_up(write):
    report = run(write(kernel(before="time.sleep(0.2)")), case(world_size=1), timeout=0.5)
    assert report.verdict == "timeout" and "0.5 s allowed" in report.message


def test_a_process_that_only_has_a_compilers_name_buys_no_time(write):
    pose = "import shutil; subprocess.run([shutil.copy(shutil.which('sleep'), './cc1plus'), '20'])"
    report = run(write(kernel(before=pose)), case(world_size=1), timeout=1)
    assert report.verdict == "timeout" and "allowed for a case" in report.message


def test_no_control_starts_when_every_entry_is_emulated():
    with contextlib.closing(Launchers()) as launchers:
        launchers.for_control = None
        request = Request(submissions=["reference"], mode=Mode.BENCHMARK, device="emulated", cases=[case(world_size=1)])
        plan = make_plan(request)
        assert not plan.is_surely_timed
        assert_passed(*run_plan(plan, launchers, Observer()))


def test_ranks_dump_no_core(write):
    limit = "import resource; assert resource.getrlimit(resource.RLIMIT_CORE) == (0, 0)"
    assert_passed(run(write(kernel(before=limit)), case(world_size=1)))
