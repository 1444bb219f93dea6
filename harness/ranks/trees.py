"""Trees of tensors as raw bytes in a file, with a JSON description. Nothing is pickled."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from harness.errors import RunFailure
from harness.ranks.channel import ProtocolError
from harness.report import Verdict

# A tensor, a number, a string, None, or a list or dict of trees.
Tree = Any
_MAX_DEPTH = 8
MAX_BRANCHES = 64
_DTYPES = {
    str(dtype): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
}


@dataclass(frozen=True)
class Foreign:
    """Stands for a value that is no part of a tree."""

    type_name: str


def map_tensors(function: Callable[[Tensor], Any], tree: Tree) -> Tree:
    if isinstance(tree, Tensor):
        return function(tree)
    if type(tree) is dict:
        return {key: map_tensors(function, branch) for key, branch in tree.items()}
    if type(tree) in (list, tuple):
        return [map_tensors(function, branch) for branch in tree]
    return tree


def named_tensors(tree: Tree, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(tree, Tensor):
        yield name, tree
    elif isinstance(tree, dict | list | tuple):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_tensors(branch, f"{name}.{key}" if name else str(key))


def raw_bytes(tensor: Tensor) -> Tensor:
    """The elements in row-major order, as a flat uint8 tensor on the CPU."""
    flat = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous().view(-1)
    return flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)


class TreeFile:
    """Writes trees one after another into a file, or reads them from it, up to `max_bytes` in all."""

    def __init__(self, descriptor: int, max_bytes: float = math.inf) -> None:
        self._descriptor = descriptor
        self._max_bytes = max_bytes
        self._used = 0

    def write(self, tree: Tree, depth: int = 0) -> Any:
        """Returns the description that `read` takes."""
        if isinstance(tree, Tensor):
            offset = self._claim(tree.numel() * tree.element_size(), list(tree.shape))
            view = raw_bytes(tree).numpy().data
            done = 0
            while done < len(view):
                done += os.pwrite(self._descriptor, view[done:], offset + done)
            return {"dtype": str(tree.dtype), "shape": list(tree.shape), "offset": offset}
        if tree is None or type(tree) in (int, float, bool):
            return tree
        if type(tree) is str:
            return tree[:200]
        if isinstance(tree, dict | list | tuple) and depth < _MAX_DEPTH and len(tree) <= MAX_BRANCHES:
            if isinstance(tree, dict):
                return {"dict": {str(key): self.write(branch, depth + 1) for key, branch in tree.items()}}
            return [self.write(branch, depth + 1) for branch in tree]
        return {"foreign": type(tree).__name__}

    def read(self, description: Any, depth: int = 0) -> Tree:
        """The description may come from a rank, so none of it is believed."""
        if depth > _MAX_DEPTH:
            raise ProtocolError("a tree that is nested too deeply")
        match description:
            case None | int() | float() | str():
                return description
            case list():
                return [self.read(branch, depth + 1) for branch in description]
            case {"dict": dict(branches)}:
                return {key: self.read(branch, depth + 1) for key, branch in branches.items()}
            case {"foreign": str(type_name)}:
                return Foreign(type_name[:80])
            case {"dtype": str(dtype), "shape": list(shape), "offset": int(offset)} if (
                dtype in _DTYPES and 0 <= offset < 2**62 and _is_shape(shape)
            ):
                return self._read_tensor(_DTYPES[dtype], shape, offset)
        raise ProtocolError("a malformed description of a tensor")

    def _read_tensor(self, dtype: torch.dtype, shape: list[int], offset: int) -> Tensor:
        self._claim(math.prod(shape) * dtype.itemsize, shape)
        tensor = torch.empty(shape, dtype=dtype, device="cpu")  # A submission may have changed the default.
        view = raw_bytes(tensor).numpy().data
        done = 0
        while done < len(view):
            count = os.preadv(self._descriptor, [view[done:]], offset + done)
            if count == 0:
                raise ProtocolError("fewer bytes than it described")
            done += count
        return tensor

    def _claim(self, size: int, shape: list[int]) -> int:
        if self._used + size > self._max_bytes:
            raise RunFailure(Verdict.WRONG, f"returned a tensor of shape {tuple(shape)}, far larger than the answer")
        self._used += size
        return self._used - size


def _is_shape(sizes: list[Any]) -> bool:
    if len(sizes) > 16 or not all(type(size) is int and size >= 0 for size in sizes):
        return False
    return bool(math.prod(max(size, 1) for size in sizes) < 2**56)
