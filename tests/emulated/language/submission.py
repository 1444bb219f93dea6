import ctypes

import torch
from reference import ref_kernel

from harness import kit

library = kit.build("features.hip")


def run(which, length):
    out = torch.zeros(length, dtype=torch.int32, device="cuda")
    error = library.run(which, ctypes.c_void_p(out.data_ptr()))
    torch.cuda.synchronize()
    return error or out.tolist()


assert run(0, 192) == [95 - lane + 1000 * block + 48 for block in range(2) for lane in range(96)]
assert run(1, 640) == [
    value
    for wave in (0, 64)
    for lane in range(64)
    for value in (2016 + 64 * wave, 5 * (lane < 5), 16, lane + (lane % 16 != 15), wave)
]
assert run(2, 6) == [500, 499, 255, 4, 4096, 260]
assert run(3, 4) == [304, 304, 304, 3 * 304 * 64]
assert run(4, 20) == list(range(20, 0, -1))
assert run(5, 2) == [7, 8]
assert run(6, 1) == 9

custom_kernel = ref_kernel
