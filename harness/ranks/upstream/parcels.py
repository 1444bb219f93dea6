"""Inputs and outputs of any shape, as trees.

Inputs come from the reference's ranks, which are trusted, so they travel pickled; the judge passes the bytes on unread.
Outputs come from the submission, and are never pickled.
"""

import io
import itertools
import pickle
from typing import Any

import torch
from torch import Tensor

from harness.ranks.trees import MAX_BRANCHES, Tree


def wrap_inputs(data: object, device: torch.device) -> Tree:
    """Tensors travel as whole storages, so that views keep their strides and go on sharing memory."""
    storages: list[Tensor] = []
    positions: dict[int, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            if isinstance(value, torch.device) and value.type != "cpu":
                return "device"
            if not isinstance(value, Tensor) or value.layout != torch.strided:
                return None
            position = positions.setdefault(value.untyped_storage().data_ptr(), len(storages))
            if position == len(storages):
                count = value.untyped_storage().nbytes() // value.element_size()
                storages.append(value.detach().as_strided((count,), (1,), 0).view(torch.uint8).to(device))
            view = (tuple(value.shape), value.stride(), value.storage_offset())
            kind = (value.dtype, value.device != device, isinstance(value, torch.nn.Parameter), value.requires_grad)
            return position, view, *kind

    Pickler(pickled := io.BytesIO()).dump(data)
    groups = [storages[first : first + MAX_BRANCHES] for first in range(0, len(storages), MAX_BRANCHES)]
    return {"pickled": torch.frombuffer(pickled.getbuffer(), dtype=torch.uint8).clone().to(device), "storages": groups}


def unwrap_inputs(parcel: Tree, device: torch.device) -> Any:
    storages: list[Tensor] = list(itertools.chain(*parcel["storages"]))

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> object:
            if key == "device":
                return device
            position, view, dtype, on_host, is_parameter, requires_grad = key
            storage = storages[position] = storages[position].cpu() if on_host else storages[position]
            whole_elements = storage[: len(storage) - len(storage) % dtype.itemsize]
            tensor = (whole_elements.view(dtype) if len(storage) else storage.to(dtype)).as_strided(*view)
            return torch.nn.Parameter(tensor, requires_grad) if is_parameter else tensor.requires_grad_(requires_grad)

    return Unpickler(io.BytesIO(parcel["pickled"].cpu().numpy().tobytes())).load()


def wrap_output(output: object, device: torch.device) -> Tree:
    """A tree knows no tuples, and holds only tensors on the device; a check may care about both."""
    if isinstance(output, tuple | list):
        return {"tuple" if isinstance(output, tuple) else "list": [wrap_output(item, device) for item in output]}
    if isinstance(output, dict):
        return {"dict": {key: wrap_output(item, device) for key, item in output.items()}}
    if type(output) is Tensor and output.device.type == "cpu" and output.device != device:
        return {"host": output.to(device)}
    return output


def unwrap_output(tree: Tree) -> object:
    match tree:
        case {"tuple": list(items)}:
            return tuple(map(unwrap_output, items))
        case {"list": list(items)}:
            return list(map(unwrap_output, items))
        case {"dict": dict(items)}:
            return {key: unwrap_output(item) for key, item in items.items()}
        case {"host": Tensor() as tensor}:
            return tensor.cpu()
    return tree
