"""The code for real GPUs, through real ranks, on stand-ins for a GPU host. None of this has met hardware."""

import dataclasses
import json
import shutil

import pytest
from gpu_stand_ins import H100, MI300X, GpuHost
from support import assert_passed, case, kernel

from harness.devices.installed_gpu import isa_version
from harness.ranks import placement
from harness.ranks.placement import Placement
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
    assert runtime.address_range(heap.pointers[rank])[1] == 2 << 20 and len(heap.local) == 100
    assert kit.Peers.resident_blocks(2) == (2 if dist.get_backend() == "gloo" else 4)
    assert os.environ.get("HSA_NO_SCRATCH_RECLAIM") == ("1" if torch.version.hip else None)
    print(rank_data.x.device, dist.get_backend())
"""


@pytest.mark.parametrize(
    ("kind", "hidden", "place"),
    [
        ("rocm", {}, "cuda:1 nccl"),
        ("cuda", {"CUDA_VISIBLE_DEVICES": "1"}, "cuda:0 gloo"),
        pytest.param("cuda", {}, "cuda:1 nccl", marks=pytest.mark.slow),
        pytest.param("rocm", {"ROCR_VISIBLE_DEVICES": "1"}, "cuda:0 gloo", marks=pytest.mark.slow),
    ],
)
def test_ranks_reach_each_others_heaps_and_tensors(gpu_host, write, kind, hidden, place):
    """With one of two GPUs hidden, judge and ranks must agree that it is shared."""
    report = gpu_host(kind).run(write(kernel(before=SHARES_MEMORY)), env=hidden)
    assert_passed(report)
    assert not report.emulated and report.hardware.device == kind and report.hardware.shared_gpu == bool(hidden)
    assert report.output["1"].startswith(place)


DESCRIBE = """
    import dataclasses, json, pathlib
    from harness.devices import find_machine, gpu_topology
    import stand_in_torch

    def describe(host, world_size):
        vars(stand_in_torch.host).update(json.loads(pathlib.Path(host, "host.json").read_text()))
        gpu_topology.SYS = pathlib.Path(host, "sys")
        machine = find_machine("auto")
        return dataclasses.asdict(machine.describe(world_size)) | {
            "has_rates": machine.rates(world_size) is not None,
            "near": machine.cores_near_ranks(world_size),
            "caveats": machine.caveats(world_size),
        }
