"""The judges' work in blocks gives what the plain expression gives."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from judging import Played, module

from problems.parallel import blocks


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 1000)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(3, 101, 64), (101, 3, 64), (7, 5, 1500), (0, 50, 64)])
def test_a_product_is_that_of_the_widened_matrices(rows, columns, depth):
    x, weight = torch.randn(rows, depth).bfloat16(), torch.randn(columns, depth).bfloat16()
    torch.testing.assert_close(blocks.linear(x, weight), (x.double() @ weight.double().T).float(), atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize(("draw", "deviation"), [(blocks.normal, 2), (blocks.uniform, 2 / math.sqrt(3))])
def test_drawn_rows_all_differ_and_follow_the_seed_alone(monkeypatch, draw, deviation):
    rng = np.random.default_rng(1)
    first, second = (draw(rng, 1001, 64, torch.bfloat16, 2) for _ in range(2))
    assert len(torch.cat([first, second]).float().unique(dim=0)) == 2002
    assert float(first.float().std()) == pytest.approx(deviation, rel=0.02)
    monkeypatch.setattr(blocks, "_POOL", ThreadPoolExecutor(1))
    assert torch.equal(draw(np.random.default_rng(1), 1001, 64, torch.bfloat16, 2), first)


def test_the_right_answers_do_not_depend_on_the_size_of_a_block(monkeypatch):
    dense = Played("tp-sp-block", "hidden_dim: 128; mlp_dim: 256; num_heads: 8; num_kv_heads: 2; seq_len: 50")
    sparse = Played(
        "moe-layer", "num_experts: 8; experts_per_token: 2; hidden_dim: 128; expert_dim: 64; num_tokens: 50"
    )
    x, indices = torch.cat(dense.given("x")), torch.rand(50, 8).topk(2).indices

    def answers():
        block, layer = module("tp-sp-block", "block"), module("moe-layer", "layer")
        branches = block.branches(block.Config.of(dense.spec), dense.judge.weights, x, torch.arange(0, 50, 3))
        return *branches, layer.layer(layer.Config.of(sparse.spec), sparse.judge.weights, x, indices)

    in_blocks = answers()
    monkeypatch.setattr(blocks, "BLOCK_ELEMENTS", 1 << 30)
    torch.testing.assert_close(in_blocks, answers(), atol=1e-4, rtol=1e-4)
