"""A rank in a fresh Python: under a profiler, which must start the process itself, or where a fork is not safe."""

import json
import os
import sys
from typing import NoReturn

from harness.ranks import worker
from harness.ranks.channel import RankFiles, decode, encode
from harness.ranks.messages import Spawn


def run(rank: int, files: RankFiles, launch: Spawn) -> NoReturn:
    for descriptor in files:
        os.set_inheritable(descriptor, True)
    wrapper = [word.replace("{rank}", str(rank)) for word in launch.wrapper]
    command = [*wrapper, sys.executable, "-m", __name__, json.dumps([rank, files]), encode(launch)]
    os.execv(command[0], command)


if __name__ == "__main__":
    own_rank, descriptors = json.loads(sys.argv[1])
    order = decode(sys.argv[2])
    assert isinstance(order, Spawn)
    worker.run(own_rank, RankFiles(*descriptors), order)
