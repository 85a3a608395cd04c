"""Counts a network's parameters and arithmetic."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode


class _Macs(TorchFunctionMode):
    """torch's own counter misses fused attention on the CPU, and takes a second to import."""

    total = 0

    def __torch_function__(
        self, func: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        out = func(*args, **kwargs or {})
        if func in (F.linear, F.conv2d):
            self.total += out.numel() * args[1][0].numel()
        elif func in (torch.Tensor.matmul, torch.Tensor.__matmul__):
            self.total += out.numel() * args[0].shape[-1]
        elif func is F.scaled_dot_product_attention:
            self.total += 2 * out.numel() * args[1].shape[-2]
        return out


def cost(model: torch.nn.Module, shape: tuple[int, ...] = (1, 3, 224, 224)) -> tuple[int, int]:
    """Parameters, and the multiply-accumulates of one image's convolutions and matrix products."""
    with torch.no_grad(), _Macs() as macs:
        model.eval()(torch.zeros(shape))
    return sum(parameter.numel() for parameter in model.parameters()), macs.total
