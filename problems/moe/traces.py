"""Reads a user's record of expert ids, one row per token: .npy, .safetensors, or text."""

import functools
import io
import json
import struct
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness.catalog.textfile import read_bytes, read_text

from .trace_text import parse_table

DROPPED = -1
MAX_BINARY_BYTES = 256 << 20
MAX_TEXT_BYTES = 16 << 20
_SAFETENSORS_TYPES = {f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)}
_MAX_HEADER_BYTES = 1 << 20


def load_trace(path: Path, experts: int, top_k: int, may_drop: bool) -> NDArray[np.int32]:
    """(tokens, K). Raises ValueError, naming the place."""
    return _load(path, path.stat().st_mtime_ns if path.is_file() else 0, experts, top_k, may_drop)


@functools.lru_cache(maxsize=4)
def _load(path: Path, changed_at: int, experts: int, top_k: int, may_drop: bool) -> NDArray[np.int32]:
    lines = None
    if path.suffix.lower() in (".npy", ".safetensors"):
        ids = _from_binary(path, top_k)
    else:
        rows, lines = parse_table(read_text(path, MAX_TEXT_BYTES), top_k, str(path))
        ids = np.array(rows, np.int64)
    if len(ids) == 0:
        raise ValueError(f"{path}: holds no tokens")

    def refuse(is_bad: NDArray[np.bool_], values: NDArray[np.integer], cause: str) -> None:
        if is_bad.any():
            row, column = np.argwhere(is_bad)[0]
            raise ValueError(
                f"{path}{f':{lines[row]}' if lines else f', row {row}'}: expert {values[row, column]} {cause}"
            )

    if not may_drop:
        refuse(ids == DROPPED, ids, "(a dropped slot) is not allowed in this problem")
    refuse((ids < DROPPED) | (ids >= experts), ids, f"is not among the case's experts, 0 to {experts - 1}")
    ordered = np.sort(ids, axis=1)
    refuse(
        (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != DROPPED),
        ordered[:, 1:],
        "is named twice for one token",
    )
    return ids.astype(np.int32)


def _from_binary(path: Path, top_k: int) -> NDArray[np.integer]:
    """Leading dimensions, such as layers, follow one another."""
    raw = read_bytes(path, MAX_BINARY_BYTES)
    try:
        is_numpy = path.suffix.lower() == ".npy"
        arrays = [np.lib.format.read_array(io.BytesIO(raw))] if is_numpy else _integer_tensors(raw)
    except (ValueError, TypeError, KeyError, AttributeError, MemoryError, RecursionError, struct.error) as error:
        raise ValueError(f"{path}: not a readable {path.suffix} file ({error})") from None
    fitting = [a for a in arrays if a.dtype.kind in "iu" and (a.shape[-1:] == (top_k,) or (top_k == 1 and a.ndim == 1))]
    if not fitting:
        found = ", ".join(f"{array.dtype} {array.shape}" for array in arrays[:4]) or "no integers"
        raise ValueError(f"{path}: expected integers of shape (tokens, {top_k}), found {found}")
    return np.concatenate([array.reshape(-1, top_k).astype(np.int64) for array in fitting])


def _integer_tensors(raw: bytes) -> list[NDArray[np.integer]]:
    """The format is a length, a JSON table and the bytes: too little to be worth a dependency on a GPU image."""
    (length,) = struct.unpack_from("<Q", raw)
    if length > _MAX_HEADER_BYTES:
        raise ValueError("its header is too long")
    table, data = json.loads(raw[8 : 8 + length]), memoryview(raw)[8 + length :]
    return [
        np.frombuffer(data[slice(*about["data_offsets"])], _SAFETENSORS_TYPES[about["dtype"]]).reshape(about["shape"])
        for name, about in table.items()
        if name != "__metadata__" and about["dtype"] in _SAFETENSORS_TYPES
    ]
