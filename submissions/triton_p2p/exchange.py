"""The journey of a token, there and back:

    send     home writes its route to every rank, and its row once to each rank that holds any of its experts
    (the experts' rank does its part, and writes one reply to the home rank)
    gather   home adds up the replies

A program handles the same tiles of tokens on every rank, and talks only to its namesakes. So none waits for another
of its own grid, and no counts are exchanged. Nothing is ever reset: a rank sends again only after every peer has
replied, by when they have read its rows, and they reply again only after it has gathered.

`heap` is (experts, weights, rows, scales, replies), each with an entry for every token of every rank.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from harness.kit.triton_peers import on_rank, own_rank, signal_all, wait_all

# A program's signals: one from each rank for its rows, one for its replies, and its own epoch.
SIGNALS_PER_PROGRAM = tl.constexpr(32)
ROWS_SENT = tl.constexpr(0)
REPLIES_SENT = tl.constexpr(8)
EPOCH = tl.constexpr(16)


class Shape(NamedTuple):
    """Known to the compiler. Up to Triton 3.7, each field must itself be a `tl.constexpr`."""

    ranks: int
    local_experts: int
    top_k: int
    max_tokens: int
    hidden: int
    scales: int
    tile_tokens: int
    tile_slots: int
    tile_columns: int  # of a reply
    tile_row: int  # of a row, whose elements may be smaller
    tile_scales: int


@triton.jit
def signal(which: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) * SIGNALS_PER_PROGRAM + which


@triton.jit
def cells(rows: tl.tensor, is_used: tl.tensor, first: tl.tensor, width: tl.constexpr, tile: tl.constexpr) -> tl.tuple:
    """Offsets and mask of `tile` columns from `first` on, in the given rows of a table."""
    columns = first + tl.arange(0, tile)
    return rows.to(tl.int64)[:, None] * width + columns[None, :], is_used[:, None] & (columns < width)[None, :]


@triton.jit
def route_cells(home: tl.tensor, tokens: tl.tensor, shape: tl.constexpr) -> tl.tuple:
    return cells(home * shape.max_tokens + tokens, tokens < shape.max_tokens, 0, shape.top_k, shape.tile_slots)


@triton.jit
def lives_on(experts: tl.tensor, rank: tl.tensor, shape: tl.constexpr) -> tl.tensor:
    return (experts >= rank * shape.local_experts) & (experts < (rank + 1) * shape.local_experts)


@triton.jit
def any_slot(slots: tl.tensor) -> tl.tensor:
    return tl.max(slots.to(tl.int32), 1) != 0


@triton.jit
def write_to_owners(
    peers: tl.tuple,
    target: tl.tensor,
    source: tl.tensor,
    tokens: tl.tensor,
    experts: tl.tensor,
    shape: tl.constexpr,
    width: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    entries = own_rank(peers) * shape.max_tokens + tokens
    for first in range(0, width, tile):
        offsets, is_sent = cells(tokens, any_slot(experts >= 0), first, width, tile)
        values = tl.load(source + offsets, is_sent)
        for rank in tl.static_range(shape.ranks):
            offsets, is_sent = cells(entries, any_slot(lives_on(experts, rank, shape)), first, width, tile)
            tl.store(on_rank(peers, target, rank) + offsets, values, is_sent)


@triton.jit
def send(
    peers: tl.tuple, heap: tl.tuple, given: tl.tuple, count: tl.tensor, epoch: tl.tensor, shape: tl.constexpr
) -> None:
    """`given` is (x, scales, indices, weights), for `count` tokens."""
    step = tl.num_programs(0) * shape.tile_tokens
    for first in range(tl.program_id(0) * shape.tile_tokens, shape.max_tokens, step):
        tokens = first + tl.arange(0, shape.tile_tokens)
        offsets, exists = cells(tokens, tokens < count, 0, shape.top_k, shape.tile_slots)
        # An empty route tells the peers that there is no such token.
        experts = tl.load(given[2] + offsets, exists, other=-1)
        weights = tl.load(given[3] + offsets, exists, other=0.0)
        offsets, exists = route_cells(own_rank(peers), tokens, shape)
        for rank in tl.static_range(shape.ranks):
            tl.store(on_rank(peers, heap[0], rank) + offsets, experts, exists)
            tl.store(on_rank(peers, heap[1], rank) + offsets, weights, exists)
        if first < count:
            write_to_owners(peers, heap[2], given[0], tokens, experts, shape, shape.hidden, shape.tile_row)
            if shape.scales:
                write_to_owners(peers, heap[3], given[1], tokens, experts, shape, shape.scales, shape.tile_scales)
    signal_all(peers, signal(ROWS_SENT), epoch)


@triton.jit
def reply(
    peers: tl.tuple,
    heap: tl.tuple,
    home: tl.tensor,
    tokens: tl.tensor,
    is_here: tl.tensor,
    first: tl.tensor,
    values: tl.tensor,
    shape: tl.constexpr,
) -> None:
    offsets, mask = cells(own_rank(peers) * shape.max_tokens + tokens, is_here, first, shape.hidden, shape.tile_columns)
    tl.store(on_rank(peers, heap[4], home) + offsets, values.to(heap[4].dtype.element_ty), mask)


@triton.jit
def gather(
    peers: tl.tuple, heap: tl.tuple, out: tl.tensor, count: tl.tensor, epoch: tl.tensor, shape: tl.constexpr
) -> None:
    wait_all(peers, signal(REPLIES_SENT), epoch)
    for first_token in range(tl.program_id(0) * shape.tile_tokens, count, tl.num_programs(0) * shape.tile_tokens):
        tokens = first_token + tl.arange(0, shape.tile_tokens)
        slots, exists = route_cells(own_rank(peers), tokens, shape)
        experts = tl.load(heap[0] + slots, exists, other=-1)
        for first in range(0, shape.hidden, shape.tile_columns):
            total = tl.zeros((shape.tile_tokens, shape.tile_columns), tl.float32)
            for rank in tl.static_range(shape.ranks):
                has_replied = any_slot(lives_on(experts, rank, shape))
                offsets, mask = cells(
                    rank * shape.max_tokens + tokens, has_replied, first, shape.hidden, shape.tile_columns
                )
                total += tl.load(heap[4] + offsets, mask, other=0.0).to(tl.float32)
            offsets, mask = cells(tokens, tokens < count, first, shape.hidden, shape.tile_columns)
            tl.store(out + offsets, total.to(out.dtype.element_ty), mask)
