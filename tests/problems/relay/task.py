import functools

ENTRY_POINTS = ("Relay",)


class Driver:
    def __init__(self, submission, spec, constants, rank, device):
        self.relay = submission.Relay(constants["offset"], spec["negate"], rank, spec["world_size"])

    def prepare(self, phase, inputs):
        return functools.partial(getattr(self.relay, phase), inputs)

    def collect(self, phase, result):
        return {"vectors": [result]}

    def close(self):
        self.relay.close()
