"""What a dispatch-combine submission sees, and how a rank calls it."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from all2all_reference import MoEConfig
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
        self._cfg = MoEConfig(*sizes, getattr(torch, constants["in_dtype"]), getattr(torch, constants["out_dtype"]))
        self._local_experts = spec["num_experts"] // spec["world_size"]
        self._device = device
        self._all_to_all = submission.AllToAll(self._cfg, rank, spec["world_size"])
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

    def collect(self, phase: str, result: Any) -> Any:
        """Of a dispatch, only the rows in use, sorted by expert and origin, which is the judge's order."""
        if phase == "combine":
            return result
        self._dispatched, self._places = result, None
        if complaint := self._malformed(result):
            return complaint
        rows, scales, starts, counts, origin, _ = result
        ranges = [range(start, start + count) for start, count in zip(starts.tolist(), counts.tolist(), strict=True)]
        for local, own in enumerate(ranges):
            if own.stop < own.start or (own and (own[0] < 0 or own[-1] >= len(rows))):
                return f"local expert {local} has start {own.start} and count {counts[local]}, with {len(rows)} rows"
        places = torch.cat([torch.arange(len(own), device=self._device) + own.start for own in ranges])
        if len(places.unique()) != len(places):
            return "two experts' rows overlap"
        experts = torch.arange(len(ranges), device=self._device).repeat_interleave(counts.long())
        rank, token, slot = origin[places].long().unbind(1)
        order = (
            ((experts * 8 + rank) * self._cfg.max_num_tokens + token) * self._cfg.experts_per_token + slot
        ).argsort()
        places = self._places = places[order]
        is_fp8 = scales_per_row(self._cfg) > 0
        return {
            "counts": counts,
            "origin": origin[places],
            "rows": rows.view(torch.uint8 if is_fp8 else torch.int16).index_select(0, places),
            "scales": scales[places] if is_fp8 else None,
        }

    def close(self) -> None:
        if hasattr(self._all_to_all, "close"):
            self._all_to_all.close()

    def _malformed(self, result: Any) -> str:
        if not isinstance(result, tuple) or len(result) != len(Dispatched._fields):
            return f"dispatch returned {type(result).__name__}, not a task.Dispatched"
        cfg, capacity = self._cfg, len(result[0]) if type(result[0]) is Tensor and result[0].dim() else 0
        expected = {
            "rows": ((capacity, cfg.hidden_dim), cfg.in_dtype),
            "scales": ((capacity, scales_per_row(cfg)), torch.float32),
            "starts": ((self._local_experts,), torch.int32),
            "counts": ((self._local_experts,), torch.int32),
            "origin": ((capacity, 3), torch.int32),
            "outputs": ((capacity, cfg.hidden_dim), cfg.out_dtype),
        }
        for (name, (shape, dtype)), value in zip(expected.items(), result, strict=True):
            if name == "scales" and not scales_per_row(cfg):
                continue
            if type(value) is not Tensor:
                return f"Dispatched.{name} is {type(value).__name__}, not a plain tensor"
            if (found := (tuple(value.shape), value.dtype, value.device)) != (shape, dtype, self._device):
                return "Dispatched.{} is {} {} on {}, expected {} {} on {}".format(
                    name, *found, shape, dtype, self._device
                )
        return ""
