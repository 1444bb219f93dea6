import torch

from harness.judge.contract import Phase, Round, Wrong, expect_tensor


def validate(spec):
    if spec["length"] == 13:
        raise ValueError("13 is unlucky")
    if spec["length"] == 17:
        raise KeyError("a mistake in validate")


def memory_needed(spec):
    return 64 * spec["length"] * spec["world_size"]


def expecting(answers):
    def check(rank, outputs):
        if not torch.equal(expect_tensor(outputs["vectors"][0], answers[rank].shape, torch.int64), answers[rank]):
            raise Wrong("not the neighbour's vector")

    return check


class Judge:
    def __init__(self, spec, rng):
        self.spec = spec
        self.offsets = torch.from_numpy(rng.integers(100, size=(spec["world_size"], 1)))
        self.constants = [{"offset": offset} for offset in self.offsets]

    def round(self, rng, vary_sizes):
        if self.spec["length"] == 7:
            raise ZeroDivisionError("a mistake in the problem")
        length = int(rng.integers(1, self.spec["length"] + 1)) if vary_sizes else self.spec["length"]
        vectors, extras = torch.from_numpy(rng.integers(1 << 40, size=(2, self.spec["world_size"], length)))
        sums = (vectors + (extras + self.offsets).roll(-1, 0)) * (-1 if self.spec["negate"] else 1)
        return Round([Phase("forth", vectors, expecting(vectors.roll(1, 0))), Phase("back", extras, expecting(sums))])
