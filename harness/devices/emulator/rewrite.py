"""Rewrites the parts of HIP that are not C++. Every line keeps its number."""

import json
import re
from pathlib import Path

_BUILTINS = set(
    re.findall(r"define (__builtin_amdgcn_\w+)", (Path(__file__).parent / "include/emulator/builtins.h").read_text())
)
_STRING = r'"(?:\\.|[^"\\\n])*"'
_NOT_CODE = re.compile(rf"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|{_STRING}|'(?:\\.[^'\n]*|[^'\\\n])'""", re.DOTALL)
SLEEPS = re.compile(r"s_sleep|s_nop|nanosleep|pause|yield")
FENCES = re.compile(r"s_waitcnt|buffer_(inv|wbl2|wbinvl1|gl\d_inv)|s_dcache_(wb|inv)|s_setprio|s_wakeup|membar|fence")
_CLOSING = {"(": ")", "<": ">"}
_NAME_BEFORE = re.compile(r"(?:::\s*)?(?:\w+\s*(?:::|##)\s*)*\w+\s*$")

Edit = tuple[int, int, str]


def for_the_host(source: str, with_torch: bool = False) -> str:
    passes = [_assembly, _missing_builtins, _dynamic_shared, _torch_devices, _kernel_addresses, _launches]
    for find_edits in passes + [_torch_allocations] * with_torch:
        # Searched in a copy without comments and strings, which has the same length.
        code = _NOT_CODE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), source)
        for start, end, text in sorted(find_edits(source, code), reverse=True):
            lost_lines = source.count("\n", start, end) - text.count("\n")
            source = source[:start] + text + "\\\n" * lost_lines + source[end:]
    return source


def _assembly(source: str, code: str) -> list[Edit]:
    edits = []
    for found in re.finditer(r"\b(?:asm|__asm__|__asm)\b(?:\s+(?:volatile|__volatile__))?\s*\(", code):
        end = _matching(code, found.end() - 1) + 1
        operands = code.find(":", found.end(), end)
        template = "".join(
            part[1:-1] for part in re.findall(_STRING, source[found.end() : operands if operands > 0 else end])
        )
        instructions = [line.strip() for line in re.split(r"\\n|;", template.replace("\\t", " ")) if line.strip()]
        calls = [_instruction(instruction) for instruction in instructions]
        edits.append((found.start(), end, f"({', '.join(calls) or '__atomic_signal_fence(__ATOMIC_SEQ_CST)'})"))
    return edits


def _instruction(text: str) -> str:
    if text == "s_barrier":
        return "__syncthreads()"
    if SLEEPS.match(text):
        return "emulator::wait()"
    if FENCES.match(text):
        return "emulator::fence()"
    return f"emulator::unsupported({json.dumps(f'the assembly instruction `{text.split()[0]}`')})"


def _missing_builtins(source: str, code: str) -> list[Edit]:
    return [
        (*found.span(), f'emulator::Missing{{"`{found[0]}`{" (matrix cores)" if "mfma" in found[0] else ""}"}}')
        for found in re.finditer(r"\b__builtin_amdgcn_\w+(?=\s*\()", code)
        if found[0] not in _BUILTINS
    ]


def _dynamic_shared(source: str, code: str) -> list[Edit]:
    alignment = r"(?:__align__|alignas)\s*\((?:[^()]|\([^()]*\))*\)|__attribute__\s*\(\([^;]*?\)\)\)"
    edits = []
    for found in re.finditer(r"\bextern\s+([^;{}\[]*?__shared__[^;{}\[]*?)(\w+)\s*\[\s*\][^;]*;", code):
        element = " ".join(re.sub(rf"__shared__|{alignment}|\\", " ", found[1]).split())
        edits.append(
            (*found.span(), f"static thread_local auto* const {found[2]} = ({element}*)emulator::dynamic_shared();")
        )
    return edits


