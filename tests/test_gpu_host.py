"""The code for real GPUs, through real ranks, on stand-ins for a GPU host. None of this has met hardware."""

import pytest
from support import assert_passed, case, kernel

from harness.report import Mode

SHARES_MEMORY = """
    from harness import kit
    from harness.kit import gpu
    runtime, peer = gpu.required().runtime, 1 - rank
    heap = kit.symmetric_heap(100)
    heap.peer(peer).fill_(rank + 1)
    whole = torch.empty(64, dtype=torch.uint8, device=f"cuda:{rank}").fill_(rank + 5)
    for part in (whole[16:], (whole + 0)[16:]):
        start, nbytes = runtime.address_range(part.data_ptr())
        assert (part.data_ptr() - start, nbytes) == (16, 64)
        own = torch.tensor(list(runtime.export(start)), dtype=torch.uint8, device="cuda")
        handles = [torch.empty_like(own) for _ in range(2)]
        dist.all_gather(handles, own)
        assert gpu.tensor_at(runtime.open(bytes(handles[peer].tolist())), 64).tolist() == [peer + 5] * 64
        dist.barrier()
    assert heap.local.tolist() == [peer + 1] * 100
    print(rank_data.x.device, dist.get_backend())
"""


@pytest.mark.parametrize(
    ("kind", "gpus", "place"),
    [("rocm", 2, "cuda:1 nccl"), ("cuda", 2, "cuda:1 nccl"), ("rocm", 1, "cuda:0 gloo"), ("cuda", 1, "cuda:0 gloo")],
)
def test_ranks_reach_each_others_heaps_and_tensors(gpu_host, write, kind, gpus, place):
    report = gpu_host(kind, gpus).run(write(kernel(before=SHARES_MEMORY)))
    assert_passed(report)
    assert not report.emulated and report.hardware.device == kind and report.hardware.shared_gpu == (gpus == 1)
    assert report.output["1"].startswith(place)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "gpus", "name", "options"),
    [
        ("rocm", 2, "hip_p2p", {"sandbox": True}),
        ("cuda", 1, "hip_p2p", {}),
        ("cuda", 2, "triton_p2p", {}),
        ("rocm", 2, "torch_collectives", {"mode": Mode.BENCHMARK}),
    ],
)
def test_the_shipped_kernels(gpu_host, kind, gpus, name, options):
    assert_passed(gpu_host(kind, gpus).run(name, case(world_size=2), **options))
