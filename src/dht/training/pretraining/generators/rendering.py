"""Builds scenes, lights them and takes their picture."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.pretraining.generators.camera import blur
from dht.training.pretraining.generators.draws import coin, log_uniform, normal, uniform
from dht.training.pretraining.generators.flaws import add_flaws
from dht.training.pretraining.generators.scene import Kind, Scene
from dht.training.pretraining.generators.shapes import add_print, add_shapes


def render(bank: Tensor, sheets: Tensor, n: int, side: int, kind: Kind) -> tuple[Tensor, Tensor]:
    """RGB images in 0..1, and the masks of their flaws."""
    scene = Scene(bank, n, side, kind)
    add_shapes(scene)
    add_print(scene, sheets)
    masks = add_flaws(scene)
    image = _shaded(scene) * (1 + scene.swell.roll(1, 0) * log_uniform(n, 0.01, 0.2))
    image = torch.lerp(image, blur(image), uniform(n, 0.2, 1) * coin(n, 0.7))
    image = image + torch.randn_like(masks) * log_uniform(n, 0.002, 0.025)
    return image.clamp(0, 1), masks


def _shaded(scene: Scene) -> Tensor:
    """Diffuse light from one lamp; and on glossy material its glint, and the room's reflection."""
    n, albedo, gloss = scene.n, scene.albedo.clamp(0, 1.3), scene.gloss
    east, south = (normal(n) * uniform(n, 0, 0.9) for _ in range(2))
    ambient, sharpness, turn = uniform(n, 0.05, 0.6), log_uniform(n, 2, 60), uniform(n, 1, 7)
    padded = F.pad(scene.height, (1, 1, 1, 1), mode="replicate")
    dx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / (2 * scene.pixel)
    dy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / (2 * scene.pixel)
    upright = (1 + dx * dx + dy * dy).rsqrt()
    diffuse = ambient + (1 - ambient) * ((1 - dx * east - dy * south) * upright).relu()
    glint = (-sharpness * ((dx + east / 2) ** 2 + (dy + south / 2) ** 2)).exp()
    room = ((turn * dx + 2 * dy * turn.cos()) * upright + turn).sin().relu() ** 2
    return albedo * diffuse * (1 - 0.5 * gloss) + gloss * (0.6 * glint + 0.35 * room) * (
        0.4 + albedo
    )
