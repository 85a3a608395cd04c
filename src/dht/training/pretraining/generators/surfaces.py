"""Surfaces with edges, defects and uneven light, drawn from a bank of textures."""

import math

import torch
from torch import Tensor

from dht.training.pretraining.generators.camera import blur
from dht.training.pretraining.generators.draws import choose, coin, log_uniform, uniform, waves
from dht.training.pretraining.generators.outlines import turned
from dht.training.pretraining.generators.textures import view


def shape(axis: Tensor, wobble: Tensor, length: Tensor, width: Tensor) -> Tensor:
    """A soft ellipse or rectangle with a ragged outline, anywhere in the image."""
    n = len(wobble)
    angle = choose((0.4, (uniform(n) * 2).floor() * math.pi / 2), (0.6, uniform(n, 0, math.pi)))
    x, y = axis[None] - uniform(n, -0.95, 0.95), axis[:, None] - uniform(n, -0.95, 0.95)
    wobble = wobble * log_uniform(n, 0.003, 0.15)
    u, v = turned(x, y, angle)
    u, v = (u + wobble) / length, (v + wobble.flip(2)) / width
    distance = choose((0.3, torch.maximum(u.abs(), v.abs())), (0.7, torch.hypot(u, v)))
    edge = torch.minimum(log_uniform(n, 0.002, 0.08), width * 0.4)
    return ((1 - distance) * width / edge).sigmoid()


def surfaces(bank: Tensor, n: int, side: int) -> tuple[Tensor, Tensor]:
    """RGB images in 0..1, three quarters of them grey, and the masks of their flaws."""
    axis = torch.linspace(-1, 1, side)
    base, fine, other = (view(bank, n, axis) for _ in range(3))
    light, *ripples = waves(n, side, "bilinear")
    wobble = light + 0.3 * ripples[0] + 0.1 * ripples[1]
    contrast = log_uniform(n, 0.012, 0.2)
    image = uniform(n, 0.2, 0.8) + base * contrast + fine * log_uniform(n, 0.003, 0.06)
    for layer in (1, 2):  # the part's own edges and bars: not defects
        length = log_uniform(n, 1.5, 4)
        region = shape(axis, wobble.roll(layer, 0) * 0.15, length, log_uniform(n, 0.03, 1.5))
        tone = uniform(n, -0.45, 0.3) + other.roll(layer, 0) * log_uniform(n, 0.005, 0.1)
        image = image + region * coin(n, 0.35) * tone
    blurred = blur(blur(image))
    masks, density = torch.zeros_like(image), log_uniform(n, 0.1, 0.7)
    for layer in range(3, 8):
        is_line, is_texture, is_dark = coin(n, 0.4), coin(n, 0.35), coin(n, 0.6)
        is_texture = is_texture & ~is_line
        blob = torch.where(is_texture, log_uniform(n, 0.08, 0.5), log_uniform(n, 0.015, 0.6))
        length = torch.where(is_line, log_uniform(n, 0.08, 1.5), blob)
        width = torch.where(is_line, log_uniform(n, 0.004, 0.03), blob * log_uniform(n, 0.3, 1))
        flaw = shape(axis, wobble.roll(layer, 0), length, width) * (uniform(n) < density)
        foreign = other.roll(layer, 0)
        depth = (contrast * log_uniform(n, 0.7, 5) + 0.025).clamp_max(0.5)
        stain = torch.where(is_dark, -depth, depth) * (1 + foreign * log_uniform(n, 0.05, 0.6))
        swap = choose((0.5, blurred - image), (0.5, (foreign - base) * contrast))
        image = image + flaw * torch.where(is_texture, swap, stain)
        masks = torch.maximum(masks, flaw)
    image = image * (1 + light * log_uniform(n, 0.01, 0.25))
    image = torch.lerp(image, blur(image), uniform(n) * coin(n, 0.4))
    image = image + torch.randn_like(image) * log_uniform(n, 0.002, 0.035)
    cast, gain, mottle = torch.randn(3, n, 3, 1, 1)
    colour = 0.1 * cast + 0.3 * gain * (image - 0.5) + 0.025 * mottle * other
    return (image + coin(n, 0.25) * colour).clamp(0, 1), masks
