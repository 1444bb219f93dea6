"""Hands its first expert every token of every rank."""

import reference
import torch


class AllToAll(reference.AllToAll):
    def dispatch(self, x, scales, indices, weights):
        everyone = (torch.arange(0, self.cfg.num_experts, self.num_local_experts)).int().expand(len(x), -1)
        return super().dispatch(x, scales, everyone, weights)
