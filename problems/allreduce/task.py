"""What an allreduce submission sees, and how a rank calls it."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from harness.kit import Unsupported

ENTRY_POINTS = ("AllReduce",)


@dataclass(frozen=True)
class Config:
    max_num_tokens: int
    hidden_dim: int
    dtype: torch.dtype

    @classmethod
    def of(cls, spec: Any) -> "Config":
        dtype = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}[spec["dtype"]]
        return cls(spec["num_tokens"], spec["hidden_dim"], dtype)

    @property
    def max_bytes(self) -> int:
        return self.max_num_tokens * self.hidden_dim * self.dtype.itemsize


class Driver:
    def __init__(self, submission: ModuleType, spec: Any, constants: None, rank: int, device: torch.device) -> None:
        cfg = Config.of(spec)
        self._kernel = submission.AllReduce(cfg, rank, spec["world_size"])
        if spec["launch"] == "graph":
            self._captured_x = torch.zeros(cfg.max_num_tokens, cfg.hidden_dim, dtype=cfg.dtype, device=device)
            call = functools.partial(self._kernel.forward, self._captured_x)
            self._replay = call if device.type == "cpu" else _captured(call)

    def prepare(self, phase: str, inputs: dict[str, Tensor]) -> Callable[[], Any]:
        if phase == "eager":
            return functools.partial(self._kernel.forward, inputs["x"])
        self._given_x = inputs["x"]
        self._captured_x.copy_(self._given_x)
        return self._replay

    def input_buffers(self, phase: str, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return inputs if phase == "eager" else {"x": self._captured_x}

    def collect(self, phase: str, result: Any) -> Any:
        if phase == "replay":
            # So that the judge sees whether the graph changed its input.
            self._given_x.copy_(self._captured_x)
        return result

    def close(self) -> None:
        # A graph that holds collectives must go before their process group.
        vars(self).pop("_replay", None)
        if hasattr(self._kernel, "close"):
            self._kernel.close()


class _RefuseCollectives(TorchDispatchMode):
    """Where ranks share a GPU, gloo stands in for NCCL. That it cannot be captured is not the author's fault."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Skipping it would import it, which takes each rank seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.namespace in ("c10d", "_c10d_functional"):
            raise Unsupported("cannot capture a collective inside a graph without a real GPU for each rank")
        return func(*args, **(kwargs or {}))


def _captured(call: Callable[[], Any]) -> Callable[[], Any]:
    """One eager call comes first, since nothing can be compiled or allocated by hand during a capture."""
    call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    guard = _RefuseCollectives() if dist.get_backend() == "gloo" else contextlib.nullcontext()  # type: ignore[no-untyped-call]
    # In the global mode, a query by RCCL's watchdog thread would break the capture off.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"), guard:
        result = call()

    def replay() -> Any:
        graph.replay()
        return result

    return replay
