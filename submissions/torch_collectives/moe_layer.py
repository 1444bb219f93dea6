#!POPCORN leaderboard moe-layer
"""The layer on this kernel's own dispatch and combine, or on B's in a run of `torch_collectives+B`."""

import reference
from main_submission import AllToAll


class MoELayer(reference.MoELayer):  # type: ignore[misc]
    transport = reference.transport_or(AllToAll)
