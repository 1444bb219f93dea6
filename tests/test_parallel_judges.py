"""The judges of the collectives: what they accept, worked out apart from them, and what they say of the rest."""

import functools
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from judging import Played, book, module
from torch.distributed.tensor import Partial, Replicate, Shard

from harness.catalog.problems import shipped_problems
from harness.devices.gpu import RATES
from harness.judge.contract import Wrong
from harness.judge.limit import computed_limit_ns
from problems.parallel import sampling
from problems.parallel.placements import Output, split

PLACEMENTS = [Replicate(), Partial(), Shard(0), Shard(1)]


def placed(whole, placement, world_size):
    if isinstance(placement, Partial):
        return [whole - (world_size - 1), *[torch.ones_like(whole)] * (world_size - 1)]
    return split(whole, placement, world_size)


def exactly(whole, placement):
    find_miss = sampling.on_rows(torch.arange(len(whole)), whole, torch.zeros_like(whole))
    return Output("it", placement, tuple(whole.shape), whole.dtype, find_miss)


@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 8), st.sampled_from(PLACEMENTS))
def test_what_is_split_joins_again_and_shards_are_torchs(rows, columns, world_size, placement):
    whole = torch.arange(rows * columns).float().view(rows, columns)
    parts = placed(whole, placement, world_size)
    assert torch.equal(exactly(whole, placement).checked(parts), whole)
    if isinstance(placement, Shard):
        torchs, _ = placement._split_tensor(whole, world_size, with_padding=False)
        assert [part.tolist() for part in parts] == [part.tolist() for part in torchs]


@given(st.integers(2, 12), st.integers(2, 8), st.permutations(PLACEMENTS))
def test_an_output_under_another_placement_is_named_as_such(size, world_size, placements):
    whole, (declared, used, *_) = torch.arange(1.0, size * size + 1).view(size, size), placements
    with pytest.raises(Wrong, match=rf"would be right as {type(used).__name__}\(.*declared {type(declared).__name__}"):
        exactly(whole, declared).check(placed(whole, used, world_size))


@given(st.integers(1, 5000), st.integers(1, 10**12), st.integers(0, 9))
def test_secret_rows_are_distinct_and_reach_every_shard(count, flops_each, seed):
    rows = sampling.secret_rows(np.random.default_rng(seed), count, flops_each).tolist()
    assert rows == sorted(set(rows)) and rows[0] >= 0 and rows[-1] < count
    assert len(rows) == count or max(np.diff([0, *rows, count])) <= count / 8 + 2


@pytest.mark.parametrize("problem", [problem.name for problem in shipped_problems()])
def test_every_shipped_case_is_possible_and_the_cpus_are_small(problem):
    cases, rules = book(problem), module(problem)
    assert {"smoke", "edge", "tests", "benchmarks"} <= cases.suites.keys()
    for suite in cases.suites:
        for case in cases.suite(suite):
            rules.validate(case.spec)
            assert suite not in cases.problem.on_cpu.values() or rules.memory_needed(case.spec) < 2**30


@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32"])
def test_allreduce(dtype):
    played = Played("allreduce", f"num_tokens: 9; hidden_dim: 1001; dtype: {dtype}")
    terms = played.given("x")
    forwards, backwards = (functools.reduce(torch.add, order) for order in (terms, terms[::-1]))
    assert played.complaint([forwards] * 8) == played.complaint([backwards] * 8) == ""
    assert re.match(r"rank 5: .*must have the same bits$", played.complaint([forwards] * 5 + [backwards] * 3))
    assert "as Partial(), but is declared Replicate(): a reduction is missing" in played.complaint(terms)
    assert "8 times the right value: a reduction is doubled" in played.complaint([forwards * 8] * 8)
    coarser = torch.float16 if dtype == "fp32" else torch.float8_e4m3fn
    for wrong in (forwards * 0, sum(terms[1:]), sum(term.to(coarser).to(term.dtype) for term in terms)):
        assert re.match(
            r"rank 0: the result, row \d+, column \d+: expected \S+ ± \S+, got \S+$", played.complaint([wrong] * 8)
        )
    forwards[8, 1000] = torch.nan
    assert "rank 7: the result, row 8, column 1000: expected" in played.complaint([backwards] * 7 + [forwards])


def normed(played, eps=1e-5, with_residual=True, weight=None):
    """torch's own RMSNorm in fp64, of a sum made in the case's type."""
    total = functools.reduce(torch.add, [*played.given("partial"), torch.cat(played.given("residual")) * with_residual])
    weight = played.judge.constants[0].double() if weight is None else weight
    return torch.nn.functional.rms_norm(total.double(), total.shape[1:], weight, eps), total


