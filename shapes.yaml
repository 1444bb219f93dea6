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
    tests:
      - {model: Mixtral-8x22B, max_num_tokens: 4, seed: 1236}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 4, seed: 1234}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 8, seed: 542}
      - {model: gpt-oss-120b, max_num_tokens: 16, seed: 347}
      - {model: gpt-oss-120b, max_num_tokens: 32, seed: 51}
      - {model: Qwen3-235B-A22B, max_num_tokens: 64, seed: 175}
      - {model: Qwen3-235B-A22B, max_num_tokens: 128, seed: 534}
      - {model: DeepSeek-V3, max_num_tokens: 64, seed: 897}
      - {model: DeepSeek-V3, max_num_tokens: 128, seed: 4}
    benchmarks:
      - {model: Mixtral-8x22B, max_num_tokens: 16, seed: 6635}
      - {model: DeepSeek-V2-Lite, max_num_tokens: 32, seed: 1234}
      - {model: gpt-oss-120b, max_num_tokens: 128, seed: 51}
      - {model: Qwen3-235B-A22B, max_num_tokens: 256, seed: 175}
      - {model: DeepSeek-V3, max_num_tokens: 256, seed: 4}
    smoke:
      - {model: Mixtral-8x7B, max_num_tokens: 4, seed: 1}
      - {model: gpt-oss-20b, max_num_tokens: 8, seed: 2}
      - {model: DeepSeek-V3, max_num_tokens: 8, seed: 3}
    decode:
      - {family: moe, max_num_tokens: 32, seed: 11}
    prefill:
      - {family: moe, max_num_tokens: 1024, seed: 12}
