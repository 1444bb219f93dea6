"""Turns, leases and retries."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from arena import HARDWARE, outcome
from sqlalchemy import event, update

from harness.leaderboard.status import status_of
from harness.leaderboard.store import leases, machines, moderation, rankings, submissions
from harness.leaderboard.store.database import open_database
from harness.leaderboard.store.leases import Setback
from harness.leaderboard.store.schema import Job, Machine, Result
from harness.leaderboard.work import Description, Entry, Progress
from harness.report import Verdict


def serve_one(arena):
    lease = arena.claim()
    arena.finish(lease, outcome(verdict=Verdict.WRONG))
    return lease.order.entries[0].file_name


def status(arena, submission_id):
    with arena.database.read() as session:
        return status_of(session, submissions.find(session, submission_id))


def expire_leases(arena):
    with arena.database.write() as session:
        session.execute(update(Job).values(lease_until=Job.lease_until - leases.LEASE_SECONDS - 1))


def test_users_take_turns_and_a_latecomer_does_not_wait_for_a_backlog(arena):
    ids = {name: arena.hand_in(name[0], name=name) for name in ["a1", "a2", "a3", "a4", "b1", "b2"]}
    assert [status(arena, ids[name]).place_in_queue for name in ids] == [1, 3, 5, 6, 2, 4]
    assert [serve_one(arena) for _ in range(3)] == ["a1", "b1", "a2"]
    arena.hand_in("c", name="c1")
    arena.hand_in("c", name="c2")
    assert [serve_one(arena) for _ in range(5)] == ["b2", "c1", "a3", "c2", "a4"]
    assert arena.claim() is None


def test_handing_in_one_at_a_time_does_not_starve_a_backlog(arena):
    for _ in range(3):
        arena.hand_in("patient", name="patient")
    served = []
    while served.count("patient") < 3:
        if "eager" in served[-1:] or not served:
            arena.hand_in("eager", name="eager")
        served.append(serve_one(arena))
    assert served == ["patient", "eager"] * 2 + ["patient"]


def test_a_rejudge_takes_turns_like_one_user_and_starts_with_the_best(arena):
    for score in (300, 100, 200):
        arena.scored("a", score, name=f"a{score}")
    assert arena.on_board(moderation.rejudge) == 3
    arena.hand_in("a", name="new")
    assert [serve_one(arena) for _ in range(4)] == ["a100", "new", "a200", "a300"]


def test_looking_for_work_takes_no_query_for_a_number_of_ranks_without_a_board(arena):
    def queries_of(name, rank_counts):
        queries = []
        with arena.database.write() as session:
            machines.register(session, name, Description(HARDWARE, {n: f"CPUx{n}" for n in rank_counts}, []))
            machine = session.get(Machine, name)
            event.listen(session, "do_orm_execute", queries.append)
            assert machines.next_job(session, machine).submission_ids == [waiting]
        return len(queries)

    waiting = arena.hand_in("a")
    assert queries_of("wide", range(1, 65)) == queries_of("narrow", [2]) > 0


def test_each_job_goes_to_one_of_many_runners(arena):
    for number in range(24):
        arena.hand_in(f"user{number % 3}")

    def work(machine):
        taken = []
        with contextlib.closing(open_database(arena.data, arena.address)) as own:
            while lease := arena.claim(machine, own):
                taken.append(lease.job_id)
                with own.write() as session:
                    leases.finish(session, lease, outcome(verdict=Verdict.WRONG))
        return taken

    with ThreadPoolExecutor(4) as pool:
        taken = [job for jobs in pool.map(work, "abcd") for job in jobs]
    assert sorted(taken) == list(range(1, 25)) and len(arena.rows(Result)) == 24


def test_a_machine_gets_only_its_hardwares_jobs_and_none_while_set_aside(arena):
    arena.load(name="elsewhere", hardware=("MI300x2",))
    waiting = arena.hand_in("a", board="elsewhere")
    assert arena.claim() is None and "no MI300x2 machine is in service" in status(arena, waiting).message
    arena.hand_in("a")
    with arena.database.write() as session:
        session.get(Machine, "first").set_aside_for = "broken"
    assert arena.claim() is None and arena.claim("second")


def test_a_lost_job_runs_again_and_its_first_runner_is_not_heard(arena):
    arena.hand_in("a")
    lost = arena.claim("first")
    assert arena.claim("second") is None
    expire_leases(arena)
    again = arena.claim("second")
    assert (again.job_id, again.attempt) == (lost.job_id, 2)
    with arena.database.write() as session:
        assert not leases.renew(session, lost, Progress("late"))
    for lease, score in ((lost, 100), (again, 200), (again, 300), (lost, 400)):
        arena.finish(lease, outcome(score))
    assert arena.ranking() == [(1, "a", 200)] and len(arena.rows(Result)) == 1


def test_a_heartbeat_keeps_the_job_and_shows_its_progress(arena):
    submission_id, lease = arena.hand_in("a"), arena.claim()
    expire_leases(arena)
    with arena.database.write() as session:
        assert leases.renew(session, lease, Progress("N=64: sample 3", 0.5))
    assert arena.claim("second") is None
    assert (status(arena, submission_id).message, status(arena, submission_id).progress) == ("N=64: sample 3", 0.5)


@pytest.mark.parametrize(
    ("setback", "verdict", "runs"), [(Setback.FAULT, Verdict.FAULT, 3), (Setback.BROKEN_MACHINE, Verdict.CRASH, 2)]
)
def test_retries_are_bounded(arena, setback, verdict, runs):
    submission_id = arena.hand_in("a")
    for _ in range(runs):
        assert not status(arena, submission_id).done
        arena.finish(arena.claim(), outcome(verdict=verdict), setback)
    assert status(arena, submission_id).state == verdict and arena.claim() is None


def test_a_job_that_takes_its_runner_down_every_time_ends_as_a_fault(arena):
    submission_id = arena.hand_in("a")
    assert [lease and lease.attempt for lease in (arena.claim() for _ in range(7))] == [1, 2, 3, 4, 5, 6, None]
    assert status(arena, submission_id).state == "fault"


def test_withdrawing_stops_a_job_wherever_it_is(arena):
    running, queued, lease = arena.hand_in("a"), arena.hand_in("a"), arena.claim()
    arena.withdraw(running)
    arena.withdraw(queued)
    arena.finish(lease, outcome(100))
    assert arena.claim() is None and arena.ranking() == [] and status(arena, running).state == "withdrawn"


def test_the_reference_runs_once_behind_everyone_and_makes_way_only_so_often(arena):
    arena.scored("a", 100)
    arena.scored("b", 200)
    yields = []
    for _ in range(leases.MAX_YIELDS + 1):
        yields.append((lease := arena.claim()).may_yield)
        with arena.database.write() as session:
            leases.release(session, lease)
    assert yields == [True] * leases.MAX_YIELDS + [False] and lease.order.entries == [Entry("reference", None)]
    arena.finish(arena.claim(), outcome(50))
    arena.scored("c", 300)
    assert arena.on_board(rankings.reference).score_ns == 50 and arena.claim() is None
    assert [name for _, name, _ in arena.ranking()] == ["a", "b", "c"]
