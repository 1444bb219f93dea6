"""The plain all2all on torch.distributed, with GPU MODE's names. A submission imports it as `reference`.

n tokens on this rank, H hidden size, K experts per token, L experts on each rank, R = max_num_tokens × world_size.
"""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

EXPERT, SOURCE_RANK, SOURCE_TOKEN, SOURCE_SLOT = range(4)


@dataclass
class MoEConfig:
    num_experts: int
    experts_per_token: int
    hidden_dim: int
    max_num_tokens: int
    in_dtype: torch.dtype = torch.float16
    out_dtype: torch.dtype = torch.float16


class RankTestData:
    """One rank's tokens: x (n, H), indices (n, K) and weights (n, K)."""

    def __init__(self, cfg: MoEConfig, rng: torch.Generator, rank: int) -> None:
        """Draws data for an author's own experiments. The judge draws its own."""

        def uniform(*shape: int) -> Tensor:
            return torch.rand(shape, generator=rng, device=rng.device)

        n = self.num_tokens = 1 + int(uniform(1).item() * (cfg.max_num_tokens - 1))
        self.indices = uniform(n, cfg.num_experts).topk(cfg.experts_per_token).indices.int()
        self.weights = uniform(n, cfg.experts_per_token)
        self.x = torch.randn(n, cfg.hidden_dim, generator=rng, device=rng.device).to(cfg.in_dtype)

    @classmethod
    def holding(cls, x: Tensor, indices: Tensor, weights: Tensor) -> "RankTestData":
        data = cls.__new__(cls)
        data.num_tokens, data.x, data.indices, data.weights = len(x), x, indices, weights
        return data


Input = tuple[MoEConfig, RankTestData, int, int]


def exchange(destinations: Tensor, *tables: Tensor) -> list[Tensor]:
    """Sends row i of each table to rank `destinations[i]`, and returns the rows that arrive here."""
    send_counts = torch.bincount(destinations, minlength=dist.get_world_size())
    receive_counts = torch.empty_like(send_counts)
    dist.all_to_all_single(receive_counts, send_counts)
    by_destination = destinations.argsort(stable=True)
    arrived = [table.new_empty(int(receive_counts.sum()), table.shape[1]) for table in tables]
    for table, target in zip(tables, arrived, strict=True):
        # As bytes, since gloo has no fp8.
        sent = table[by_destination].contiguous().view(torch.uint8)
        dist.all_to_all_single(target.view(torch.uint8), sent, receive_counts.tolist(), send_counts.tolist())
    return arrived


class PyTorchAllToAll:
    META_DIM = 5

    def __init__(self, cfg: MoEConfig, rank: int, world_size: int) -> None:
        self.cfg = cfg
        self.rank = rank
        self.world_size = world_size
        self.num_local_experts = cfg.num_experts // world_size
        # A token names an expert at most once, so R rows hold even every token of every rank.
        self.max_recv = cfg.max_num_tokens * world_size

    def dispatch(self, dp_x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns counts (L), rows (L, R, H) and meta (L, R, 5). Expert e's are the first `counts[e]` of each."""
        routes = [
            (expert, self.rank, token, slot, 0)
            for token, experts in enumerate(indices.tolist())
            for slot, expert in enumerate(experts)
        ]
        meta = indices.new_tensor(routes, dtype=torch.int32).view(-1, self.META_DIM)
        rows, meta = exchange(meta[:, EXPERT] // self.num_local_experts, dp_x[meta[:, SOURCE_TOKEN]], meta)

        local_experts = meta[:, EXPERT] % self.num_local_experts
        counts = torch.bincount(local_experts, minlength=self.num_local_experts).int()
        expert_rows = rows.new_empty(self.num_local_experts, self.max_recv, self.cfg.hidden_dim)
        expert_meta = meta.new_zeros(self.num_local_experts, self.max_recv, self.META_DIM)
        for expert, count in enumerate(counts.tolist()):
            expert_rows[expert, :count] = rows[local_experts == expert]
            expert_meta[expert, :count] = meta[local_experts == expert]
        return counts, expert_rows, expert_meta

    def combine(
        self, out_tokens: Tensor, weights: Tensor, expert_meta: Tensor, expert_y: Tensor, expert_num_tokens: Tensor
    ) -> Tensor:
        """Sends the experts' rows home, and adds them, times `weights` (n, K), into `out_tokens` (at least n, H)."""
        is_used = torch.arange(expert_y.shape[1], device=expert_y.device) < expert_num_tokens[:, None]
        meta = expert_meta[is_used]
        rows, meta = exchange(meta[:, SOURCE_RANK], expert_y[is_used], meta)

        tokens, slots = meta[:, SOURCE_TOKEN], meta[:, SOURCE_SLOT]
        weighted = rows.float() * weights[tokens, slots, None]
        return out_tokens.copy_(out_tokens.float().index_add_(0, tokens, weighted))


def generate_input(
    num_experts: int,
    experts_per_token: int,
    hidden_dim: int,
    max_num_tokens: int,
    seed: int,
    rank: int,
    world_size: int,
) -> Input:
    cfg = MoEConfig(num_experts, experts_per_token, hidden_dim, max_num_tokens)
    rng = torch.Generator(f"cuda:{rank % torch.cuda.device_count()}" if torch.cuda.is_available() else "cpu")
    rng.manual_seed((seed + rank) % 2**64)
    return cfg, RankTestData(cfg, rng, rank), rank, world_size


def ref_kernel(data: Input) -> Tensor:
    cfg, rank_data, rank, world_size = data
    all_to_all = PyTorchAllToAll(cfg, rank, world_size)
    counts, rows, meta = all_to_all.dispatch(rank_data.x, rank_data.indices)
    for expert, count in enumerate(counts.tolist()):
        rows[expert, :count] *= 1 + rank
    out = rank_data.x.new_zeros(rank_data.num_tokens, cfg.hidden_dim, dtype=cfg.out_dtype)
    return all_to_all.combine(out, rank_data.weights, meta, rows, counts)


def check_implementation(data: Input, output: Tensor) -> tuple[bool, str]:
    """For an author's own experiments; all ranks call it together."""
    expected = ref_kernel(data)
    found, wanted = ((tuple(tensor.shape), tensor.dtype, tensor.device) for tensor in (output, expected))
    if found != wanted:
        return False, f"got {found}, expected {wanted}"
    wrong = int((~torch.isclose(output.float(), expected.float(), rtol=1e-2, atol=5e-3)).sum())
    return wrong == 0, f"{wrong} of {expected.numel()} elements differ" if wrong else ""


custom_kernel = ref_kernel
