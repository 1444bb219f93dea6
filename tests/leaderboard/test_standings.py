"""Who is ranked where, before and after the final."""

import random
import time
from collections import Counter
from dataclasses import replace

import pytest
from arena import HARDWARE, outcome
from hypothesis import given
from hypothesis import strategies as st
from support import RELAY

from harness.catalog.problems import find_problem
from harness.leaderboard import ties
from harness.leaderboard.errors import Refused
from harness.leaderboard.store import finals, moderation, rankings, standings
from harness.leaderboard.store.leases import RETRIES, Setback
from harness.leaderboard.store.schema import Result, Submission
from harness.report import Mode, Verdict


def test_overlapping_intervals_tie_with_the_leader_of_their_group_on_every_page(arena):
    for user, score in {"a": 100, "b": 108, "c": 116, "d": 124, "e": 200}.items():
        arena.scored(user, score, margin=0.05)
    expected = [(1, True), (1, True), (3, True), (3, True), (5, False)]
    assert [(row.rank, row.is_tied) for row in arena.on_board(rankings.ranking, 10)] == expected
    pages = [arena.on_board(rankings.ranking, 1, offset) for offset in range(6)]
    assert [(row.rank, row.is_tied) for page in pages for row in page] == expected


@given(st.lists(st.tuples(*[st.integers(0, 30)] * 3)))
def test_places(entries):
    intervals = [(0, score - below, score + above) for score, below, above in sorted(entries)]
    places = ties.places(intervals)
    for position, (place, (_, low, _)) in enumerate(zip(places, intervals, strict=True), 1):
        assert place.rank <= position and low <= intervals[place.rank - 1][2]
        assert place.is_tied == (sum(other.rank == place.rank for other in places) > 1)
        if 1 < position == place.rank:
            assert low > intervals[places[position - 2].rank - 1][2]


def test_only_a_passed_real_ranked_run_on_the_boards_hardware_and_version_counts(arena):
    arena.scored("wrong", 1, verdict=Verdict.WRONG)
    arena.scored("emulated", 1, emulated=True)
    arena.scored("unranked", 1, mode=Mode.BENCHMARK)
    arena.scored("elsewhere", 1, hardware=replace(HARDWARE, key="H100x2"))
    arena.scored("outdated", 1, problem_version=2)
    arena.scored("flagged", 1, flags=["too fast"])
    arena.scored("plain", 100)
    assert arena.ranking() == [(1, "plain", 100)]
    assert [record.user_name for record in arena.on_board(rankings.records)] == ["plain"]


def test_a_new_version_empties_the_ranking_until_it_is_judged_again(arena):
    arena.scored("a", 100)
    arena.load(problem=replace(find_problem(RELAY), version=4))
    assert arena.ranking() == [] and arena.on_board(rankings.records) == []
    arena.on_board(moderation.rejudge)
    lease = arena.claim()
    assert lease.order.problem_version == 4
    arena.finish(lease, outcome(500, problem_version=4))
    assert arena.ranking() == [(1, "a", 500)] and [result.score_ns for result in arena.rows(Result)] == [100, 500]


def test_a_rejudge_replaces_a_score_with_a_failure_but_not_with_a_fault(arena):
    arena.scored("unlucky", 100)
    arena.scored("wrong", 200)
    arena.on_board(moderation.rejudge)
    for _ in range(RETRIES[Setback.FAULT] + 1):
        arena.finish(arena.claim(), outcome(verdict=Verdict.FAULT), Setback.FAULT)
    assert len(arena.ranking()) == 2
    arena.finish(arena.claim(), outcome(verdict=Verdict.WRONG))
    assert arena.ranking() == [(1, "unlucky", 100)]


