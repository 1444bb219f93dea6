#!POPCORN leaderboard tp-sp-block
"""tp-sp-block with torch.distributed. It passes as it is: now fuse and overlap its steps."""

import reference
from sharding import all_gather, reduce_scatter
from torch import Tensor


class Block(reference.Block):  # type: ignore[misc]
    """`attention` and `mlp` take all tokens, and return this rank's term of a sum over the ranks."""

    def forward(self, x: Tensor, seq_len: int) -> Tensor:
        weights, multiplier = self.weights, self.cfg.residual_multiplier
        normed = all_gather(self.norm(x, weights.attention_norm), seq_len)
        x = x.add(reduce_scatter(self.attention(normed)), alpha=multiplier)
        normed = all_gather(self.norm(x, weights.mlp_norm), seq_len)
        return x.add(reduce_scatter(self.mlp(normed)), alpha=multiplier)