"""


def described(hosts, world_sizes):
    """In one process, since the start of torch is what costs."""
    questions = [(str(host.folder), size) for host, size in zip(hosts, world_sizes, strict=True)]
    return json.loads(hosts[0].python(f"{DESCRIBE}\n    print(json.dumps([describe(*each) for each in {questions}]))"))


def test_an_amd_gpu_is_known_whatever_it_calls_itself(tmp_path):
    no_sysfs = {"pci_id": "", "partition": ""}
    cpx = {"compute_units": 38, "memory_gib": 24}
    keys = [
        ({}, "MI300x8"),
        ({"name": "AMD Instinct MI300X VF", "pci_id": "0x74b5"}, "MI300x8"),
        (no_sysfs, "MI300x8"),
        ({"pci_id": "0x74a5", "memory_gib": 256}, "MI325Xx8"),
        (no_sysfs | {"memory_gib": 256}, "MI325Xx8"),
        (cpx | {"partition": "CPX"}, "MI300-CPXx8"),
        (cpx | no_sysfs | {"name": "AMD Instinct MI300X"}, "MI300-CPXx8"),
        (cpx | no_sysfs, "gfx942-CPXx8"),
        (no_sysfs | {"name": "AMD Instinct MI210", "architecture": "gfx90a", "compute_units": 104}, "MI210x8"),
    ]
    products = [dataclasses.replace(MI300X, **changes) for changes, _ in keys]
    hosts = [GpuHost(tmp_path / str(index), "rocm", 8, product) for index, product in enumerate(products)]
    found = described(hosts, [8] * len(hosts))
    assert [each["key"] for each in found] == [key for _, key in keys]
    for each in found:
        assert each["has_rates"] == (each["key"] == "MI300x8")
        assert ("partitioned (CPX)" in "".join(each["caveats"])) == ("CPX" in each["key"])
    assert {each["kind"] for each in found[:3]} == {"AMD Instinct MI300X, gfx942, 304 compute units"}
    assert found[0]["near"] == [[0, 1, 2, 3, 8, 9, 10, 11]] * 4 + [[4, 5, 6, 7, 12, 13, 14, 15]] * 4
    assert found[0]["driver"] == "1.2.3" and found[0]["libraries"]["rccl"] == "2.27.7"


def test_a_shared_gpu_has_its_own_key_and_a_caveat(gpu_host):
    own, shared = described([gpu_host("cuda")] * 2, [2, 4])
    assert (own["key"], own["has_rates"], own["caveats"]) == ("H100x2", True, [])
    assert own["kind"] == f"{H100.name}, sm_90, 132 compute units" and own["near"][0] != own["near"][1]
    assert (shared["key"], shared["has_rates"], shared["near"]) == ("H100x1-4ranks", False, [own["near"][0]] * 4)
    assert "MPS" in shared["caveats"][0] and "time slices" in shared["caveats"][0]


def test_a_rank_counts_its_own_memory_and_keeps_the_gpu_busy_before_a_call(gpu_host):
    gpu_host("rocm").python(
        """
        import os, tempfile, time, torch, torch.distributed as dist
        from harness import kit
        from harness.devices.gpu import GpuRank

        rank = GpuRank(0, 1)
        assert os.environ["HSA_NO_SCRATCH_RECLAIM"] == "0"
        with tempfile.TemporaryDirectory() as folder:
            dist.init_process_group("nccl", init_method=f"file://{folder}/store", rank=0, world_size=1)
            kit.symmetric_heap(1)
            rank.reset_peak_memory()
            torch.cuda.mem_get_info = lambda device: (0, 1 << 40)  # Another process has filled the GPU.
            torch.empty(5 << 20, dtype=torch.uint8, device="cuda")
            kit.symmetric_heap(3 << 20)
        assert 0 <= rank.peak_memory() - (9 << 20) < 4096, rank.peak_memory()

        sweeps, ticks = [], iter(range(1000))
        rank.synchronize = lambda: sweeps.append(1)
        time.monotonic = lambda: next(ticks) / 1000
        rank.flush_caches()
        assert len(sweeps) == 20, len(sweeps)
        """,
        env={"HSA_NO_SCRATCH_RECLAIM": "0"},
    )


@pytest.mark.slow
def test_a_packed_kit_sets_the_gpu_up_by_itself(gpu_host):
    gpu_host("cuda").python(
        """
        import torch, torch.distributed as dist
        from harness.kit import gpu, standalone, symmetric_heap

        standalone.activate()
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        assert symmetric_heap(3).local.tolist() == [0, 0, 0] and torch.cuda.current_device() == 0
        assert gpu.required().kind == "cuda" and not gpu.required().is_shared
        dist.destroy_process_group()
        """
    )


BUILD_HIP = """
    import subprocess
    from harness.devices.gpu import GpuRank
    from harness.kit import gpu

    GpuRank(0, 1)
    subprocess.run([*gpu.required().compiler(), "-O3", "-shared", f"-I{{gpu.INCLUDE}}", {source!r}, "-o", {library!r}], check=True)