def _torch_devices(source: str, code: str) -> list[Edit]:
    """To C++, every tensor is on the CPU."""
    edits = [(*found.span(), "is_cpu") for found in re.finditer(r"(?<=[.>])is_(?:cuda|hip)\b(?=\s*\(\s*\))", code)]
    edits += [(*found.span(1), "CPU") for found in re.finditer(r"(?:::k|DeviceType::|DispatchKey::)(CUDA|HIP)\b", code)]
    edits += [
        (*found.span(1), "CPU") for found in re.finditer(r"TORCH_LIBRARY_IMPL\s*\(\s*\w+\s*,\s*(CUDA|HIP)\b", code)
    ]
    device = r"(?:[dD]evice(?:\s+\w+)?\s*[({]|device\s*\(\s*\{)\s*\w+::(?:kCUDA|kHIP|DeviceType::CUDA)"
    with_index = device + r"\s*(,(?:[^(){};]|\([^()]*\))*)"
    return edits + [(*found.span(1), "") for found in re.finditer(with_index, code)]


def _torch_allocations(source: str, code: str) -> list[Edit]:
    makers = re.finditer(r"\b((?:torch|at)::)(?:empty|zeros)(?:_like)?\s*\(", code)
    edits = [(*found.span(1), "emulator::tensors::") for found in makers]
    zeroings = re.finditer(r"\.zero_\(\)(?=\s*;)", code)
    return edits + [(*found.span(), "->*emulator::tensors::Zero()") for found in zeroings]


def _kernel_addresses(source: str, code: str) -> list[Edit]:
    """A kernel that is cast to `void*` is about to be launched with packed arguments."""
    edits = []
    kernels = set(re.findall(r"__global__[^;{}]*?\b(?!__|void\b)(\w+)\s*\(", code))
    cast = r"(?:\(\s*(?:const\s+)?void\s*\*\s*\)[\s(]*|_cast\s*<\s*(?:const\s+)?void\s*\*\s*>\s*\()\s*"
    for found in re.finditer(rf"{cast}(&?\s*(?:\w+::)*(\w+))\s*(<?)", code):
        if found[2] in kernels:
            end = _matching(code, found.end() - 1) + 1 if found[3] else found.end(1)
            edits.append((found.start(1), end, f"EMULATOR_ADDRESS({source[found.start(1) : end]})"))
    return edits


def _launches(source: str, code: str) -> list[Edit]:
    edits = []
    for found in re.finditer(r"(?<!operator)<<<((?:(?!<<<)[^;])*?)>>>(?=[\s\\]*\()", code):
        start = _start_of_kernel(code, found.start())
        edits += [
            (start, start, "EMULATOR_LAUNCHER("),
            (found.start(), found.start(1), ")("),
            (found.end(1), found.end(), ")"),
        ]
        # The arguments pass through a template, where NULL would become an integer.
        arguments_end = _matching(code, code.index("(", found.end()))
        edits += [
            (*null.span(), "nullptr") for null in re.compile(r"\bNULL\b").finditer(code, found.end(), arguments_end)
        ]
    return edits


def _start_of_kernel(code: str, end: int) -> int:
    end = len(code[:end].rstrip(" \t\n\\"))
    if code[end - 1] == ")":
        return _matching(code, end - 1)
    if code[end - 1] == ">":
        end = _matching(code, end - 1)
    name = _NAME_BEFORE.search(code, max(0, end - 300), end)
    return name.start() if name else end


def _matching(code: str, at: int) -> int:
    """The place of the bracket that matches the one at `at`, in either direction."""
    step = 1 if code[at] in _CLOSING else -1
    other = _CLOSING.get(code[at]) or next(left for left, right in _CLOSING.items() if right == code[at])
    depth, place = 0, at
    while 0 <= place < len(code):
        if code[at] in "<>" and code[place] == ("(" if step == 1 else ")"):
            place = _matching(code, place)
        depth += (code[place] == code[at]) - (code[place] == other)
        if depth == 0:
            return place
        place += step
    return at
