"""Runs Triton kernels in Triton's own interpreter, with what a communication kernel needs added to it."""

import dataclasses
import inspect
import itertools
import re
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import autotuner, driver, interpreter

from harness.devices import versions
from harness.devices.emulator import graphs, rewrite, torch_cuda
from harness.devices.emulator.programs import Programs
from harness.devices.triton_driver import GFX942, StandInDriver
from harness.kit.errors import Unsupported

_builder = interpreter.interpreter_builder
_patches: list[Any] = []
_patched_modules: set[str] = set()
_CLOCKS = {"s_memrealtime": 10, "globaltimer": 1}


class Interpreter:
    def __init__(self, folder: Path) -> None:
        self.last_wait = ""
        self._folder = folder
        self._kernel = ""
        self._programs: Programs | None = None
        self._observations: set[bytes] = set()

    def install(self) -> None:
        driver.set_active(StandInDriver(GFX942))
        interpreter.GridExecutor.__call__ = lambda executor, *args, **kwargs: self._launch(executor, args, kwargs)
        interpreter.InterpretedFunction.__call__ = _call_device_function
        # Trying every configuration would only measure the interpreter.
        prune = autotuner.Autotuner.prune_configs
        autotuner.Autotuner.prune_configs = lambda tuner, kwargs: prune(tuner, kwargs)[:1]
        # It would repeat each 32-bit operation in 64 bits, for an assertion that it never makes.
        _builder.options = dataclasses.replace(_builder.options, sanitize_overflow=False)
        for name in ("create_atomic_rmw", "create_atomic_cas"):
            setattr(_builder, name, self._watched(getattr(_builder, name), lambda *_: True))
        _builder.create_masked_load = self._watched(_builder.create_masked_load, lambda *args: args[-1] is True)
        _builder.create_inline_asm = self._assembly
        _builder.create_extern_elementwise = _refuse_external
        _builder.create_splat = _keeping_truth_values(_builder.create_splat)
        _builder.cast_impl = _with_fast_bfloat16(_builder.cast_impl)
        _builder.create_dot = _widening_bfloat16(_builder.create_dot)

    def _launch(self, executor: Any, args: Any, kwargs: dict[str, Any]) -> None:
        """In place of the interpreter's own loop, which also copies every argument to the host and back."""
        if graph := graphs.being_captured():
            graph.record(lambda: self._launch(executor, args, kwargs))
            return
        torch_cuda.wait_for_current_stream()
        with versions.relying_on(triton):
            self._run_grid(executor, args, kwargs)

    def _run_grid(self, executor: Any, args: Any, kwargs: dict[str, Any]) -> None:
        kernel = executor.fn
        named = {name: value for name, value in kwargs.items() if name in executor.arg_names}
        for hook in getattr(executor, "pre_run_hooks", ()):  # Since Triton 3.6.
            hook(*args, **named)
        _patch_language(kernel)
        try:
            given = inspect.getcallargs(kernel, *args, **named)
            values = {
                name: _unwrapped(value) if name in executor.constexprs else interpreter._implicit_cvt(value)
                for name, value in given.items()
            }
            grid = (*(executor.grid(given) if callable(executor.grid) else executor.grid), 1, 1)[:3]
            _builder.set_grid_dim(*grid)
            ids = itertools.product(*map(range, grid))
            self._kernel = kernel.__name__
            self._observations.clear()
            self._programs = Programs(ids, lambda program: _builder.set_grid_idx(*program), lambda: kernel(**values))
            self._programs.run()
        finally:
            _patched_modules.clear()
            while _patches:
                _patches.pop().restore()

    def _watched(self, operation: Callable[..., Any], can_poll: Callable[..., bool]) -> Callable[..., Any]:
        """A program that reads the same values at the same addresses again is waiting."""

        def watched(*arguments: Any) -> Any:
            result = operation(*arguments)
            if can_poll(*arguments):
                pointers = next(value for value in arguments if isinstance(value, interpreter.TensorHandle))
                observation = repr(_builder.grid_idx).encode() + pointers.data.tobytes() + result.data.tobytes()
                if observation in self._observations:
                    self._wait()
                self._observations.add(observation)
            return result

        return watched

    def _wait(self) -> None:
        assert self._programs is not None
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code.co_filename.startswith(str(self._folder)):
                self.last_wait = f"kernel {self._kernel} at {frame.f_code.co_filename}:{line}"
                break
        self._programs.wait()

    def _assembly(self, text: str, constraints: str, values: Any, types: Any, is_pure: bool, pack: int) -> Any:
        ticks = 0
        for instruction in filter(None, map(str.strip, re.split(r"[\n;]", text))):
            if period := next((period for name, period in _CLOCKS.items() if name in instruction), None):
                ticks = time.monotonic_ns() // period
            elif rewrite.SLEEPS.match(instruction):
                self._wait()
            elif not rewrite.FENCES.match(instruction):
                raise Unsupported(
                    f"cannot emulate the assembly instruction `{instruction.split()[0]}` in kernel {self._kernel}"
                )

        def result(index: int) -> Any:
            element = types[index].scalar
            data = np.full(getattr(types[index], "shape", 1), ticks).astype(interpreter._get_np_dtype(element))
            return interpreter.TensorHandle(data, element)

        return SimpleNamespace(get_result=result)


