import torch
import torch.distributed as dist


class Relay:
    def __init__(self, offset, negate, rank, world_size):
        self.offset, self.sign, self.rank, self.world_size = offset, -1 if negate else 1, rank, world_size

    def shift(self, vector, step):
        vectors = [torch.empty_like(vector) for _ in range(self.world_size)]
        dist.all_gather(vectors, vector)
        return vectors[(self.rank - step) % self.world_size]

    def forth(self, vector):
        self.held = self.shift(vector, 1)
        return self.held

    def back(self, extra):
        return self.sign * self.shift(self.held + extra + self.offset, -1)

    def close(self):
        print("closed")
