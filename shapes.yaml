# Models, and the suites of cases made from them. docs/shapes.md describes the format.

families:
  moe:
    required: [num_experts, experts_per_token, hidden_dim]
    optional: [expert_dim, shared_experts, expert_groups, groups_per_token]
  dense:
    required: [hidden_dim, mlp_dim, num_heads, num_kv_heads]

# Figures from each model's public configuration.
models:
  DeepSeek-V2-Lite: {num_experts: 64, experts_per_token: 6, hidden_dim: 2048, expert_dim: 1408, shared_experts: 2}
  DeepSeek-V2: {num_experts: 160, experts_per_token: 6, hidden_dim: 5120, expert_dim: 1536, shared_experts: 2,
                expert_groups: 8, groups_per_token: 3}
  DeepSeek-V3: {num_experts: 256, experts_per_token: 8, hidden_dim: 7168, expert_dim: 2048, shared_experts: 1,
                expert_groups: 8, groups_per_token: 4}
  gpt-oss-20b: {num_experts: 32, experts_per_token: 4, hidden_dim: 2880, expert_dim: 2880}
  gpt-oss-120b: {num_experts: 128, experts_per_token: 4, hidden_dim: 2880, expert_dim: 2880}
  Mixtral-8x7B: {num_experts: 8, experts_per_token: 2, hidden_dim: 4096, expert_dim: 14336}
  Mixtral-8x22B: {num_experts: 8, experts_per_token: 2, hidden_dim: 6144, expert_dim: 16384}
  Qwen3-30B-A3B: {num_experts: 128, experts_per_token: 8, hidden_dim: 2048, expert_dim: 768}
  Qwen3-235B-A22B: {num_experts: 128, experts_per_token: 8, hidden_dim: 4096, expert_dim: 1536}
  Kimi-K2: {num_experts: 384, experts_per_token: 8, hidden_dim: 7168, expert_dim: 2048, shared_experts: 1}
  Llama-4-Maverick: {num_experts: 128, experts_per_token: 1, hidden_dim: 5120, expert_dim: 8192, shared_experts: 1}

  Llama-3-8B: {hidden_dim: 4096, mlp_dim: 14336, num_heads: 32, num_kv_heads: 8}
  Llama-3-70B: {hidden_dim: 8192, mlp_dim: 28672, num_heads: 64, num_kv_heads: 8}
  Granite-3-8B: {hidden_dim: 4096, mlp_dim: 12800, num_heads: 32, num_kv_heads: 8}

suites:
  all2all:
    # `tests` and `benchmarks` are the cases of GPU MODE's competition, in its order.
    tests: &tests
      - {model: Mixtral-8x22B, max_num_tokens: 4, seed: 1236}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 4, seed: 1234}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 8, seed: 542}
      - {model: gpt-oss-120b, max_num_tokens: 16, seed: 347}
      - {model: gpt-oss-120b, max_num_tokens: 32, seed: 51}
      - {model: Qwen3-235B-A22B, max_num_tokens: 64, seed: 175}
      - {model: Qwen3-235B-A22B, max_num_tokens: 128, seed: 534}
      - {model: DeepSeek-V3, max_num_tokens: 64, seed: 897}
      - {model: DeepSeek-V3, max_num_tokens: 128, seed: 4}
    benchmarks: &benchmarks
      - {model: Mixtral-8x22B, max_num_tokens: 16, seed: 6635}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 32, seed: 1234}
      - {model: gpt-oss-120b, max_num_tokens: 128, seed: 51}
      - {model: Qwen3-235B-A22B, max_num_tokens: 256, seed: 175}
      - {model: DeepSeek-V3, max_num_tokens: 256, seed: 4}
    smoke: &smoke
      - {model: Mixtral-8x7B, max_num_tokens: 4, seed: 1}
      - {model: gpt-oss-20b, max_num_tokens: 8, seed: 2}
      - {model: DeepSeek-V3, max_num_tokens: 8, seed: 3}
    decode: &decode
      - {family: moe, max_num_tokens: 32, seed: 11}
    prefill: &prefill
      - {family: moe, max_num_tokens: 1024, seed: 12}
    # Measured traffic puts 1.3 to 2.3 times the mean on the busiest of 8 ranks, and at worst over 4 times.
    skewed: &skewed
      - {model: DeepSeek-V3, max_num_tokens: 128, routing: grouped, seed: 21}
      - {model: DeepSeek-V3, max_num_tokens: 128, skew: 1.3, seed: 21}
      - {model: DeepSeek-V3, max_num_tokens: 128, skew: 2.3, seed: 21}
      - {model: gpt-oss-120b, max_num_tokens: 128, skew: 4.3, seed: 22}
      - {model: Mixtral-8x7B, max_num_tokens: 128, skew: 2, seed: 23}
    # What breaks honest kernels in service. One process serves all of them, so each is a new shape after an old one.
    edge:
      - &empty_rank "num_experts: 8; experts_per_token: 3; hidden_dim: 72; max_num_tokens: 9; tokens: ragged; burst: 8"
      - &one_expert "num_experts: 8; experts_per_token: 1; hidden_dim: 8; max_num_tokens: 33; tokens: full; routing: one_expert"
      - &one_rank "num_experts: 160; experts_per_token: 6; hidden_dim: 2880; max_num_tokens: 8; tokens: full; routing: one_rank"
      - &odd_row "num_experts: 384; experts_per_token: 7; hidden_dim: 7176; max_num_tokens: 5; tokens: ragged"
      - &wide "num_experts: 1024; experts_per_token: 9; hidden_dim: 16384; max_num_tokens: 2; tokens: full"
      - &unaligned "num_experts: 16; experts_per_token: 3; hidden_dim: 13; max_num_tokens: 1; burst: 16"
      - &lagging "model: DeepSeek-V2-Lite; max_num_tokens: 16; routing: grouped; burst: 8"
    # Buffers sized for the worst case are addressed past 2³¹ elements. They are barely used, but take 9 GB each.
    huge: &huge
      - {num_experts: 2, experts_per_token: 2, hidden_dim: 524288, max_num_tokens: 4100, tokens: few, world_size: 2}

  dispatch-combine:
    tests: *tests
    benchmarks: *benchmarks
    smoke: *smoke
    decode: *decode
    prefill: *prefill
    skewed: *skewed
    huge: *huge
    edge:
      - *empty_rank
      - *one_expert
      - *one_rank
      - *odd_row
      - *wide
      - *unaligned
      - *lagging
      - "num_experts: 16; experts_per_token: 3; hidden_dim: 72; max_num_tokens: 16; dropped_percent: 50; burst: 4"
      - "num_experts: 8; experts_per_token: 2; hidden_dim: 8; max_num_tokens: 4; dropped_percent: 100"
      - "model: gpt-oss-20b; max_num_tokens: 8; dtype: bf16; tokens: ragged"
      - "model: gpt-oss-20b; max_num_tokens: 8; dtype: fp8_e4m3fn; dropped_percent: 10"
      - "num_experts: 16; experts_per_token: 3; hidden_dim: 7176; max_num_tokens: 4; dtype: fp8_e4m3fnuz; tokens: ragged; burst: 4"
    fp8:
      - {model: DeepSeek-V3, max_num_tokens: 128, tokens: full, dtype: fp8_e4m3fnuz}
      - {model: DeepSeek-V3, max_num_tokens: 128, tokens: full, dtype: fp8_e4m3fn}
