"""New images for pretraining: the generators in turn, and a factory's own."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.pretraining.generators.rendering import render
from dht.training.pretraining.generators.scene import Kind
from dht.training.pretraining.generators.surfaces import surfaces
from dht.training.pretraining.generators.textures import lettering, textures
from dht.training.pretraining.own_images import OwnImages

PART, BOARD, PLAIN, SURFACE = Kind.PART, Kind.BOARD, Kind.PLAIN, None
TURNS = (PART, BOARD, PLAIN, PART, SURFACE, BOARD, PLAIN, PART)
TEXTURES, SHEETS = 16_384, 512  # the banks, at most
RENEWED = 1 / 32  # new textures for each image made
MASK_STRIDE = 8


class Pictures(NamedTuple):
    images: Tensor  # (n, 3, side, side), in 0..1
    masks: Tensor  # (n, 1, side / 8, side / 8), in 0..1
    has_mask: Tensor  # (n,). Nobody knows where the flaws of a factory's own images are


class Source:
    """Draws from torch's global random numbers, on its default device."""

    def __init__(self, batch: int, own: OwnImages | None) -> None:
        self.own, count = own, min(TEXTURES, batch * max(8, batch // 4))
        self.bank = torch.cat([textures(min(256, count - at)) for at in range(0, count, 256)])
        self.sheets = lettering(min(SHEETS, 2 * batch), torch.initial_seed())

    def draw(self, n: int, side: int, turn: int) -> Pictures:
        """With a factory's own images, those are half of the `n`."""
        fresh = textures(max(1, int(n * RENEWED)))
        self.bank[torch.randint(len(self.bank), (len(fresh),))] = fresh
        if kind := TURNS[turn % len(TURNS)]:
            images, masks = render(self.bank, self.sheets, n, side, kind)
        else:
            images, masks = surfaces(self.bank, n, side)
        has_mask = torch.ones(n)
        if self.own and (half := (n + turn % 2) // 2):
            images[:half], has_mask[:half] = self.own.draw(half, side), 0
        return Pictures(images, F.max_pool2d(masks, MASK_STRIDE), has_mask)
