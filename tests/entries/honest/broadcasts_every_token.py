"""Slow, but each rank keeps only what is routed to it, in a padded layout."""

import reference
import task
import torch
import torch.distributed as dist


class AllToAll(reference.AllToAll):
    def dispatch(self, x, scales, indices, weights):
        self.weights, everyones = weights, [None] * dist.get_world_size()
        dist.all_gather_object(everyones, (x, indices))
        layout = task.padded_layout(self.cfg, len(everyones), "cpu")
        for home, (rows, routes) in reversed(list(enumerate(everyones))):
            for token, slot in (routes // self.num_local_experts == self.rank).nonzero().tolist():
                local = routes[token, slot] % self.num_local_experts
                place = layout.starts[local] + layout.counts[local]
                layout.rows[place], layout.origin[place] = rows[token], torch.tensor([home, token, slot])
                layout.counts[local] += 1
        return layout

    def combine(self, dispatched):
        used = torch.cat([start + torch.arange(count) for start, count in zip(*dispatched[2:4], strict=True)])
        return super().combine(dispatched._replace(origin=dispatched.origin[used], outputs=dispatched.outputs[used]))
