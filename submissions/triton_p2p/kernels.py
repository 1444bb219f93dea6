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
                    offsets, mask = cells(home * shape.max_tokens + tokens, is_here, first, shape.hidden, shape.tile_columns)
                    values = tl.load(heap[2] + offsets, mask).to(tl.float32) * gains[:, None]
                    reply(peers, heap, home, tokens, is_here, first, values, shape)
    signal_all(peers, signal(REPLIES_SENT), epoch)

    gather(peers, heap, out, count, epoch, shape)
