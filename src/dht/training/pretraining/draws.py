"""Random numbers, one for each image of a batch, on torch's default device."""

import math

import torch
from torch import Tensor


def uniform(n: int, low: float = 0.0, high: float = 1.0) -> Tensor:
    return torch.rand(n, 1, 1, 1) * (high - low) + low


def log_uniform(n: int, low: float, high: float) -> Tensor:
    return uniform(n, math.log(low), math.log(high)).exp()


def coin(n: int, chance: float) -> Tensor:
    return uniform(n) < chance


def choose(*options: tuple[float, Tensor]) -> Tensor:
    """One option per image, by the given chances."""
    draw, result, below = uniform(len(options[0][1])), options[0][1], options[0][0]
    for chance, option in options[1:]:
        result, below = torch.where(draw < below, result, option), below + chance
    return result
