"""Compiles each Triton kernel that is launched, for the very arguments of the launch, instead of running it."""

from collections.abc import Callable
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.errors import CompilationError
from triton.runtime import driver, jit

from harness.devices.offline import hip, resources
from harness.devices.offline.resources import CompiledKernel
from harness.devices.triton_driver import GFX942, StandInDriver
from harness.kit.errors import BuildError


def install(architecture: str, record: Callable[[list[CompiledKernel]], None] | None) -> None:
    """A rank with no `record` leaves the compiling to another."""
    is_amd = architecture == GFX942.arch
    driver.set_active(StandInDriver(GFX942 if is_amd else GPUTarget("cuda", int(architecture[3:]), 32)))
    launch, seen = jit.JITFunction.run, set()

    def compile_only(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if record is None:
            return
        try:
            kernel = launch(function, *args, grid=grid, warmup=True, **kwargs)
        except CompilationError as error:
            raise BuildError(_at_authors_line(error)) from None
        if kernel.hash in seen:
            return
        seen.add(kernel.hash)
        if is_amd:
            record(resources.from_amdgcn(kernel.asm["amdgcn"], "Triton", kernel.metadata.shared))
        else:
            log = hip.assemble(kernel.asm["ptx"], get_ptxas(kernel.metadata.target.arch).path)
            record(resources.from_ptx(kernel.asm["ptx"], log, "Triton", kernel.metadata.shared))

    jit.JITFunction.run = compile_only


def _at_authors_line(error: CompilationError) -> str:
    """Triton counts lines from the start of each function, and wraps an error once for each caller."""
    functions = {function.src: function for function in jit._triton_jit_function_registry.values()}
    places = []
    cause: BaseException | None = error
    message = ""
    while cause is not None:
        if isinstance(cause, CompilationError):
            message = cause.error_message or message
            function = functions.get(cause.src)
            if function and hasattr(cause.node, "lineno") and not function.__module__.startswith("triton."):
                line = function.def_file_line_number + cause.node.lineno - 1
                places.append((f"{function.file_name}:{line}", cause.src.splitlines()[cause.node.lineno - 1]))
        else:
            message = f"{type(cause).__name__}: {cause}"
        cause = cause.__cause__
    if not places:
        return f"error: {error}"
    *callers, (place, text) = places
    return "\n".join([f"{place}: error: {message}", text, *(f"{at}: called from here" for at, _ in reversed(callers))])
