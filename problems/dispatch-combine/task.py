"""What a dispatch-combine submission sees, and how a rank calls it."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from all2all_reference import MoEConfig
from dispatch_layout import Expected, Malformed, rows_in_use
from torch import Tensor

__all__ = ["Dispatched", "MoEConfig", "padded_layout", "scales_per_row"]

ENTRY_POINTS = ("AllToAll",)
SCALE_BLOCK = 128


class Dispatched(NamedTuple):
    """With L experts on this rank. `capacity` is the submission's choice."""

    rows: Tensor  # (capacity, H); expert e's are rows[starts[e] : starts[e] + counts[e]], in any order
    scales: Tensor | None  # (capacity, ceil(H / 128)) fp32, for fp8
    starts: Tensor  # (L,) int32
    counts: Tensor  # (L,) int32
    origin: Tensor  # (capacity, 3) int32: source rank, token, slot
    outputs: Tensor  # (capacity, H) in the output dtype; may be in peer-visible memory, may be `rows` itself


def scales_per_row(cfg: MoEConfig) -> int:
    """0 unless the rows are fp8."""
    return -(-cfg.hidden_dim // SCALE_BLOCK) if cfg.in_dtype.itemsize == 1 else 0


def padded_layout(cfg: MoEConfig, world_size: int, device: str | torch.device) -> Dispatched:
    """Empty buffers in which each expert has room for every token of every rank."""
    experts, room = cfg.num_experts // world_size, world_size * cfg.max_num_tokens

    def table(width: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(experts * room, width, dtype=dtype, device=device)

    rows, is_fp8 = table(cfg.hidden_dim, cfg.in_dtype), scales_per_row(cfg) > 0
    starts = torch.arange(experts, dtype=torch.int32, device=device) * room
    scales = table(scales_per_row(cfg), torch.float32) if is_fp8 else None
    outputs = table(cfg.hidden_dim, cfg.out_dtype) if is_fp8 else rows
    return Dispatched(rows, scales, starts, torch.zeros_like(starts), table(3, torch.int32), outputs)


class Driver:
    def __init__(
        self, submission: ModuleType, spec: Any, constants: dict[str, str], rank: int, device: torch.device
    ) -> None:
        sizes = (spec[key] for key in ("num_experts", "experts_per_token", "hidden_dim", "max_num_tokens"))
        cfg = MoEConfig(*sizes, getattr(torch, constants["in_dtype"]), getattr(torch, constants["out_dtype"]))
        self._expected = Expected(
            world_size=spec["world_size"],
            local_experts=cfg.num_experts // spec["world_size"],
            top_k=cfg.experts_per_token,
            max_tokens=cfg.max_num_tokens,
            hidden=cfg.hidden_dim,
            scales_per_row=scales_per_row(cfg),
            in_dtype=cfg.in_dtype,
            out_dtype=cfg.out_dtype,
            tensor_type=Tensor,
            device=device,
        )
        self._all_to_all = submission.AllToAll(cfg, rank, spec["world_size"])
        self._dispatched: Any = None
        self._places: Tensor | None = None

    def prepare(self, phase: str, inputs: Any) -> Callable[[], Any]:
        if phase == "dispatch":
            # Kept until the next round, since combine may still read them.
            self._inputs = [inputs[name] for name in ("x", "scales", "indices", "weights")]
            return functools.partial(self._all_to_all.dispatch, *self._inputs)
        if self._places is not None and len(self._places) == len(inputs):
            self._dispatched[-1].index_copy_(0, self._places, inputs)
        return functools.partial(self._all_to_all.combine, self._dispatched)

    def keep(self, phase: str, result: Any) -> None:
        """Takes the place of `collect` after a sealed call. The judge then writes the experts' outputs itself."""
        if phase == "dispatch":
            self._dispatched, self._places = result, None

    def collect(self, phase: str, result: Any) -> Any:
        """Of a dispatch, only the rows in use."""
        if phase == "combine":
            return result
        self.keep(phase, result)
        try:
            self._places, in_use = rows_in_use(result, self._expected)
        except Malformed as complaint:
            return str(complaint)
        return in_use

    def close(self) -> None:
        if hasattr(self._all_to_all, "close"):
            self._all_to_all.close()
