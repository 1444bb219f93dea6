"""A rank under another program, such as a profiler, which must start a process itself and see it end in order."""

import json
import os
import sys
from typing import NoReturn

from harness.ranks import worker
from harness.ranks.channel import Message, RankFiles


def run(rank: int, files: RankFiles, launch: Message) -> NoReturn:
    """`{rank}` in the wrapper's arguments stands for the rank."""
    for descriptor in files:
        os.set_inheritable(descriptor, True)
    wrapper = [word.replace("{rank}", str(rank)) for word in launch["wrapper"]]
    os.execv(wrapper[0], [*wrapper, sys.executable, "-m", __name__, json.dumps([rank, files, launch])])


if __name__ == "__main__":
    own_rank, descriptors, order = json.loads(sys.argv[1])
    worker.run(own_rank, RankFiles(*descriptors), order)
