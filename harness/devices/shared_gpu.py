"""Where all ranks share one GPU, makes every ordinal mean that one: entries name their device `cuda:{rank}`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class OneDevice(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def activate(self) -> None:
        for name in ("set_device", "synchronize", "current_stream", "default_stream", "get_device_properties"):
            vars(torch.cuda)[name] = self._on_our_device(getattr(torch.cuda, name))
        torch.overrides._push_mode(self)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: self._ours(value) if name == "device" else value for name, value in (kwargs or {}).items()}
        if func in (Tensor.to, Tensor.cuda) and len(args) > 1:
            args = (args[0], self._ours(args[1]), *args[2:])
        return func(*args, **kwargs)

    def _ours(self, asked: object) -> object:
        is_ours = type(asked) is int or (isinstance(asked, str | torch.device) and self._is_of_our_kind(asked))
        return self._device if is_ours else asked

    def _is_of_our_kind(self, asked: str | torch.device) -> bool:
        return torch.device(asked).type == self._device.type

    def _on_our_device(self, function: Callable[[torch.device], Any]) -> Callable[..., Any]:
        return lambda device=None: function(self._device)
