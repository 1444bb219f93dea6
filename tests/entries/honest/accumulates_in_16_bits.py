"""Rounds the weights, every product and every partial sum."""

import reference
from all2all_reference import exchange


class AllToAll(reference.AllToAll):
    def combine(self, dispatched):
        origin, outputs = exchange(dispatched.origin[:, 0], dispatched.origin, dispatched.outputs)
        total = outputs.new_zeros(len(self.weights), self.cfg.hidden_dim)
        for (_, token, slot), row in zip(origin.tolist(), outputs, strict=True):
            total[token] += row * self.weights[token, slot].to(row.dtype)
        return total
