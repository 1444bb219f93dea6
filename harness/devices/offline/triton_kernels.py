"""Compiles each Triton kernel that is launched, for the very arguments of the launch, instead of running it."""

import gc
import inspect
import os
import shutil
from collections.abc import Callable
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.errors import CompilationError
from triton.runtime import driver, jit

from harness.devices import versions
from harness.devices.offline import hip, resources
from harness.devices.offline.resources import CompiledKernel
from harness.devices.triton_driver import GFX942, StandInDriver
from harness.kit.errors import BuildError


def install(architecture: str, record: Callable[[list[CompiledKernel]], None] | None) -> None:
    """A rank with no `record` leaves the compiling to another."""
    is_amd = architecture == GFX942.arch
    driver.set_active(StandInDriver(GFX942 if is_amd else GPUTarget("cuda", int(architecture[3:]), 32)))
    # Triton 3.4 wants ROCm's linker, but only the assembly is read here.
    os.environ.setdefault("TRITON_HIP_LLD_PATH", shutil.which("true") or "/bin/true")
    launch, seen = jit.JITFunction.run, set()

    def compile_only(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if record is None:
            return
        with versions.relying_on(triton):
            try:
                kernel = launch(function, *args, grid=grid, warmup=True, **kwargs)
            except CompilationError as error:
                raise BuildError(_at_authors_line(error)) from None
            if kernel.hash not in seen:
                seen.add(kernel.hash)
                record(_described(kernel, is_amd))

    jit.JITFunction.run = compile_only


def _described(kernel: Any, is_amd: bool) -> list[CompiledKernel]:
    if is_amd:
        return resources.from_amdgcn(kernel.asm["amdgcn"], "Triton", kernel.metadata.shared)
    # Since Triton 3.6 the assembler depends on the architecture.
    ptxas = get_ptxas(kernel.metadata.target.arch) if inspect.signature(get_ptxas).parameters else get_ptxas()
    log = hip.assemble(kernel.asm["ptx"], ptxas.path)
    return resources.from_ptx(kernel.asm["ptx"], log, "Triton", kernel.metadata.shared)


def _at_authors_line(error: CompilationError) -> str:
    """Triton counts lines from the start of each function, and wraps an error once for each caller."""
    # An error holds only its function's text, and not every Triton keeps a list of functions.
    functions = {each.src: each.fn for each in gc.get_objects() if type(each) is jit.JITFunction}
    places = []
    cause: BaseException | None = error
    message = ""
    while cause is not None:
        if isinstance(cause, CompilationError):
            message = cause.error_message or message
            function = functions.get(cause.src)
            if function and hasattr(cause.node, "lineno") and not function.__module__.startswith("triton."):
                place = f"{function.__code__.co_filename}:{_line_of_def(function) + cause.node.lineno - 1}"
                places.append((place, cause.src.splitlines()[cause.node.lineno - 1]))
        else:
            message = f"{type(cause).__name__}: {cause}"
        cause = cause.__cause__
    if not places:
        return f"error: {error}"
    *callers, (place, text) = places
    return "\n".join([f"{place}: error: {message}", text, *(f"{at}: called from here" for at, _ in reversed(callers))])


def _line_of_def(function: Callable[..., Any]) -> int:
    """Python's own number is that of the first decorator."""
    lines, first = inspect.getsourcelines(function)
    return next(number for number, line in enumerate(lines, first) if line.lstrip().startswith("def "))
