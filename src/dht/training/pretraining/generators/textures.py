"""Flawless textures: grain, weave, cells and print."""

import math
import string

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from dht.training.pretraining.generators.draws import choose, coin, log_uniform, sign, uniform
from dht.training.pretraining.generators.outlines import turned

TEXTURE_SIDE = 256


def standardize(x: Tensor) -> Tensor:
    return (x - x.mean((2, 3), keepdim=True)) / (x.std((2, 3), keepdim=True) + 1e-5)


def noise(n: int, smooth: bool = False) -> Tensor:
    """Gaussian noise with a power-law or band-pass spectrum, sometimes stretched into a grain."""
    side = TEXTURE_SIDE
    freq = torch.fft.fftfreq(side)
    fy, fx = freq[:, None], freq[None, : side // 2 + 1].abs()
    angle = uniform(n, 0, math.pi) * coin(n, 0.6)
    stretch = torch.where(coin(n, 0.4), log_uniform(n, 1, 25), 1.0)
    u, v = turned(fx, fy, angle)
    radius = torch.hypot(u * stretch, v) + 2e-3
    band = (
        -(((radius / log_uniform(n, 0.015, 0.35)).log() / log_uniform(n, 0.08, 0.8)) ** 2)
    ).exp()
    rough = choose((0.55, radius ** -uniform(n, 0.2, 1.9)), (0.45, band))
    spectrum = radius ** -uniform(n, 1.8, 3) if smooth else rough
    white = torch.fft.rfft2(torch.randn(n, 1, side, side))
    return standardize(torch.fft.irfft2(white * spectrum, s=(side, side)))


def grain(n: int) -> Tensor:
    x = noise(n)
    specks = ((x - uniform(n, 0.5, 2.8)) * 5).sigmoid()
    rings = (x * uniform(n, 1, 5)).sin()
    return choose(
        (0.45, x), (0.15, -x.abs().sqrt()), (0.15, specks), (0.13, (x * 4).tanh()), (0.12, rings)
    )


def weave(x: Tensor, y: Tensor) -> Tensor:
    n = len(x)
    warp, weft = (x * log_uniform(n, 0.05, 1.6)).sin(), (y * log_uniform(n, 0.05, 1.6)).sin()
    cloth = choose((0.5, warp * weft), (0.5, warp + weft * coin(n, 0.5)))
    return ((cloth - uniform(n, 0, 0.9)) * log_uniform(n, 0.5, 10)).tanh()


def cells(x: Tensor, y: Tensor) -> Tensor:
    """Voronoi cells: crystal grains, tiles, pores."""
    n = len(x)
    size, seed, jitter = log_uniform(n, 6, 90), uniform(n, 0, 99), uniform(n, 0, 2).clamp_max(1)
    x, y = x / size, y / (size * log_uniform(n, 0.5, 2))
    nearest, second, shade = torch.full_like(x, 9), torch.full_like(x, 9), torch.zeros_like(x)
    for step_x in (-1, 0, 1):
        for step_y in (-1, 0, 1):
            col, row = x.floor() + step_x, y.floor() + step_y
            dx, dy, tone = (
                ((col * a + row * b + seed).sin() * 4375.85) % 1
                for a, b in ((12.9, 78.2), (39.3, 11.1), (73.1, 52.2))
            )
            distance = torch.hypot(col + dx * jitter - x, row + dy * jitter - y)
            shade = torch.where(distance < nearest, tone, shade)
            second = torch.minimum(second, torch.maximum(distance, nearest))
            nearest = torch.minimum(distance, nearest)
    borders = standardize(((second - nearest) * 15).tanh()) * uniform(n) * coin(n, 0.5)
    pores = standardize(((nearest - uniform(n, 0.1, 0.5)) * 12).tanh()) * coin(n, 0.4)
    return standardize(shade) * uniform(n) + borders + pores


def textures(n: int) -> Tensor:
    """Flawless textures for a bank that `view` draws from."""
    index = torch.arange(TEXTURE_SIDE).float()
    x, y = (
        i + noise(n, smooth=True) * log_uniform(n, 0.05, 8) for i in (index[None], index[:, None])
    )
    texture = standardize(choose((0.62, grain(n)), (0.18, weave(x, y)), (0.2, cells(x, y))))
    texture = texture * sign(n)
    texture = choose((0.7, texture), (0.3, standardize(texture - texture.roll((1, 1), (2, 3)))))
    return standardize(texture + noise(n) * log_uniform(n, 0.05, 1)).half()


def lettering(n: int, seed: int) -> Tensor:
    """Sheets of random print, in 0..1, for a second bank."""
    rng, side, sheets = np.random.default_rng(seed), TEXTURE_SIDE, []
    for _ in range(n):
        sheet, size = Image.new("L", (side, side)), int(np.exp(rng.uniform(2.4, 4.4)))
        pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(size)
        lower = string.ascii_lowercase * int(rng.integers(3))
        letters = list(string.ascii_uppercase + string.digits * 3 + lower + " " * 20)
        for top in range(0, side, int(size * rng.uniform(1.1, 3))):
            text = "".join(rng.choice(letters, rng.integers(1, 2 + 2 * side // size)))
            weight = int(rng.integers(1 + size // 24))
            pen.text((rng.uniform(-20, side / 2), top), text, 255, font, stroke_width=weight)
        sheets.append(np.array(sheet))
    return (torch.tensor(np.stack(sheets))[:, None] / 255).half()


def view(bank: Tensor, n: int, axis: Tensor) -> Tensor:
    """Random textures of the bank, turned and zoomed."""
    angle = choose((0.5, uniform(n, 0, math.tau)), (0.5, (uniform(n) * 4).floor() * math.pi / 2))
    zoom = log_uniform(n, 0.3, 1.1 * max(1, len(axis) / 224))  # a larger image has finer grain too
    u, v = (each * zoom + uniform(n, -0.3, 0.3) for each in turned(axis, axis[:, None], angle))
    source = bank[torch.randint(len(bank), (n,))].float()
    grid = torch.stack([u, v], -1)[:, 0]
    return F.grid_sample(source, grid, padding_mode="reflection", align_corners=False)
