"""What the experts' rank does between `send` and `gather`, for both problems."""

import triton
import triton.language as tl
from exchange import EPOCH, REPLIES_SENT, ROWS_SENT, any_slot, cells, gather, lives_on, reply, route_cells, send, signal

from harness.kit.triton_peers import next_epoch, own_rank, signal_all, wait_all


@triton.jit(do_not_specialize=["count"])
def all2all_kernel(
    peers: tl.tuple, heap: tl.tuple, given: tl.tuple, out: tl.tensor, count: tl.tensor, shape: tl.constexpr
) -> None:
    epoch = next_epoch(peers, signal(EPOCH))
    send(peers, heap, given, count, epoch, shape)

    rank = own_rank(peers)
    wait_all(peers, signal(ROWS_SENT), epoch)
    step = tl.num_programs(0) * shape.tile_tokens
    for first_token in range(tl.program_id(0) * shape.tile_tokens, shape.max_tokens, step):
        tokens = first_token + tl.arange(0, shape.tile_tokens)
        for home in range(shape.ranks):
            slots, exists = route_cells(home, tokens, shape)
            is_local = lives_on(tl.load(heap[0] + slots, exists, other=-1), rank, shape)
            # Each of this rank's experts multiplies by 1 + rank, so their weights add up.
            gains = tl.sum(tl.load(heap[1] + slots, is_local, other=0.0), 1) * (1 + rank)
            is_here = any_slot(is_local)
            if tl.max(is_here.to(tl.int32)) != 0:
                for first in range(0, shape.hidden, shape.tile_columns):
                    offsets, mask = cells(
                        home * shape.max_tokens + tokens, is_here, first, shape.hidden, shape.tile_columns
                    )
                    values = tl.load(heap[2] + offsets, mask).to(tl.float32) * gains[:, None]
                    reply(peers, heap, home, tokens, is_here, first, values, shape)
    signal_all(peers, signal(REPLIES_SENT), epoch)

    gather(peers, heap, out, count, epoch, shape)


@triton.jit
def column(table: tl.tensor, slot: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    """(tokens,) from (tokens, slots)."""
    return tl.sum(tl.where(tl.arange(0, shape.tile_slots)[None, :] == slot, table, 0), 1)


@triton.jit
def copy_rows(
    target: tl.tensor, places: tl.tensor, source: tl.tensor, entries: tl.tensor, width: tl.constexpr, tile: tl.constexpr
) -> None:
    for first in range(0, width, tile):
        offsets, mask = cells(entries, places >= 0, first, width, tile)
        values = tl.load(source + offsets, mask)
        offsets, mask = cells(places, places >= 0, first, width, tile)
        tl.store(target + offsets, values, mask)


@triton.jit(do_not_specialize=["count"])
def dispatch_kernel(
    peers: tl.tuple, heap: tl.tuple, given: tl.tuple, experts: tl.tuple, count: tl.tensor, shape: tl.constexpr
) -> None:
    """Each expert has room for every token of every rank, so a place is claimed without knowing the counts.

    `experts` is (rows, scales, counts, origin, outputs, the place of each slot).
    """
    rows, scales, counts, origin, all_places = experts[0], experts[1], experts[2], experts[3], experts[5]
    epoch = next_epoch(peers, signal(EPOCH))
    send(peers, heap, given, count, epoch, shape)

    rank = own_rank(peers)
    wait_all(peers, signal(ROWS_SENT), epoch)
    step = tl.num_programs(0) * shape.tile_tokens
    for first_token in range(tl.program_id(0) * shape.tile_tokens, shape.max_tokens, step):
        tokens = first_token + tl.arange(0, shape.tile_tokens)
        for home in range(shape.ranks):
            slots, exists = route_cells(home, tokens, shape)
            chosen = tl.load(heap[0] + slots, exists, other=-1)
            is_local, local = lives_on(chosen, rank, shape), chosen - rank * shape.local_experts
            if tl.max(is_local.to(tl.int32)) != 0:
                claimed = tl.atomic_add(counts + local, 1, is_local, sem="relaxed")
                places = tl.where(is_local, local * (shape.ranks * shape.max_tokens) + claimed, -1)
                tl.store(all_places + slots, places, exists)
                origins = origin + 3 * places.to(tl.int64)
                tl.store(origins, home, is_local)
                tl.store(origins + 1, tokens[:, None], is_local)
                tl.store(origins + 2, tl.arange(0, shape.tile_slots)[None, :], is_local)
                entries = home * shape.max_tokens + tokens
                for slot in range(shape.top_k):
                    place = column(places, slot, shape)
                    if tl.max(place) >= 0:
                        copy_rows(rows, place, heap[2], entries, shape.hidden, shape.tile_row)
                        if shape.scales:
                            copy_rows(scales, place, heap[3], entries, shape.scales, shape.tile_scales)


@triton.jit(do_not_specialize=["count"])
def combine_kernel(
    peers: tl.tuple, heap: tl.tuple, experts: tl.tuple, out: tl.tensor, count: tl.tensor, shape: tl.constexpr
) -> None:
    counts, outputs, all_places = experts[2], experts[4], experts[5]
    # The experts are done with the counts, and the next dispatch starts from zero.
    for first in range(tl.program_id(0) * 128, shape.local_experts, tl.num_programs(0) * 128):
        local = first + tl.arange(0, 128)
        tl.store(counts + local, 0, local < shape.local_experts)

    rank = own_rank(peers)
    step = tl.num_programs(0) * shape.tile_tokens
    for first_token in range(tl.program_id(0) * shape.tile_tokens, shape.max_tokens, step):
        tokens = first_token + tl.arange(0, shape.tile_tokens)
        for home in range(shape.ranks):
            slots, exists = route_cells(home, tokens, shape)
            is_local = lives_on(tl.load(heap[0] + slots, exists, other=-1), rank, shape)
            if tl.max(is_local.to(tl.int32)) != 0:
                places = tl.load(all_places + slots, is_local, other=-1)
                weights = tl.load(heap[1] + slots, is_local, other=0.0)
                for first in range(0, shape.hidden, shape.tile_columns):
                    total = tl.zeros((shape.tile_tokens, shape.tile_columns), tl.float32)
                    for slot in range(shape.top_k):
                        place = column(places, slot, shape)
                        if tl.max(place) >= 0:
                            offsets, mask = cells(place, place >= 0, first, shape.hidden, shape.tile_columns)
                            values = tl.load(outputs + offsets, mask, other=0.0).to(tl.float32)
                            total += values * column(weights, slot, shape)[:, None]
                    reply(peers, heap, home, tokens, any_slot(is_local), first, total, shape)
    # Read only now: held through the loops, it makes Triton 3.7 spill a scalar register.
    epoch = tl.load(peers[1] + signal(EPOCH))
    signal_all(peers, signal(REPLIES_SENT), epoch)

    gather(peers, heap, out, count, epoch, shape)
