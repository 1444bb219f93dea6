"""The real compilers, with no GPU: what they make of the shipped kernels, and how errors are shown."""

import re

import pytest
import torch
from support import ROOT, altered, case, command

from harness.devices.diagnosis import link_finding
from harness.judge.dry_run import compile_submission
from harness.judge.request import Request
from harness.report import Mode

SHIPPED = [("hip_p2p", "all2all"), ("triton_p2p", "all2all"), ("triton_p2p", "dispatch-combine")]

SHIPPED += [("hip_p2p", "allreduce"), ("hip_p2p", "sp-rmsnorm")]
SHIPPED += [("triton_p2p", problem) for problem in ("allreduce", "gemm-rs", "ag-gemm")]
# With the tiles and the alignment of the full-size benchmarks.
CASES = dict.fromkeys(("gemm-rs", "ag-gemm"), ("m: 2048; n: 4096; k: 4096; has_bias: true",))


def compiled(name, architecture, problem="all2all"):
    request = Request(submissions=[str(name)], mode=Mode.BENCHMARK, problem=problem, cases=CASES.get(problem, ()))
    result = compile_submission(request, architecture)
    assert result.verdict == "pass" and result.kernels, f"{result.message}\n{result.detail}"
    return result.kernels


def for_whole_vectors(kernels):
    """The others are for rows whose length is no multiple of 16 bytes."""
    return [kernel for kernel in kernels if "false>" not in kernel.name]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "problem"), SHIPPED)
def test_gfx942(name, problem):
    kernels = compiled(name, "gfx942", problem)
    for kernel in kernels:
        assert (kernel.spills, kernel.scratch_bytes) == (0, 0) and kernel.registers > 0 and kernel.occupancy >= 2
        assert "buffer_wbl2 sc0 sc1" in kernel.assembly and "buffer_inv sc0 sc1" in kernel.assembly
        assert re.search(r"global_(store_dword|atomic_swap) .* sc1", kernel.assembly)
        assert re.search(r"global_(load_dword|atomic_add) .* sc0 sc1", kernel.assembly)
        assert "flat_store" not in kernel.assembly
        assert ("v_mfma_f32" in kernel.assembly) == ("gemm" in problem)
    for kernel in for_whole_vectors(kernels):
        assert "load_dwordx4" in kernel.assembly and "global_store_dwordx4" in kernel.assembly
        assert not re.search(r"(global|buffer)_(load|store)_[us]?(short|byte)", kernel.assembly)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "problem"), SHIPPED)
def test_sm_90(name, problem):
    kernels = compiled(name, "sm_90", problem)
    for kernel in kernels:
        assert (kernel.spills, kernel.scratch_bytes) == (0, 0) and kernel.registers > 0
        assert re.search(r"release\.sys|sys\.release", kernel.assembly)
        assert re.search(r"(acq_rel|acquire)\.sys|sys\.acquire", kernel.assembly)
    for kernel in for_whole_vectors(kernels):
        for access in ("ld", "st"):
            assert re.search(rf"{access}\.global[.\w:]*\.(v4\.[bu]32|v2\.[bu]64)", kernel.assembly)
            assert not re.search(rf"{access}\.global[.\w:]*\.[bu](8|16)\b", kernel.assembly)


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    ["problems/all2all/templates/hip_template.py", "problems/all2all/templates/triton_template.py"],
)
@pytest.mark.parametrize("architecture", ["gfx942", "sm_90"])
def test_templates(path, architecture):
    assert [kernel.name for kernel in compiled(ROOT / path, architecture)] == ["all2all"]


@pytest.mark.slow
def test_load_inline():
    done = command("compile", ROOT / "tests/emulated/inline_cuda.py", "--case", case(2, 1, world_size=2))
    assert done.returncode == 0 and "scale<" in done.stdout, done.stdout


@pytest.mark.slow
def test_the_table_shows_spills_and_lds(write, tmp_path):
    source = """
        #include <hip/hip_runtime.h>
        __global__ void __launch_bounds__(1024) hungry(volatile float* data) {
          __shared__ volatile float tile[4096];
          float held[200];
          _Pragma("unroll") for (int at = 0; at < 200; ++at) held[at] = data[at];
          tile[threadIdx.x] = 1;
          _Pragma("unroll") for (int at = 0; at < 200; ++at) data[at] = held[199 - at];
        }
    """
    entry = write(f"from harness import kit\nfrom reference import custom_kernel\nkit.build(hip={source!r})")
    done = command("compile", entry, "--case", case(world_size=1), "--asm", tmp_path / "asm")
    assert done.returncode == 0 and re.search(r"hungry +HIP +128 +\d+ +[1-9]\d+ +\d+ B +16384 B +4/8", done.stdout)
    assert "s_endpgm" in (tmp_path / "asm/1-hungry.s").read_text()


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("hip_p2p", "all2all.h", "float gain = 0;", "float gain = zero;"),
        ("triton_p2p", "exchange.py", "tl.arange(0, tile)", "tl.arange(0, 3)"),
    ],
)
@pytest.mark.slow
def test_an_error_is_shown_at_the_authors_line(tmp_path, name, file, old, new):
    folder = altered(tmp_path, name, file, old, new)
    line = (folder / file).read_text().partition(new)[0].count("\n") + 1
    done = command("compile", folder, "--case", case(world_size=1))
    assert done.returncode == 1 and f"{folder / file}:{line}:" in done.stdout.splitlines()[-1]


@pytest.mark.skipif(torch.version.hip is not None, reason="this machine has ROCm")
def test_a_missing_gpu_is_bad_usage_and_the_doctor_agrees():
    done = command("test", "hip_p2p", "--device", "rocm")
    assert done.returncode == 2 and "no AMD GPU" in done.stderr
    findings = command("doctor").stdout
    assert re.search(r"--device rocm +no +no AMD GPU", findings) and re.search(r"emulated HIP +yes", findings)


def test_a_slow_link_is_named():
    finding = link_finding({(0, 1): 48e9, (1, 0): 47e9, (0, 2): 20e9})
    assert not finding.is_there and finding.words == "20 to 48 GB/s over 3 directions; slow: 0→2"