def _unwrapped(constant: Any) -> Any:
    """Makes a tuple's `tl.constexpr` fields plain: the interpreter cannot mix them with its loops' integers."""
    if not isinstance(constant, tuple):
        return constant
    fields = [field.value if isinstance(field, tl.constexpr) else _unwrapped(field) for field in constant]
    return constant._make(fields) if hasattr(constant, "_make") else tuple(fields)


def _call_device_function(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Unlike the interpreter's own, this lets an error keep its type and traceback, and patches only what is new."""
    if function.fn.__module__ not in _patched_modules:
        _patched_modules.add(function.fn.__module__)
        _patch_language(function.fn)
    return function.rewrite()(*args, **kwargs)


def _patch_language(function: Callable[..., Any]) -> None:
    """Points `triton.language` at the interpreter. Before Triton 3.6 that cannot be undone."""
    if patch := interpreter._patch_lang(function):
        _patches.append(patch)
    # Older interpreters call `int` on an array, which numpy 2.4 refuses.
    tl.tensor.__index__ = lambda scalar: int(scalar.handle.data.item())


def _refuse_external(library: str, path: str, symbol: str, *rest: object) -> None:
    raise Unsupported(f"cannot emulate the device library's `{symbol}`")


def _keeping_truth_values(splat: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The interpreter spreads a comparison of two scalars as integers, which no mask accepts."""

    def spread(kind: Any, scalar: Any) -> Any:
        return splat(kind, interpreter.TensorHandle(scalar.data, tl.int1) if scalar.data.dtype == bool else scalar)

    return spread


def _widening_bfloat16(dot: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter would multiply their bit patterns as integers."""

    def multiply(a: Any, b: Any, *rest: Any) -> Any:
        a, b = (_builder.cast_impl(each, tl.float32) if each.dtype.scalar == tl.bfloat16 else each for each in (a, b))
        return dot(a, b, *rest)

    return multiply


def _with_fast_bfloat16(cast: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """The interpreter's own conversion is slow, and truncates where a GPU rounds."""

    def convert(source: Any, target: Any) -> Any:
        types = source.dtype.scalar, target.scalar
        if types == (tl.bfloat16, tl.float32):
            return interpreter.TensorHandle((source.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if types == (tl.float32, tl.bfloat16):
            rounded = torch.from_numpy(np.array(source.data)).bfloat16().view(torch.int16)
            return interpreter.TensorHandle(rounded.numpy().view(np.uint16), tl.bfloat16)
        return cast(source, target)

    return convert
