#!POPCORN leaderboard amd-all2all
"""all2all in Triton over peer memory. It passes as it is, on a GPU or emulated: now make it fast."""

import torch
import triton
import triton.language as tl
from task import input_t, output_t

from harness import kit
from harness.kit.triton_peers import next_epoch, on_rank, own_rank, signal_all, wait_all


@triton.jit(do_not_specialize=["count"])
def all2all(
    peers: tl.tuple,
    heap: tl.tuple,
    given: tl.tuple,
    out: tl.tensor,
    count: tl.tensor,
    ranks: tl.constexpr,
    local_experts: tl.constexpr,
    max_tokens: tl.constexpr,
    top_k: tl.constexpr,
    hidden: tl.constexpr,
    slot_tile: tl.constexpr,
    column_tile: tl.constexpr,
) -> None:
    """Each heap holds its own rank's experts, rows and replies, which the peers read and write.

    Program p handles tokens p, p + programs, ... of every rank, and signals only program p of its peers.
    """
    experts, rows, replies = heap
    x, indices, weights = given
    slots, columns = tl.arange(0, slot_tile), tl.arange(0, column_tile)
    is_slot, is_column = slots < top_k, columns < hidden
    program, programs = tl.program_id(0).to(tl.int64), tl.num_programs(0)
    epoch = next_epoch(peers, 32 * program + 16)

    # Dispatch: offer our tokens.
    for t in range(program, max_tokens, programs):
        route = tl.load(indices + t * top_k + slots, is_slot & (count > t), other=-1)
        tl.store(experts + t * top_k + slots, route, is_slot)
        tl.store(rows + t * hidden + columns, tl.load(x + t * hidden + columns, is_column & (count > t)), is_column)
    signal_all(peers, 32 * program, epoch)
    wait_all(peers, 32 * program, epoch)

    # The experts: fetch each row that is routed here, and write the results to its home.
    rank = own_rank(peers)
    for home in range(ranks):
        for t in range(program, max_tokens, programs):
            route = tl.load(on_rank(peers, experts, home) + t * top_k + slots, is_slot, other=-1)
            is_here = (route >= 0) & (route // local_experts == rank)
            if tl.max(is_here.to(tl.int32)) != 0:
                row = tl.load(on_rank(peers, rows, home) + t * hidden + columns, is_column)
                cells = (t * top_k + slots)[:, None] * hidden + columns[None, :]
                results = tl.broadcast_to(row[None, :] * (1 + rank), (slot_tile, column_tile))
                tl.store(on_rank(peers, replies, home) + cells, results, is_here[:, None] & is_column[None, :])
    signal_all(peers, 32 * program + 8, epoch)
    wait_all(peers, 32 * program + 8, epoch)

    # Combine.
    for t in range(program, count, programs):
        cells = (t * top_k + slots)[:, None] * hidden + columns[None, :]
        results = tl.load(replies + cells, is_slot[:, None] & is_column[None, :], other=0.0)
        gains = tl.load(weights + t * top_k + slots, is_slot, other=0.0)
        tl.store(out + t * hidden + columns, tl.sum(results * gains[:, None], 0), is_column)


@kit.per_case
def set_up(max_tokens: int, top_k: int, hidden: int, programs: int) -> tuple[kit.Peers, tuple[torch.Tensor, ...]]:
    lengths = [triton.cdiv(max_tokens * size, 16) * 16 for size in (4 * top_k, 2 * hidden, 2 * hidden * top_k)]
    peers = kit.Peers(heap_bytes=sum(lengths), signals=32 * programs)
    experts, rows, replies = peers.heap.local.split(lengths)
    return peers, (experts.view(torch.int32), rows.view(torch.float16), replies.view(torch.float16))


def custom_kernel(data: input_t) -> output_t:
    cfg, own, _, world_size = data
    max_tokens, top_k, hidden = cfg.max_num_tokens, cfg.experts_per_token, cfg.hidden_dim
    programs = min(max_tokens, kit.Peers.resident_blocks(world_size))
    peers, heap = set_up(max_tokens, top_k, hidden, programs)

    out = torch.empty_like(own.x)
    sizes = world_size, cfg.num_experts // world_size, max_tokens, top_k, hidden
    tiles = triton.next_power_of_2(top_k), triton.next_power_of_2(hidden)
    given = own.x, own.indices, own.weights
    all2all[(programs,)](peers.for_triton(), heap, given, out, own.num_tokens, *sizes, *tiles, num_warps=16)
    return out
