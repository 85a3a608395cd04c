"""Blots and lines that stain, dye, retexture, displace, pierce or dent a scene."""

import math

import torch
from torch import Tensor

from dht.training.pretraining.generators.draws import (
    choose,
    coin,
    log_uniform,
    normal,
    sign,
    uniform,
)
from dht.training.pretraining.generators.outlines import turned
from dht.training.pretraining.generators.scene import Kind, Scene, local_mean, paint

MOST = 4  # flaws in an image


def add_flaws(scene: Scene) -> Tensor:
    """Returns their mask, which fades where a flaw changes too little to be seen."""
    n = scene.n
    masks, density = torch.zeros_like(scene.body), log_uniform(n, 0.08, 0.7)
    for layer in range(MOST):
        cover, width = _cover(scene, scene.wobble.roll(layer + 1, 0))
        cover, foreign = cover * scene.body * (uniform(n) < density), scene.texture(layer + 12)
        flawed = _flawed_albedo(scene, foreign, layer)
        dent = width.clamp_max(0.04) * log_uniform(n, 0.15, 1.2) * sign(n, 0.3) * coin(n, 0.45)
        tint = (flawed - scene.albedo).abs().mean(1, True) / (scene.albedo.mean(1, True) + 0.1)
        change = tint + 0.5 * dent.abs() / width
        scene.albedo = torch.lerp(scene.albedo, flawed, cover)
        scene.height = scene.height + cover * dent * (1 + 0.3 * foreign * coin(n, 0.5))
        masks = torch.maximum(masks, cover * (change * 12).clamp(0, 1))
    return masks


def _cover(scene: Scene, wobble: Tensor) -> tuple[Tensor, Tensor]:
    """A ragged blot or a bent line, and half its width."""
    n, scale = scene.n, (224 / scene.side) ** 0.5
    is_line, blot = coin(n, 0.4), log_uniform(n, 0.015, 0.45) * scale
    long = torch.where(is_line, log_uniform(n, 0.06, 1.2), blot)
    short = torch.where(
        is_line, log_uniform(n, 0.004, 0.025) * scale, blot * log_uniform(n, 0.3, 1)
    )
    ragged = torch.where(is_line, log_uniform(n, 0.002, 0.1), blot * log_uniform(n, 0.1, 0.8))
    bend, span = normal(n) * is_line * coin(n, 0.5), 0.7 if scene.kind is Kind.PART else 0.9
    x, y = (axis - uniform(n, -span, span) for axis in (scene.x, scene.y))
    u, v = turned(x, y, uniform(n, 0, math.pi))
    u, v = u + ragged * wobble, v + ragged * wobble.flip(2) + bend * u * u
    edge = torch.minimum(scene.pixel * log_uniform(n, 0.3, 8), 0.4 * short)
    return ((1 - torch.hypot(u / long, v / short)) * short / edge).sigmoid(), short


def _flawed_albedo(scene: Scene, foreign: Tensor, layer: int) -> Tensor:
    n, albedo, vivid = scene.n, scene.albedo, scene.vivid
    depth = (scene.contrast * log_uniform(n, 0.7, 4) + log_uniform(n, 0.06, 0.6)).clamp_max(0.9)
    stain = (albedo + 0.1) * depth * sign(n, 0.4) * (1 + foreign * log_uniform(n, 0.05, 0.6))
    return choose(
        (0.36, albedo + stain),
        (0.14, paint(n, vivid + 0.3 * (vivid > 0)) * (1 + foreign * log_uniform(n, 0.02, 0.3))),
        (0.14, local_mean(albedo) * (1 + foreign * scene.contrast.clamp_min(0.06) * coin(n, 0.6))),
        (0.08, albedo.roll((5 + layer, 11), (2, 3))),
        (0.12, scene.ground * uniform(n, 0.3, 1)),
        (0.16, albedo),  # at most a dent
    )
