"""The single-process block and MoE layer against the modules of Hugging Face `transformers`."""

import importlib
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from judging import Played, book, module

BLOCK = "hidden_dim: 128; mlp_dim: 200; num_heads: 8; num_kv_heads: 2; seq_len: 37"
LAYER = "hidden_dim: 96; expert_dim: 40; num_tokens: 43; num_experts: 48"
DENSE = {"Llama": "Llama-3-8B", "Granite": "Granite-3-8B"}
MOE = {"Qwen3Moe": "Qwen3-30B-A3B", "DeepseekV2": "DeepSeek-V2", "DeepseekV3": "DeepSeek-V3"}
choices = module("moe-layer", "choices")


def their(family, name):
    """Imported only when needed, since that takes seconds."""
    folder = {"Qwen3Moe": "qwen3_moe", "DeepseekV2": "deepseek_v2", "DeepseekV3": "deepseek_v3"}.get(
        family, family.lower()
    )
    return getattr(importlib.import_module(f"transformers.models.{folder}.modeling_{folder}"), family + name)


@torch.no_grad()
def their_block(family, played, dtype, causal=True, **changes):
    cfg, weights = module("tp-sp-block", "task").Config.of(played.spec), played.judge.weights
    settings = {"rope_theta": cfg.rope_theta, "rms_norm_eps": cfg.eps}
    if family == "Granite":
        settings |= {"attention_multiplier": 0.0078125, "residual_multiplier": 0.22}
    config = their(family, "Config")(
        hidden_size=cfg.hidden_dim,
        intermediate_size=cfg.mlp_dim,
        num_attention_heads=cfg.num_heads,
        num_key_value_heads=cfg.num_kv_heads,
        attn_implementation="eager",
        **settings | changes,
    )
    block = their(family, "DecoderLayer")(config, 0).to(dtype)
    names = ["input_layernorm", *(f"self_attn.{each}_proj" for each in "qkvo"), "post_attention_layernorm"]
    names += [f"mlp.{each}_proj" for each in ("gate", "up", "down")]
    block.load_state_dict({f"{name}.weight": weight for name, weight in zip(names, weights, strict=True)})
    x = torch.cat(played.given("x")).to(dtype)[None]
    rotations = their(family, "RotaryEmbedding")(config)(x, torch.arange(x.shape[1])[None])
    mask = torch.full((1, 1, x.shape[1], x.shape[1]), -torch.inf if causal else 0, dtype=dtype).triu(1)
    return block(x, attention_mask=mask, position_embeddings=rotations)[0]


@pytest.mark.parametrize("family", DENSE)
@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_the_block_is_theirs_in_fp32_and_theirs_in_16_bits_passes(family, dtype):
    played = Played("tp-sp-block", f"like: {DENSE[family]}; {BLOCK}; dtype: {dtype}")
    cfg, x, rows = (
        module("tp-sp-block", "task").Config.of(played.spec),
        torch.cat(played.given("x")),
        torch.tensor([0, 9, 36]),
    )
    ours = x[rows] + sum(module("tp-sp-block", "block").branches(cfg, played.judge.weights, x, rows))
    torch.testing.assert_close(ours, their_block(family, played, torch.float32)[rows], rtol=1e-4, atol=1e-4)
    assert played.complaint(played.shards(their_block(family, played, cfg.dtype))) == ""


@pytest.mark.parametrize(
    "change",
    [
        {"causal": False},
        {"rope_theta": 10000.0},
        {"attention_multiplier": 0.25},
        {"attention_multiplier": 0.007},
        {"residual_multiplier": 1.0},
        {"residual_multiplier": 0.25},
        {"hidden_act": "gelu"},
    ],
    ids=str,
)
def test_another_block_is_wrong(change):
    """A tenth off in the scores is within bf16's rounding, which is why the gating suites also have fp16."""
    for name, dtype in [("fp16", torch.float16), ("bf16", torch.bfloat16)][: 1 if 0.007 in change.values() else 2]:
        played = Played("tp-sp-block", f"like: Granite-3-8B; {BLOCK}; dtype: {name}")
        assert "expected" in played.complaint(played.shards(their_block("Granite", played, dtype, **change)))


@torch.no_grad()
def their_layer(family, played, dtype, **changes):
    """`out` and `indices`, for all tokens."""
    cfg, weights = module("moe-layer", "task").Config.of(played.spec), played.judge.weights
    settings = {"num_experts": cfg.num_experts, "norm_topk_prob": True}
    state = {"gate.weight": weights.router, "experts.gate_up_proj": weights.gate_up, "experts.down_proj": weights.down}
    if family != "Qwen3Moe":
        settings = {"n_routed_experts": cfg.num_experts, "n_shared_experts": cfg.shared_experts, "n_group": 8}
        shared = zip(("gate", "up", "down"), (*weights.shared_gate_up.chunk(2), weights.shared_down), strict=True)
        state |= {f"shared_experts.{name}_proj.weight": weight for name, weight in shared}
    if family == "DeepseekV2":
        settings |= {"topk_group": 3, "topk_method": "group_limited_greedy", "routed_scaling_factor": 16.0}
    if family == "DeepseekV3":
        settings |= {"topk_group": 4, "norm_topk_prob": True, "routed_scaling_factor": 2.5}
        state["gate.e_score_correction_bias"] = weights.router_bias
    config = their(family, "Config")(
        hidden_size=cfg.hidden_dim,
        moe_intermediate_size=cfg.expert_dim,
        num_experts_per_tok=cfg.experts_per_token,
        experts_implementation="eager",
        **settings | changes,
    )
    name = {"Qwen3Moe": "SparseMoeBlock", "DeepseekV2": "Moe", "DeepseekV3": "MoE"}[family]
    layer = their(family, name)(config)
    layer.load_state_dict({key: each if "bias" in key else each.to(dtype) for key, each in state.items()}, assign=True)
    x = torch.cat(played.given("x")).to(dtype)
    return layer(x[None])[0], layer.gate(x)[2]