"""


def wheels_only(tmp_path):
    """A host whose runtime has only its versioned name, and which has no ROCm to point at."""
    host = GpuHost(tmp_path / "host", "rocm", 1)
    (host.folder / "lib/libamdhip64.so").unlink()
    return host, {"ROCM_PATH": str(tmp_path / "nowhere")}


def test_the_compiler_in_amds_wheels_is_found_and_links_their_runtime(tmp_path, write):
    host, environment = wheels_only(tmp_path)
    (bitcode := host.folder / "lib/llvm/amdgcn/bitcode").mkdir(parents=True)
    # As hipcc does, it asks the linker for the plain name.
    (host.folder / "bin/hipcc").write_text(
        f'#!/bin/sh\n[ "$1" = --rocm-device-lib-path={bitcode} ] && shift 2 && c++ "$@" -lamdhip64'
    )
    source = write('extern "C" int hipDeviceGetPCIBusId();\nint f() { return hipDeviceGetPCIBusId(); }', "a.cpp")
    host.python(BUILD_HIP.format(source=source, library=str(tmp_path / "a.so")), environment)
    assert b"libamdhip64.so.7" in (tmp_path / "a.so").read_bytes()


@pytest.mark.slow
@pytest.mark.skipif(bool(shutil.which("hipcc")) or not shutil.which("ld.lld-22"), reason="needs lld-22, and no hipcc")
def test_without_hipcc_clang_builds_a_library_for_gfx942(tmp_path, write):
    host, environment = wheels_only(tmp_path)
    (host.folder / "bin/hipcc").unlink()
    # A launch's dimensions and the mathematics come from the device libraries.
    one = "__global__ void one(float* p) { p[blockDim.x + __lane_id()] = sinf(*p) + sqrtf(p[1]) + expf(p[2]); }"
    source = write(f"#include <moe_arena/gpu.h>\n{one}\nvoid go(float* p) {{ one<<<1, 1>>>(p); }}", "a.hip")
    host.python(BUILD_HIP.format(source=source, library=str(tmp_path / "a.so")), environment)
    library = (tmp_path / "a.so").read_bytes()
    assert b"amdgcn-amd-amdhsa--gfx942" in library and b"libamdhip64.so.7" in library


def test_architectures_are_numbered_as_the_device_libraries_expect():
    assert [isa_version(name) for name in ("gfx942:xnack-", "gfx90a", "gfx1100")] == [9402, 9010, 11000]


@pytest.fixture
def two_sockets(tmp_path, monkeypatch):
    """The cores of each NUMA node. Core n + 8 is the SMT sibling of core n."""
    for core in range(16):
        (topology := tmp_path / f"cpu{core}/topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{core % 8},{core % 8 + 8}\n")
    monkeypatch.setattr(placement, "_CPUS", tmp_path)
    return [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]


def test_ranks_get_physical_cores_near_their_gpus(two_sockets):
    left, right = two_sockets
    everything = list(range(16))
    assert Placement.choose(2, everything, [right, left]) == Placement([[4, 5, 6], [0, 1, 2]], 7)
    assert Placement.choose(2, everything, [left, left]) == Placement([[0, 1], [2, 3]], 7)
    assert Placement.choose(2, everything, [[], []]) == Placement([[0, 1, 2], [3, 4, 5]], 7)
    # A container may have been given the cores of one node only.
    assert Placement.choose(2, left, [left, right]) == Placement([[0], [1]], 3)


@pytest.mark.parametrize("cores", [range(16), range(9), range(3, 14)])
def test_with_too_few_physical_cores_every_rank_still_has_a_thread_of_its_own(two_sockets, cores):
    left, right = two_sockets
    chosen = Placement.choose(8, list(cores), [left] * 4 + [right] * 4)
    used = [core for share in chosen.rank_cores for core in share] + [chosen.judge_core]
    assert all(chosen.rank_cores) and len(set(used)) == len(used) == 9 and set(used) <= set(cores)
    assert {core % 8 for core in used} == set(range(8))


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


@pytest.mark.slow
def test_a_collective_in_a_graph_on_a_shared_gpu_is_not_the_authors_fault(gpu_host):
    line = "hidden_dim: 8; num_tokens: 1; launch: graph; world_size: 2"
    report = gpu_host("cuda").run("torch_collectives", line, problem="allreduce", env={"CUDA_VISIBLE_DEVICES": "1"})
    assert report.verdict == "unsupported" and "without a real GPU for each rank" in report.message


@pytest.mark.slow
def test_ranks_start_afresh_where_an_import_has_touched_the_gpu(tmp_path):
    host = GpuHost(tmp_path / "host", "rocm", 2)
    with (host.folder / "site-packages/sitecustomize.py").open("a") as start:
        start.write('CHANGES["harness.ranks.launcher"] = lambda launcher: launcher.torch.cuda.init()\n')
    assert_passed(host.run("reference"))
