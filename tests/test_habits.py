"""What entries written for GPU MODE rely on."""

import pytest
import torch
from support import ROOT, assert_passed, case, kernel, run

from harness.devices.shared_gpu import OneDevice
from harness.ranks.caps import Caps
from harness.report import Mode

HABITS = ROOT / "tests/habits"
PAIR = case(world_size=2)
BUILT_WITH_TORCH = ("registers_torch_library", "unpacks_its_sources")


@pytest.mark.parametrize(
    "name",
    [
        *("compiles_with_torch", "calls_hip_through_ctypes", "replays_a_graph"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in BUILT_WITH_TORCH),
    ],
)
def test_an_entry_runs_as_it_is(name):
    report = run(HABITS / f"{name}.py", PAIR, caps=Caps(memory_bytes=6 << 30))
    assert_passed(report)
    assert report.emulated


def test_wrappers_of_the_process_group_see_each_case_and_the_barrier_is_never_ours():
    report = run(HABITS / "wraps_the_process_group.py", PAIR, case(hidden=16, world_size=2))
    assert_passed(report)
    assert all(report.output[rank].endswith("began\nended\n" * 2) for rank in "01")


@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_collectives_take_what_nccl_takes(device):
    assert_passed(run(HABITS / "uses_what_gloo_lacks.py", case(6, world_size=3), device=device))


def test_eight_heaps_of_10_gib_cost_only_the_pages_that_are_used():
    report = run(HABITS / "zeroes_huge_heaps.py", caps=Caps(memory_bytes=2 << 30))
    assert_passed(report)
    assert report.cases[0].peak_memory_bytes < 64 << 20


@pytest.mark.slow
def test_a_timed_run_never_calls_a_replaced_barrier(write, few_samples):
    entry = write(kernel(top="dist.barrier = dist.monitored_barrier = None"))
    report = run(entry, PAIR, mode=Mode.BENCHMARK)
    assert_passed(report)
    assert report.score_ns > 0


def test_on_a_shared_gpu_every_ordinal_means_the_one_device():
    """With the meta device in the GPU's place, which has no ordinals."""
    seen = []

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func in (torch.ones, torch.Tensor.to):
                seen.append((kwargs or {}).get("device", args[-1]))
            return func(*args, **kwargs or {})

    host = torch.ones(1)
    with Spy(), OneDevice(torch.device("meta")):
        torch.ones(1, device="meta:3"), torch.ones(1, device=3), host.to("meta:7"), host.to("cpu"), host.to(torch.half)
    assert seen == [torch.device("meta")] * 3 + ["cpu", torch.half]
