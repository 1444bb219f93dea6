"""The problem: its judge, its reference, and the two against each other."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_passed, case, run

from harness.catalog.cases import CaseBook
from harness.catalog.problems import find_problem
from harness.catalog.shapes import load_shapes
from harness.judge.contract import Wrong
from problems.all2all.judge import Judge, right_answer
from problems.moe import values

BOOK = CaseBook(find_problem("all2all"), load_shapes())
# Two ranks with two experts each, so experts 0 and 1 multiply by 1, and experts 2 and 3 by 2.
X = [[1.0, -2.0], [4.0, 0.5], [3.0, 1.0]]
INDICES = [[0, 1], [3, 0], [2, 3]]
WEIGHTS = [[0.5, 0.25], [0.5, 0.125], [1.0, 0.25]]
ANSWER = [[0.75, -1.5], [4.5, 0.5625], [7.5, 2.5]]


def draw(line, seed=0, vary=False):
    return Judge(BOOK.parse(line)[0].spec, np.random.default_rng(0)).round(np.random.default_rng(seed), vary)


def test_the_judge_on_a_case_worked_out_by_hand():
    assert right_answer(torch.tensor(X).half(), torch.tensor(INDICES), torch.tensor(WEIGHTS), 2).tolist() == ANSWER


def test_the_reference_on_that_case_and_with_every_token_on_one_expert(write):
    entry = write(f"""
        import torch, reference, utils
        from task import TestSpec, input_t, output_t

        def custom_kernel(data):
            _, _, rank, world_size = data
            holding = reference.RankTestData.holding
            x = torch.tensor({X}).half()
            by_hand = holding(x, torch.tensor({INDICES}).int(), torch.tensor({WEIGHTS}))
            assert reference.ref_kernel((reference.MoEConfig(4, 2, 2, 3), by_hand, rank, 2)).tolist() == {ANSWER}

            cfg = reference.MoEConfig(4, 1, 2, 3)
            crowded = holding(x, torch.full((3, 1), 3, dtype=torch.int32), torch.ones(3, 1))
            assert torch.equal(reference.ref_kernel((cfg, crowded, rank, 2)), 2 * x)
            counts, rows, meta = reference.PyTorchAllToAll(cfg, rank, 2).dispatch(x, crowded.indices)
            assert counts.tolist() == [0, 6 * rank] and rows.shape == (2, 6, 2) and meta.shape == (2, 6, 5)
            assert rank == 0 or meta[1, 4].tolist() == [3, 1, 1, 0, 0]

            own = reference.generate_input(4, 2, 8, 5, 7, rank, 2)
            right = reference.ref_kernel(own)
            assert reference.check_implementation(own, right) == (True, "")
            assert not reference.check_implementation(own, right + 1)[0]
            assert utils.make_match_reference(reference.ref_kernel)(own, right)[0]
            assert not utils.verbose_allclose(right + 1, right)[0] and utils.verbose_allequal(right, right)[0]
            return reference.ref_kernel(data)
    """)
    assert_passed(run(entry, case(4, 2, world_size=2)))


def test_the_judge_and_the_reference_agree_at_every_world_size():
    report = run("reference", *(case(3 * size, 3, 40, 9, world_size=size) for size in range(1, 9)))
    assert_passed(report)
    assert [each.checked_rounds for each in report.cases] == [3] * 8


@given(st.integers(1, 8), st.integers(1, 5), st.integers(1, 9), st.integers(1, 12), st.integers(0, 99))
def test_inputs_keep_the_contract(world_size, local, top_k, max_tokens, seed):
    experts = world_size * local
    top_k = min(top_k, experts)
    round_ = draw(case(experts, top_k, 3, max_tokens, world_size=world_size), seed, vary=True)
    crossings = 0
    for rank, own in enumerate(round_.phases[0].inputs):
        assert 1 <= len(own["x"]) <= max(1, max_tokens - 1)
        assert (own["x"].dtype, own["indices"].dtype, own["weights"].dtype) == (torch.half, torch.int32, torch.float32)
        assert own["weights"].min() >= 0 and own["weights"].max() < 1
        for row in own["indices"].tolist():
            assert len(set(row) & set(range(experts))) == len(row) == top_k
            crossings += len({expert // local for expert in row} - {rank})
    assert round_.work.copy_bytes == crossings * 6
    assert round_.work.link_bytes.sum() == 2 * round_.work.copy_bytes


def test_sizes_follow_the_public_seed_and_values_the_runs():
    first, second, varied = (draw(case(max_tokens=256, seed=4), *how).phases[0].inputs for how in ([1], [2], [1, True]))
    assert [len(own["x"]) for own in first] == [len(own["x"]) for own in second] == [61, 27, 101, 40, 17, 103, 235, 205]
    assert [len(own["x"]) for own in varied] != [len(own["x"]) for own in first]
    assert not any(torch.equal(first[0][name], second[0][name]) for name in ("x", "indices", "weights"))


def test_rows_are_standard_normal():
    x = values.normal(np.random.default_rng(0), 500, 1001, torch.float16).double().flatten().sort().values
    # Kolmogorov and Smirnov's bound at the 0.1% level.
    assert (torch.special.ndtr(x) - torch.linspace(0, 1, len(x))).abs().max() < 1.95 / len(x) ** 0.5


@pytest.mark.parametrize(("error", "is_right"), [(0.9, True), (1.2, False), (float("nan"), False)])
def test_the_tolerance_holds_for_the_very_last_element(error, is_right):
    phase = draw(case(hidden=7168, max_tokens=64)).phases[0]
    result = right_answer(**phase.inputs[0], local_experts=1)
    result[-1, -1] += error * (5e-3 + 1e-2 * result[-1, -1].abs())
    if is_right:
        assert phase.check(0, result.half()) is None
    else:
        with pytest.raises(Wrong, match=rf"token {len(result) - 1} .*column 7167"):
            phase.check(0, result.half())