def test_standings_and_records_follow_any_history(arena):
    """Against the plain definitions, with runs that end in another order than they were handed in."""
    rng, entries, running = random.Random(6), {}, {}
    arena.load(problem=replace(find_problem(RELAY), files={}))

    def check():
        counted = [(id_, user, score) for id_, (user, score, marks) in sorted(entries.items()) if not marks]
        best = {user: score for _, user, score in sorted(counted, key=lambda entry: -entry[2])}
        assert [(user, score) for _, user, score in arena.ranking()] == sorted(best.items(), key=lambda pair: pair[1])
        records = [score for id_, _, score in counted if all(score < s for i, _, s in counted if i < id_)]
        assert [record.score_ns for record in arena.on_board(rankings.records)] == records

    for step in range(70):
        machine, chosen = rng.choice("xyz"), rng.choice([*entries] or [None])
        if machine not in running:
            user = rng.choice("abcd")
            running[machine] = arena.hand_in(user), user, arena.claim(machine)
        elif chosen is None or rng.random() < 0.55:
            id_, user, lease = running.pop(machine)
            entries[id_] = user, 1000 + rng.random() * 300 - 5 * step, {"held"} if rng.random() < 0.2 else set()
            arena.finish(lease, outcome(entries[id_][1], flags=[*entries[id_][2]]))
        elif "held" in (marks := entries[chosen][2]):
            arena.change(moderation.approve, chosen)
            marks.remove("held")
        elif rng.random() < 0.5:
            arena.change(moderation.disqualify, chosen, "a reason")
            marks.add("held")
        else:
            arena.withdraw(chosen)
            marks.add("withdrawn")
        check()
    arena.on_board(standings.rebuild)
    check()
    assert len(arena.ranking()) > 1


@given(st.integers(1, 60), st.randoms(use_true_random=False))
def test_heats_are_even_and_everyone_runs_equally_often(count, rng):
    heats = finals.draw_heats(range(count), rng)
    assert Counter(entry for heat in heats for entry in heat) == dict.fromkeys(range(count), 1 if count <= 4 else 3)
    assert all(len(set(heat)) == len(heat) for heat in heats)
    assert max(map(len, heats)) <= min(finals.HEAT_SIZE, min(map(len, heats)) + 1)


def due(arena):
    with arena.database.read() as session:
        return bool(finals.due(session, time.time()))


def run_final(arena, results):
    """`results` has each file's scores or verdicts, heat by heat."""
    for _ in arena.on_board(finals.begin):
        lease = arena.claim()
        figures = [results[entry.file_name].pop() for entry in lease.order.entries]
        endings = [outcome(verdict=each) if isinstance(each, Verdict) else outcome(each) for each in figures]
        arena.finish(lease, replace(endings[0], reports=[ending.reports[0] for ending in endings]))


def test_the_final_waits_for_the_deadline_the_queue_and_the_review(arena):
    arena.scored("a", 100)
    assert not due(arena)
    flagged = arena.hand_in("b")
    arena.load(deadline=time.time() - 1)
    assert not due(arena)
    arena.finish(arena.claim(), outcome(50, flags=["odd"]))
    assert not due(arena)
    arena.change(moderation.approve, flagged)
    assert due(arena)
    arena.on_board(finals.begin)
    assert not due(arena)


def test_the_final_decides_by_the_median_of_heats(arena):
    ids = {
        name: arena.scored(name, score, name=name) for name, score in zip("abcde", range(100, 600, 100), strict=True)
    }
    arena.scored("a", 150, name="second best")
    arena.load(deadline=time.time() - 1)
    results = {
        "a": [400, 90, 500],
        "b": [200] * 3,
        "c": [10, Verdict.WRONG, 10],
        "d": [Verdict.FAULT, 30, 50],
        "e": [900] * 3,
    }
    run_final(arena, results)
    assert arena.ranking() == [(1, "d", 40), (2, "b", 200), (2, "a", 400), (4, "e", 900), (None, "c", None)]
    assert "wrong in the final" in arena.on_board(rankings.ranking, 1, 4)[0].note and not due(arena)
    with pytest.raises(Refused, match="deadline"):
        arena.withdraw(ids["a"])

    arena.change(moderation.disqualify, ids["e"], "copied")
    assert not due(arena)
    arena.change(moderation.disqualify, ids["a"], "copied")
    assert due(arena)
    run_final(arena, {"second best": [5], "b": [20], "c": [30], "d": [10]})
    assert [name for _, name, _ in arena.ranking()] == ["a", "d", "b", "c"]

    arena.load(deadline=time.time() + 60)
    assert arena.ranking() == [(1, "a", 150), (2, "b", 200), (3, "c", 300), (4, "d", 400)]


def test_a_flag_in_the_final_holds_the_entry_for_review(arena):
    entry = arena.scored("a", 100)
    arena.load(deadline=time.time() - 1)
    arena.on_board(finals.begin)
    arena.finish(arena.claim(), outcome(1, flags=["too fast"]))
    assert arena.ranking() == [] and [each.id for each in arena.rows(Submission, Submission.review == "pending")] == [
        entry
    ]
