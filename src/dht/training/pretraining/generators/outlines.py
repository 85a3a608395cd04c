"""The outlines of machined shapes, and the patterns in which they repeat."""

import math

import torch
from torch import Tensor

from dht.training.pretraining.generators.draws import choose, coin, integer, log_uniform, uniform


def turned(x: Tensor, y: Tensor, angle: Tensor) -> tuple[Tensor, Tensor]:
    return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()


def outline(u: Tensor, v: Tensor, long: Tensor, short: Tensor) -> Tensor:
    """Depth inside a random rounded box, threaded rod, ellipse, polygon or gear; negative outside.

    `long` and `short` are half the shape's extent along `u` and `v`.
    """
    n = len(long)
    corner, taper = uniform(n) ** 2 * short, uniform(n, 0, 0.8) * coin(n, 0.12)
    wedge, teeth, bite = math.tau / integer(n, 3, 8), integer(n, 3, 50), log_uniform(n, 0.02, 0.12)
    short = short * (1 - taper * (u / long).clamp(0, 1) ** 3)
    a, b = u.abs() - long + corner, v.abs() - short + corner
    box = corner - torch.hypot(a.relu(), b.relu()) - torch.maximum(a, b).clamp_max(0)
    rod = box - bite * short * 2 * (1 + (u * teeth * 2 + v * 9).sin())
    ellipse, angle = torch.hypot(u / long, v / short), torch.atan2(v / short, u / long)
    polygon = ellipse * (angle.remainder(wedge) - wedge / 2).cos()
    gear = ellipse + bite * (3 * (teeth * angle).sin()).tanh()
    rounded = ((1 - radius) * short for radius in (ellipse, polygon, gear))
    return choose(*zip((0.32, 0.1, 0.3, 0.14, 0.14), (box, rod, *rounded), strict=True))


def repeated(
    u: Tensor,
    v: Tensor,
    long: Tensor,
    short: Tensor,
    ring: Tensor,
    is_centred: Tensor,
    is_grid: Tensor,
) -> tuple[Tensor, Tensor]:
    """Folds the plane so that one shape appears once, round a circle, in a row or in a grid.

    A centred shape appears once, unless `is_grid`. `ring` is the circle's radius.
    """
    n = len(long)
    pattern = torch.where(is_grid, 1.0, uniform(n) * ~is_centred)
    is_ring, is_row, is_grid = (pattern >= 0.4) & (pattern < 0.6), pattern >= 0.6, pattern >= 0.8
    wedge, radius = math.tau / integer(n, 2, 24), torch.hypot(u, v)
    angle = torch.atan2(v, u).remainder(wedge) - wedge / 2

    def along(axis: Tensor, extent: Tensor, repeats: Tensor) -> Tensor:
        axis, pitch = axis - uniform(n, -0.8, 0.8) * ~is_centred, extent * log_uniform(n, 2.2, 10)
        return torch.where(repeats, axis.remainder(pitch) - pitch / 2, axis)

    return (
        torch.where(is_ring, radius * angle.cos() - ring, along(u, long, is_row)),
        torch.where(is_ring, radius * angle.sin(), along(v, short, is_grid)),
    )
