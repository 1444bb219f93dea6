"""What the harness reads of its machine, from files laid out as in /proc and /sys."""

from dataclasses import replace

import pytest

from harness.devices import host
from harness.devices.cpu import CpuMachine
from harness.errors import InputError
from harness.judge.noise import expect_comparable
from harness.report import Hardware, Mode, Report, SubmissionId

GIB = 2**30
MILAN = "cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\ncpu MHz\t\t: 2445.4\nflags\t\t: sse2 avx avx2\n"
GENOA = "cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: AMD EPYC\nflags\t\t: sse2 avx2 avx512f avx512_bf16\n"
GRAVITON = "Features\t: fp asimd sve\nCPU implementer\t: 0x41\nCPU part\t: 0xd40\n"


@pytest.fixture
def lay_out(tmp_path, monkeypatch):
    for constant, folder in {"_PROC": "proc", "_CPUS": "cpus", "_CGROUPS": "cgroup"}.items():
        monkeypatch.setattr(host, constant, tmp_path / folder)
    monkeypatch.setattr(host.os, "sched_getaffinity", lambda _: {0, 1})

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_the_kind_tells_apart_processors_of_one_name(lay_out):
    for core in (0, 1):
        lay_out({f"cpus/cpu{core}/cache/index2/{n}": t for n, t in (("size", "512K"), ("shared_cpu_list", core))})
        lay_out({f"cpus/cpu{core}/cache/index3/{n}": t for n, t in (("size", "16384K"), ("shared_cpu_list", "0-1"))})
    lay_out({"proc/cpuinfo": MILAN})
    assert host.machine_kind() == "AMD EPYC (family 25, model 1), AVX2, 2 cores, 17 MiB of cache"
    assert CpuMachine().describe(8).kind == host.machine_kind()
    lay_out({"proc/cpuinfo": GENOA})
    assert host.machine_kind() == "AMD EPYC (family 25, model 17), AVX-512 with BF16, 2 cores, 17 MiB of cache"
    lay_out({"proc/cpuinfo": GRAVITON})
    assert "(implementer 0x41, part 0xd40), SVE, 2 cores" in host.machine_kind()


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, 60),
        ({"cgroup/memory.max": "max", "cgroup/memory.current": 7 * GIB}, 60),
        (
            {
                "cgroup/memory.max": 8 * GIB,
                "cgroup/memory.current": 7 * GIB,
                "cgroup/memory.stat": f"anon 1\nactive_file {GIB}\ninactive_file {GIB}",
            },
            3,
        ),
        (
            {
                "proc/self/cgroup": "0::/slice/job",
                "cgroup/slice/job/memory.max": 16 * GIB,
                "cgroup/slice/job/memory.current": GIB,
                "cgroup/slice/memory.max": 20 * GIB,
                "cgroup/slice/memory.current": 15 * GIB,
            },
            5,
        ),
        (
            {
                "proc/self/cgroup": "4:memory:/docker/1f\n0::/",
                "cgroup/memory/memory.limit_in_bytes": 8 * GIB,
                "cgroup/memory/memory.usage_in_bytes": 5 * GIB,
                "cgroup/memory/memory.stat": f"inactive_file {GIB}\ntotal_inactive_file {GIB}",
            },
            4,
        ),
    ],
)
def test_free_memory_is_what_every_cgroup_has_left(lay_out, files, free):
    lay_out({"proc/meminfo": f"MemAvailable: {60 << 20} kB", **files})
    assert host.available_memory() == free * GIB


def test_reports_of_unlike_machines_are_not_compared():
    def compare(first, second):
        reports = [Report("relay", 1, SubmissionId("a", ""), each, 0, Mode.BENCHMARK) for each in (first, second)]
        expect_comparable(*reports, ("a.json", "b.json"))

    released = Hardware("CPUx8", "cpu", "AMD EPYC", 2)
    milan = replace(released, kind="Milan")
    compare(milan, milan)
    compare(released, milan)
    with pytest.raises(InputError, match=r"unlike machines \(Milan; and Genoa\)"):
        compare(milan, replace(milan, kind="Genoa"))
    with pytest.raises(InputError, match=r"unlike machines \(AMD EPYC, 2 cores; and AMD EPYC, 64 cores\)"):
        compare(released, replace(milan, cores=64))
