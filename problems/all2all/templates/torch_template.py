#!POPCORN leaderboard amd-all2all
"""all2all with torch.distributed. It passes as it is: now make it fast."""

import torch
import torch.distributed as dist
from task import input_t, output_t


def custom_kernel(data: input_t) -> output_t:
    cfg, rank_data, rank, world_size = data
    x, indices, weights = rank_data.x, rank_data.indices, rank_data.weights  # (n, H), (n, K), (n, K)

    # Dispatch: one row for each token and expert, sorted by the rank that holds the expert.
    owners = indices.flatten() // (cfg.num_experts // world_size)
    order = owners.argsort()
    tokens = order // cfg.experts_per_token
    send_counts = torch.bincount(owners, minlength=world_size)
    receive_counts = torch.empty_like(send_counts)
    dist.all_to_all_single(receive_counts, send_counts)
    sent, received = send_counts.tolist(), receive_counts.tolist()
    rows = x.new_empty(sum(received), cfg.hidden_dim)
    dist.all_to_all_single(rows, x[tokens], received, sent)

    # The experts.
    rows *= 1 + rank

    # Combine: the rows return in the order in which they left.
    returned = x.new_empty(len(order), cfg.hidden_dim)
    dist.all_to_all_single(returned, rows, sent, received)
    total = torch.zeros_like(x, dtype=torch.float32)
    total.index_add_(0, tokens, returned * weights.flatten()[order, None])
    return total.to(cfg.out_dtype)
