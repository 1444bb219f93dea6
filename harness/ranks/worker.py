"""The loop that a rank runs. It shares its process with the submission, so the judge trusts none of it."""

import ctypes
import faulthandler
import functools
import gc
import importlib
import io
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from harness.devices import RankDevice, attach
from harness.devices.base import DUMP_STACKS_SIGNAL
from harness.errors import RunFailure
from harness.kit import gpu, lifetime, waits
from harness.ranks.channel import Channel, Message, RankFiles
from harness.ranks.faults import SubmissionCode, describe_failure
from harness.ranks.futex import Word
from harness.ranks.recorder import Recorder
from harness.ranks.trees import Tree, TreeFile, map_tensors, named_tensors
from harness.report import Verdict

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


class Driver(Protocol):
    """A problem's `task.Driver`, built once per case as `Driver(submission, spec, constants, rank, device)`."""

    def prepare(self, phase: str, inputs: Tree) -> Callable[[], Any]:
        """Untimed. Returns the timed call."""

    def collect(self, phase: str, result: Any) -> Tree:
        """Untimed. Turns what the call returned into the tree that the judge checks."""

    def close(self) -> None: ...


class Worker:
    """Each public method carries out the judge's order of that name."""

    _device: RankDevice
    _submission: ModuleType
    _task: ModuleType
    _driver: Driver
    _call: Callable[[], Any]
    _outputs: Callable[[Any], list[Tree]]

    def __init__(self, rank: int, files: RankFiles, launch: Message) -> None:
        self._rank = rank
        self._launch = launch
        self._judge = Channel(files.socket)
        self._tensors = files.tensors
        self._release = Word(files.release, writable=False)
        self._countdown = Word(files.countdown, writable=True)
        self._finish = Word(files.finish, writable=True)
        self._inputs: list[Tree] = []
        self._result: Any = None
        self._recorder: Recorder | None = None

    def serve(self) -> None:
        try:
            while (order := self._judge.receive()) is not None:
                reply = getattr(self, order.pop("do"))(**order)
                if reply is not None:
                    self._judge.send(reply)
        except BaseException as error:  # noqa: BLE001 - whatever it is, the judge gives the verdict
            self._fail(error)

    def load(self, driver: str) -> Message:
        launch = self._launch
        rank, world_size = str(self._rank), str(launch["world_size"])
        os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=world_size, LOCAL_WORLD_SIZE=world_size)
        self._device = attach(launch["device"], self._rank, launch["world_size"], self._fail)
        if launch["cores"]:
            os.sched_setaffinity(0, launch["cores"][self._rank])
        torch.set_num_threads(launch["threads"])
        sys.dont_write_bytecode = True
        sys.path.insert(0, str(Path.cwd()))
        sys.argv = ["submission.py"]
        self._task = importlib.import_module(driver)
        with SubmissionCode():
            self._submission = importlib.import_module("submission")
        for name in self._task.ENTRY_POINTS:
            if not callable(getattr(self._submission, name, None)):
                raise RunFailure(Verdict.CRASH, f"the submission defines no `{name}`")
        return {}

    def set_up(self, spec: Message, constants: Any, rendezvous: str, wait_seconds: float) -> Message:
        waits.set_wait_seconds(wait_seconds)
        self._device.reset_peak_memory()
        # Looked up on the module now, since submissions wrap it to build their heaps.
        dist.init_process_group(
            self._device.backend,
            init_method=(Path(os.environ["TMPDIR"]) / rendezvous).as_uri(),
            rank=self._rank,
            world_size=self._launch["world_size"],
            device_id=self._device.bound_device,
        )
        staged = self._read(constants)
        with SubmissionCode():
            self._driver = self._task.Driver(self._submission, spec, staged, self._rank, self._device.torch_device)
            self._device.synchronize()
        return {}

    def stage(self, calls: list[Message], wait_seconds: float) -> Message:
        waits.set_wait_seconds(wait_seconds)
        self._inputs = [self._read(call["inputs"]) for call in calls]
        with SubmissionCode():
            if len(calls) == 1:
                phase = calls[0]["phase"]
                self._call = self._driver.prepare(phase, self._inputs[0])
                self._call = self._recorder.around(self._call) if self._recorder else self._call
                self._outputs = lambda result: [self._collect(phase, result)]
            else:
                self._call = functools.partial(self._burst, calls)
                self._outputs = list
            self._device.synchronize()
        self._result = None
        return {}

    def run(self, ticket: int) -> None:
        """The timed part. Its end is signalled through shared memory, not by a reply."""
        call, synchronize, release, finish = self._call, self._device.synchronize, self._release.cell, self._finish.cell
        spin = self._launch["spin"]
        wait, tell_judge = (int, int) if spin else (self._release.sleeper(ticket - 1), self._countdown.count_down)
        wait_for_the_rest = self._release.sleeper(ticket, for_a_tick=gpu.on_gpu())
        self._device.flush_caches()
        with SubmissionCode():
            self._judge.send({})
            while release[0] != ticket:
                wait()
            self._result = call()
            synchronize()
            finish[0] = ticket
            tell_judge()
            # Going back to the channel now would take the core from a rank that is still being timed.
            while release[0] == ticket:
                wait_for_the_rest()
                # The rank that our kernel gave up on may never finish.
                if release[0] == ticket:
                    waits.raise_if_timed_out()

    def hand_back(self, max_bytes: int, inputs_wanted: list[bool]) -> Message:
        with SubmissionCode():
            waits.raise_if_timed_out()
            outputs = self._outputs(self._result)
        file = TreeFile(self._tensors, max_bytes)
        inputs = [tree if wanted else None for tree, wanted in zip(self._inputs, inputs_wanted, strict=True)]
        return {"outputs": [file.write(tree) for tree in outputs], "inputs": [file.write(tree) for tree in inputs]}

    def begin_recording(self) -> Message:
        # Only one profiler can listen to a GPU, and a wrapper is one.
        with_device = self._device.torch_device.type != "cpu" and not self._launch["wrapper"]
        self._recorder = Recorder(with_device, self._device.synchronize)
        return {}

    def end_recording(self, calls: list[int]) -> Message:
        assert self._recorder is not None
        raw, self._recorder = bytearray(json.dumps(self._recorder.finish(calls)).encode()), None
        return {"events": TreeFile(self._tensors).write(torch.frombuffer(raw, dtype=torch.uint8))}

    def leave(self) -> NoReturn:
        """Through the C library's exit, where a wrapper writes its files."""
        ctypes.CDLL(None).exit(0)
        raise AssertionError

    def tear_down(self) -> Message:
        peak_memory = self._device.peak_memory()
        with SubmissionCode():
            self._driver.close()
            self._inputs, self._result = [], None
            vars(self).pop("_call", None)
            del self._driver
            lifetime.end_case()
            if dist.is_initialized():
                dist.destroy_process_group()
        gc.collect()
        self._device.release_memory()
        return {"peak_memory": peak_memory}

    def _fail(self, error: BaseException) -> NoReturn:
        self._judge.send(describe_failure(error))
        # Staying alive keeps the peers' connections open, so that they raise no echoes of this failure.
        while True:
            time.sleep(60)

    def _burst(self, calls: list[Message]) -> list[Tree]:
        outputs = []
        for call, inputs in zip(calls, self._inputs, strict=True):
            time.sleep(call["lag"])
            result = self._driver.prepare(call["phase"], inputs)()
            # The next call may reuse the buffer.
            outputs.append(map_tensors(Tensor.clone, self._collect(call["phase"], result)))
        return outputs

    def _collect(self, phase: str, result: Any) -> Tree:
        outputs = self._driver.collect(phase, result)
        for _, tensor in named_tensors(outputs):
            if type(tensor) not in (Tensor, torch.nn.Parameter):
                raise RunFailure(Verdict.INVALID, f"returned a {type(tensor).__name__}, not a plain tensor")
            if tensor.layout != torch.strided:
                raise RunFailure(Verdict.WRONG, f"returned a tensor with layout {tensor.layout}, not a dense one")
            if tensor.device != self._device.torch_device:
                raise RunFailure(
                    Verdict.WRONG, f"returned a tensor on {tensor.device}, not {self._device.torch_device}"
                )
        return outputs

    def _read(self, description: Any) -> Tree:
        return map_tensors(self._device.stage, TreeFile(self._tensors).read(description))


def run(rank: int, files: RankFiles, launch: Message) -> NoReturn:
    for descriptor in files:
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    faulthandler.enable(files.stacks)
    faulthandler.register(DUMP_STACKS_SIGNAL, files.stacks)
    _keep_freed_memory()
    Worker(rank, files, launch).serve()
    os._exit(0)


def _keep_freed_memory() -> None:
    """Like a GPU's caching allocator; else each temporary tensor in a timed call would fault its pages in anew."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 128 << 20)
