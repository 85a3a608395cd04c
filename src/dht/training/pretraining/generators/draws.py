"""Random numbers, one for each image of a batch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def uniform(n: int, low: float = 0.0, high: float = 1.0) -> Tensor:
    return torch.rand(n, 1, 1, 1) * (high - low) + low


def log_uniform(n: int, low: float, high: float) -> Tensor:
    return uniform(n, math.log(low), math.log(high)).exp()


def coin(n: int, chance: float) -> Tensor:
    return uniform(n) < chance


def normal(n: int, channels: int = 1) -> Tensor:
    return torch.randn(n, channels, 1, 1)


def integer(n: int, low: int, high: int) -> Tensor:
    """From `low` to `high` inclusive; the small are likelier."""
    return log_uniform(n, low, high + 1).floor()


def sign(n: int, chance: float = 0.5) -> Tensor:
    """1 by the given chance, or else -1."""
    return torch.where(coin(n, chance), 1.0, -1.0)


def waves(n: int, side: int, mode: str) -> list[Tensor]:
    """Three smooth random fields, from coarse to fine."""
    return [F.interpolate(torch.randn(n, 1, k, k), size=side, mode=mode) for k in (4, 14, 50)]


def choose(*options: tuple[float, Tensor]) -> Tensor:
    """One option per image, by the given chances."""
    draw, result, below = uniform(len(options[0][1])), options[0][1], options[0][0]
    for chance, option in options[1:]:
        result, below = torch.where(draw < below, result, option), below + chance
    return result
