"""Reads what a kernel uses from its compiler's output."""

import re
import shutil
import subprocess
from dataclasses import dataclass

ARCHITECTURES = ("gfx942", "sm_90")
KERNELS_FILE = "compiled-kernels.jsonl"
_GFX942_LDS_BYTES, _GFX942_SIMDS = 64 << 10, 4
_SM90_REGISTERS_PER_SCHEDULER, _SM90_WARPS_PER_SCHEDULER = 16384, 16


@dataclass(frozen=True)
class CompiledKernel:
    """`occupancy` is in waves per SIMD on gfx942 (of 8), and in warps per scheduler on sm_90 (of 16)."""

    name: str
    language: str
    registers: int
    scalar_registers: int | None
    spills: int
    scratch_bytes: int
    lds_bytes: int
    occupancy: int
    assembly: str


def from_amdgcn(assembly: str, language: str, dynamic_lds: int = 0) -> list[CompiledKernel]:
    kernels = []
    descriptions = assembly.partition("amdhsa.kernels:")[2].split("  - .agpr_count:")
    for text in re.split(r"(?m)^(?=.*; -- Begin function )", assembly.partition(".amdgpu_metadata")[0]):
        if not (name := re.search(r"\.amdhsa_kernel (\S+)", text)):
            continue
        about = next(each for each in descriptions if re.search(rf"\.name:\s+{re.escape(name[1])}\s", each))
        lds = _number(r"\.group_segment_fixed_size:", about) + dynamic_lds
        waves_per_block = -(-_number(r"\.max_flat_workgroup_size:", about) // 64)
        waves_by_lds = max(1, _GFX942_LDS_BYTES // max(lds, 1) * waves_per_block // _GFX942_SIMDS)
        kernel = CompiledKernel(
            name=_demangled(name[1]),
            language=language,
            registers=_number(r"\.vgpr_count:", about),
            scalar_registers=_number(r"\.sgpr_count:", about),
            spills=_number(r"\.vgpr_spill_count:", about) + _number(r"\.sgpr_spill_count:", about),
            scratch_bytes=_number(r"\.private_segment_fixed_size:", about),
            lds_bytes=lds,
            occupancy=min(_number("; Occupancy:", text) or 8, waves_by_lds),
            assembly=text,
        )
        kernels.append(kernel)
    return kernels


def from_ptx(ptx: str, ptxas_log: str, language: str, dynamic_shared: int = 0) -> list[CompiledKernel]:
    kernels = []
    texts = {
        found[1]: text for text in re.split(r"(?m)^(?=.*\.entry )", ptx) if (found := re.search(r"\.entry (\w+)", text))
    }
    for about in ptxas_log.split("Compiling entry function '")[1:]:
        name, registers = about.partition("'")[0], _number("Used", about)
        kernel = CompiledKernel(
            name=_demangled(name),
            language=language,
            registers=registers,
            scalar_registers=None,
            spills=_number("", about, "bytes spill stores") // 4,
            scratch_bytes=_number("", about, "bytes stack frame"),
            lds_bytes=_number("", about, "bytes smem") + dynamic_shared,
            occupancy=min(_SM90_WARPS_PER_SCHEDULER, _SM90_REGISTERS_PER_SCHEDULER // (32 * -(-registers // 8) * 8)),
            assembly=texts[name],
        )
        kernels.append(kernel)
    return kernels


def _number(before: str, text: str, after: str = "") -> int:
    found = re.search(rf"{before}\s*(\d+)\s*{after}", text)
    return int(found[1]) if found else 0


def _demangled(symbol: str) -> str:
    if not (tool := shutil.which("c++filt")):
        return symbol
    return subprocess.run([tool, "--no-params", symbol], capture_output=True, text=True, check=False).stdout.strip()