def routed(played, out, indices):
    indices = played.shards(indices.int())
    load = [torch.bincount(own.flatten(), minlength=played.spec["num_experts"]).int() for own in indices]
    return {"out": played.shards(out), "indices": indices, "load": load}


@pytest.mark.parametrize("family", MOE)
def test_the_layer_is_theirs_in_fp32(family):
    played = Played("moe-layer", f"like: {MOE[family]}; {LAYER}")
    cfg, weights, x = (
        module("moe-layer", "task").Config.of(played.spec),
        played.judge.weights,
        torch.cat(played.given("x")),
    )
    ours = module("moe-layer", "layer")
    indices = choices.best_experts(cfg, ours.router_logits(weights, x), weights.router_bias)
    out, their_indices = their_layer(family, played, torch.float32)
    assert torch.equal(indices.sort().values, their_indices.sort().values)
    torch.testing.assert_close(ours.layer(cfg, weights, x, indices), out, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", MOE)
@pytest.mark.parametrize("routing", ["uniform", "ties"])
def test_their_layer_in_16_bits_passes(family, routing):
    played = Played("moe-layer", f"like: {MOE[family]}; {LAYER}; routing: {routing}")
    assert played.complaint(**routed(played, *their_layer(family, played, torch.bfloat16))) == ""


def test_either_side_of_a_near_tie_is_right():
    played = Played("moe-layer", "like: Qwen3-30B-A3B; hidden_dim: 96; expert_dim: 40; num_tokens: 200")
    (out, indices), (_, exact) = (their_layer("Qwen3Moe", played, dtype) for dtype in (torch.bfloat16, torch.float32))
    assert not torch.equal(indices.sort().values, exact.sort().values)
    assert played.complaint(**routed(played, out, indices)) == ""
    # The result must be that of the experts which it names.
    assert "`out`" in played.complaint(**routed(played, out, exact))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"topk_group": 8}, "no near-tie"),
        ({"norm_topk_prob": False}, "`out`"),
        ({"routed_scaling_factor": 2.25}, "`out`"),
    ],
    ids=["groups", "normalize", "scale"],
)
def test_another_layer_is_wrong(change, words):
    played = Played("moe-layer", f"like: DeepSeek-V3; {LAYER}")
    assert words in played.complaint(**routed(played, *their_layer("DeepseekV3", played, torch.bfloat16, **change)))


def test_a_missing_or_doubled_reduction_is_named():
    played = Played("moe-layer", f"like: DeepSeek-V3; {LAYER}")
    out, indices = their_layer("DeepseekV3", played, torch.bfloat16)
    right = routed(played, out, indices)
    for wrong, words in [
        ({"out": [out / 8] * 8}, "right as Partial(), but is declared Shard(0): a reduction is missing"),
        ({"out": played.shards(out * 8)}, "8 times the right value: a reduction is doubled"),
        ({"load": [sum(right["load"])] * 8}, "right as Replicate(), but is declared Partial(): it is already reduced"),
        ({"indices": played.shards(indices[:, :1].expand(-1, 8).int())}, "experts are distinct"),
        ({"indices": played.shards(indices.int() - 48)}, "below 48"),
    ]:
        assert words in played.complaint(**right | wrong)


ROUTER = "num_experts: 6; experts_per_token: 2; hidden_dim: 64; expert_dim: 32; num_tokens: 1; world_size: 1"
ROUTERS = [
    module("moe-layer", "task").Config.of(book("moe-layer").parse(f"{ROUTER}; {more}")[0].spec)
    for more in ("", "expert_groups: 3; groups_per_token: 2", "expert_groups: 3; groups_per_token: 2; scoring: sigmoid")
]


@given(st.sampled_from(ROUTERS), st.integers(0, 10**6), st.sampled_from([0.01, 0.03, 1]))
def test_every_choice_within_the_margin_is_right_and_none_far_outside(cfg, seed, spread):
    logits = spread * torch.randn(1, 6, generator=torch.Generator().manual_seed(seed))
    bias = torch.zeros(6) if cfg.scoring == "sigmoid" else None
    moves = torch.tensor(list(itertools.product((-1, 0, 1), repeat=6))) * choices.margin(logits, cfg.in_dtype)

    def reached(scale):
        return {tuple(sorted(row)) for row in choices.best_experts(cfg, logits + scale * moves, bias).tolist()}

    pairs = itertools.combinations(range(6), 2)
    accepted = {pair for pair in pairs if not choices.first_wrong_choice(cfg, logits, bias, torch.tensor([pair]))}
    assert reached(0.99) <= accepted <= reached(1.01) | reached(3)
