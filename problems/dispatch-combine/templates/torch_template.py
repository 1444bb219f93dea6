#!POPCORN leaderboard dispatch-combine
"""dispatch-combine with torch.distributed. It passes as it is: now make it fast."""

import torch
import torch.distributed as dist
from task import Dispatched, MoEConfig
from torch import Tensor


def all_to_all(table: Tensor, sent: list[int], received: list[int]) -> Tensor:
    arrived = table.new_empty(sum(received), table.shape[1])
    # As bytes, since gloo has no fp8.
    dist.all_to_all_single(arrived.view(torch.uint8), table.view(torch.uint8), received, sent)
    return arrived


class AllToAll:
    def __init__(self, cfg: MoEConfig, rank: int, world_size: int) -> None:
        self.cfg, self.rank, self.world_size = cfg, rank, world_size
        self.local_experts = cfg.num_experts // world_size

    def dispatch(self, x: Tensor, scales: Tensor | None, indices: Tensor, weights: Tensor) -> Dispatched:
        # One row for each slot that is not dropped, sorted by expert and so by rank.
        tokens, slots = (indices >= 0).nonzero(as_tuple=True)
        experts, order = indices[tokens, slots].sort()
        tokens, slots = tokens[order], slots[order]
        self.count, self.tokens, self.weights = len(x), tokens, weights[tokens, slots]

        send_counts = torch.bincount(experts // self.local_experts, minlength=self.world_size)
        receive_counts = torch.empty_like(send_counts)
        dist.all_to_all_single(receive_counts, send_counts)
        self.sent, self.received = send_counts.tolist(), receive_counts.tolist()
        routes = torch.stack([experts % self.local_experts, torch.full_like(tokens, self.rank), tokens, slots], 1)
        routes = all_to_all(routes.int(), self.sent, self.received)

        self.by_expert = routes[:, 0].argsort()
        rows = all_to_all(x[tokens], self.sent, self.received)[self.by_expert]
        if scales is not None:
            scales = all_to_all(scales[tokens], self.sent, self.received)[self.by_expert]
        counts = torch.bincount(routes[:, 0], minlength=self.local_experts).int()
        starts = counts.cumsum(0).int() - counts
        outputs = torch.empty_like(rows, dtype=self.cfg.out_dtype)
        return Dispatched(rows, scales, starts, counts, routes[self.by_expert, 1:], outputs)

    def combine(self, dispatched: Dispatched) -> Tensor:
        # The outputs return in the order in which the rows left.
        returned = all_to_all(dispatched.outputs[self.by_expert.argsort()], self.received, self.sent)
        total = returned.new_zeros(self.count, self.cfg.hidden_dim, dtype=torch.float32)
        return total.index_add_(0, self.tokens, returned * self.weights[:, None]).to(self.cfg.out_dtype)

    def close(self) -> None:
        pass