@pytest.mark.parametrize("dtype", ["fp16", "bf16"])
def test_sp_rmsnorm(dtype):
    played = Played("sp-rmsnorm", f"num_tokens: 61; hidden_dim: 200; dtype: {dtype}")

    def complaint(out, total):
        return played.complaint(out=[out.to(total.dtype)] * 8, residual=played.shards(total))

    out, total = normed(played)
    assert complaint(out, total) == ""
    assert "`residual`, row 0" in complaint(*normed(played, with_residual=False))
    for wrong in (normed(played, eps=1e-6)[0], normed(played, weight=torch.ones(200).double())[0], out * 1.03, out * 0):
        assert "`out`, row" in complaint(wrong, total)
    shards = played.shards(out.to(total.dtype))
    assert "an all-gather is missing" in played.complaint(out=shards, residual=played.shards(total))
    assert "keep only its shard" in played.complaint(out=shards, residual=[total] * 8)


@pytest.mark.parametrize("kind", ["e4m3fn", "e4m3fnuz"])
def test_sp_rmsnorm_to_fp8(kind):
    played = Played("sp-rmsnorm", f"num_tokens: 13; hidden_dim: 500; dtype: fp16; quant: fp8_{kind}")
    (out, total), fp8 = normed(played), getattr(torch, f"float8_{kind}")

    def complaint(scales, mask=0xFF):
        rows = ((out / scales[:, None]).float().to(fp8).view(torch.uint8) & mask).view(fp8)
        return played.complaint(out=[rows] * 8, scales=[scales.float()] * 8, residual=played.shards(total))

    scales = out.abs().amax(1) / torch.finfo(fp8).max
    assert complaint(scales) == ""
    assert "`scales`, element 0" in complaint(scales * 2)
    assert "`out`, row 0" in complaint(scales, mask=0xFE)


def gemm(problem, played, bias_count=None, terms=slice(None)):
    """Every product and sum rounded to bf16. Returns the ranks' results."""
    inputs, weights, biases = played.given("input"), played.judge.constants, played.given("bias")
    biases = [0 if bias is None else bias for bias in biases[:bias_count]] + [0] * 8

    def product(x, rank):
        return (x.float() @ weights[rank].float().T).bfloat16() + biases[rank]

    if problem == "ag-gemm":
        return [product(torch.cat(inputs), rank) for rank in range(8)]
    return played.shards(sum([product(x, rank) for rank, x in enumerate(inputs)][terms]))


@pytest.mark.parametrize("problem", ["gemm-rs", "ag-gemm"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_gemm(problem, has_bias):
    """With this k, zeros are within GPU MODE's tolerance."""
    played = Played(problem, f"m: 64; n: 256; k: 2880; has_bias: {has_bias}")
    right = gemm(problem, played)
    assert played.complaint(right) == ""
    assert "expected" in played.complaint([own * 0 for own in right])
    assert "expected" in played.complaint([own.roll(8 if problem == "ag-gemm" else 1, 0) for own in right])
    assert bool(played.complaint(gemm(problem, played, bias_count=1))) == has_bias
    if problem == "gemm-rs":
        assert "expected" in played.complaint(gemm(problem, played, terms=slice(7)))


@pytest.mark.parametrize("stripe", [(5, slice(None)), (slice(None), 3)], ids=["row", "column"])
def test_a_sampled_gemm_check_meets_any_wrong_row_or_column(monkeypatch, stripe):
    monkeypatch.setattr(sampling, "AFFORDABLE_FLOPS", 1)
    played = Played("ag-gemm", "m: 1024; n: 1024; k: 64")
    results = gemm("ag-gemm", played)
    assert played.complaint(results) == ""
    results[6][stripe] = 0
    assert played.complaint(results).startswith("rank 6: ")


def test_the_gemm_cases_are_gpu_modes_and_the_largest_is_bound_by_arithmetic():
    def shapes(problem, suite, keys):
        return [tuple(case.spec[key] for key in (*keys, "has_bias")) for case in book(problem).suite(suite)]

    for suite, count in (("tests", 11), ("benchmarks", 6)):
        assert shapes("amd-gemm-rs", suite, "mnk") == shapes("amd-ag-gemm", suite, "mkn")
        assert len(shapes("gemm-rs", suite, "mnk")) == count
    assert shapes("gemm-rs", "benchmarks", "mnk")[-1] == (8192, 8192, 29568, False)
    work = Played("gemm-rs", "m: 1024; n: 1024; k: 65536").round.work
    assert computed_limit_ns(work, RATES["MI300"]) == pytest.approx(2 * 1024 * 1024 * 8192 / 1307e3)
