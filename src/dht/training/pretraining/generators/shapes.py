"""What belongs in a scene: a part's body, its features, and print. None of it is a flaw."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dht.training.pretraining.generators.camera import blur
from dht.training.pretraining.generators.draws import (
    choose,
    coin,
    integer,
    log_uniform,
    sign,
    uniform,
)
from dht.training.pretraining.generators.outlines import outline, repeated, turned
from dht.training.pretraining.generators.scene import Kind, Scene, local_mean, paint
from dht.training.pretraining.generators.textures import view

FEATURES = {Kind.PLAIN: (2, 0.25), Kind.PART: (5, 0.65), Kind.BOARD: (9, 0.8)}  # count, chance


@dataclass(frozen=True)
class Design:
    """What the shapes of one scene share."""

    u: Tensor  # the part's own coordinates: shifted, turned, zoomed and sometimes warped
    v: Tensor
    zoom: Tensor
    reach: Tensor  # half the body's length
    colour: Tensor


@dataclass(frozen=True)
class Finish:
    colour: Tensor
    is_painted: Tensor  # or else it is relief alone
    gloss: Tensor
    direction: Tensor  # 1 is raised, -1 sunk


def add_shapes(scene: Scene) -> None:
    design = _design(scene)
    if scene.kind is Kind.PART:
        _add_body(scene, design)
    for layer in range(FEATURES[scene.kind][0]):
        _add_feature(scene, design, layer)


def add_print(scene: Scene, sheets: Tensor) -> None:
    """Inked, embossed or both."""
    n, chance = scene.n, 0.07 if scene.kind is Kind.PLAIN else 0.25
    ink = view(sheets, n, scene.axis) * scene.body * coin(n, chance)
    scene.albedo = torch.lerp(scene.albedo, paint(n, scene.vivid), ink * coin(n, 0.7))
    scene.height = scene.height + blur(ink) * scene.pixel * uniform(n, -2, 2) * coin(n, 0.4)


def _design(scene: Scene) -> Design:
    n = scene.n
    squared = integer(n, 1, 4) * math.pi / 2 + uniform(n, -0.04, 0.04)
    angle = choose((0.5, uniform(n, 0, math.tau)), (0.5, squared))
    if scene.kind is Kind.PART:
        zoom = log_uniform(n, 0.45, 1.15)
    else:
        zoom = log_uniform(n, 0.6, 1.5) * (scene.side / 224) ** 0.5
    aside = (0.7 / zoom - 0.7).clamp_min(0.1)
    x, y = ((axis - uniform(n, -1, 1) * aside) * zoom for axis in (scene.x, scene.y))
    u, v = turned(x, y, angle)
    warp = scene.swell * coin(n, 0.25) * log_uniform(n, 0.004, 0.08)
    return Design(u + warp, v + warp.flip(3), zoom, uniform(n, 0.45, 0.95), paint(n, scene.vivid))


def _add_body(scene: Scene, design: Design) -> None:
    n, side, always = scene.n, scene.side, coin(scene.n, 1)
    short = design.reach * torch.where(coin(n, 0.55), 1.0, log_uniform(n, 0.2, 1))
    depth = _depth(design, design.reach, short, is_centred=always, is_grid=coin(n, 0.15))
    finish = Finish(design.colour, always, uniform(n) * coin(n, 0.55), sign(n, 1))
    body = scene.body = _stamp(scene, design, depth, short, finish, scene.body, scene.texture(3))
    shadow = local_mean(body).roll((side // 30, side // 40), (2, 3))
    scene.albedo = scene.albedo * (1 - shadow * (1 - body) * uniform(n, 0, 0.7))
    roughness = log_uniform(n, 0.02, 0.4) * coin(n, 0.4)
    scene.height = scene.height + body * scene.texture(7) * scene.pixel * roughness


def _add_feature(scene: Scene, design: Design, layer: int) -> None:
    n, is_part = scene.n, scene.kind is Kind.PART
    is_centred, aspect = coin(n, 0.4 if is_part else 0), log_uniform(n, 0.02, 1)
    if scene.kind is Kind.PLAIN:  # longer than the image, so it shows as an edge or a bar
        long = log_uniform(n, 1.5, 4)
    else:
        elsewhere = log_uniform(n, 0.02, 0.5 if is_part else 1.2)
        long = torch.where(is_centred, design.reach * uniform(n, 0.15, 1), elsewhere)
        aspect = torch.where(coin(n, 0.55), 1.0, aspect)
    short = (long * aspect).clamp_min(0.008)
    depth = _depth(design, long, short, is_centred=is_centred, is_grid=coin(n, 0))

    is_hole, shade = coin(n, 0.2), design.colour * log_uniform(n, 0.4, 1.8)
    beneath = scene.ground.mean((2, 3), keepdim=True) * uniform(n, 0.1, 1)
    colour = torch.where(is_hole, beneath, choose((0.4, shade), (0.6, paint(n, scene.vivid))))
    finish = Finish(colour, coin(n, 0.7), uniform(n) * coin(n, 0.55) * ~is_hole, sign(n, 0.6))
    within = torch.where(coin(n, 0.85), scene.body, 1.0) * coin(n, FEATURES[scene.kind][1])
    _stamp(scene, design, depth, short, finish, within, scene.texture(layer + 4))


def _depth(
    design: Design, long: Tensor, short: Tensor, *, is_centred: Tensor, is_grid: Tensor
) -> Tensor:
    """How far each pixel lies inside a repeated shape, which may be hollow."""
    n = len(long)
    spin = choose((0.6, torch.full_like(long, math.pi / 2)), (0.4, uniform(n, 0, math.pi)))
    u, v = turned(design.u, design.v, spin * coin(n, 0.3))
    u, v = repeated(u, v, long, short, design.reach * uniform(n, 0.3, 1), is_centred, is_grid)
    depth = outline(u, v, long, short)
    wall = torch.where(coin(n, 0.25), short * log_uniform(n, 0.05, 0.8), math.inf)
    return torch.minimum(depth, wall - depth)


def _stamp(
    scene: Scene,
    design: Design,
    depth: Tensor,
    short: Tensor,
    finish: Finish,
    within: Tensor,
    grain: Tensor,
) -> Tensor:
    """Paints and bevels a shape where `within` allows, and returns what it covers."""
    n = scene.n
    cover = (depth / (scene.pixel * log_uniform(n, 0.3, 1.5) * design.zoom)).sigmoid() * within
    bevel = choose((0.35, short), (0.65, short * log_uniform(n, 0.03, 0.6))).clamp(0.008, 0.9)
    edge, pitch = (depth / bevel).clamp(0, 1), log_uniform(n, 15, 200)
    rise = log_uniform(n, 0.2, 1.5) * finish.direction * coin(n, 0.85)
    ribs = log_uniform(n, 0.03, 0.7) * coin(n, 0.2) * (depth * pitch).sin() / pitch
    scene.height = scene.height + cover * (rise * bevel * (edge * (2 - edge) + 1e-3).sqrt() + ribs)
    colour, painted = (
        finish.colour * (1 + grain * log_uniform(n, 0.01, 0.3)),
        cover * finish.is_painted,
    )
    scene.albedo = torch.lerp(scene.albedo, colour, painted)
    scene.gloss = torch.lerp(scene.gloss, finish.gloss, painted)
    return cover
