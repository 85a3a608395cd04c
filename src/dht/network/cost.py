"""Counts a network's parameters and arithmetic, without running it."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from dht.network.model import DHT
from dht.presets import Architecture


def count_macs(model: torch.nn.Module, height: int, width: int, channels: int = 3) -> int:
    """Multiply-accumulates in convolutions and matrix products, for a model on the meta device."""
    with FlopCounterMode(display=False) as counter:
        model.eval()(torch.empty(1, channels, height, width, device="meta"))
    return counter.get_total_flops() // 2


def cost(arch: Architecture, height: int, width: int, channels: int = 3) -> tuple[int, int]:
    """Parameters, and multiply-accumulates for one image."""
    with torch.device("meta"):
        model = DHT(arch)
    return sum(p.numel() for p in model.parameters()), count_macs(model, height, width, channels)
