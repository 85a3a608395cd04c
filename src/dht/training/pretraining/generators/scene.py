"""A batch of scenes under construction: maps of colour, height and gloss, on a textured ground."""

from enum import Enum, auto

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.pretraining.generators.draws import coin, log_uniform, normal, uniform, waves
from dht.training.pretraining.generators.textures import view


class Kind(Enum):
    PART = auto()  # one shaded body with holes, ribs and teeth, on a backdrop
    BOARD = auto()  # many small shapes, in rows and grids
    PLAIN = auto()  # one material, with an edge or two


def paint(n: int, vivid: Tensor) -> Tensor:
    """A colour: mostly near grey, as metals and plastics are."""
    return (uniform(n, 0.06, 0.9) * (normal(n, 3) * vivid * uniform(n, 0.1, 1.3)).exp()).clamp(
        0.02, 1
    )


def local_mean(x: Tensor) -> Tensor:
    return F.interpolate(F.avg_pool2d(x, 16), size=x.shape[-1], mode="bilinear")


class Scene:
    """Coordinates run from -1 to 1 across the image. Each map is (n, 1 or 3, side, side)."""

    def __init__(self, bank: Tensor, n: int, side: int, kind: Kind) -> None:
        self.n, self.side, self.kind, self.pixel = n, side, kind, 2 / side
        self.axis = torch.linspace(-1, 1, side)
        self.x, self.y = self.axis[None], self.axis[:, None]
        self._textures = [view(bank, n, self.axis) for _ in range(3)]
        self.swell, *ripples = waves(n, side, "bicubic")
        self.wobble = self.swell + 0.35 * ripples[0] + 0.12 * ripples[1]
        is_plain = kind is Kind.PLAIN
        self.vivid = coin(n, 0.3 if is_plain else 0.6) * log_uniform(n, 0.1, 0.9)  # 0 is grey
        self.contrast = log_uniform(n, 0.03, 0.45) if is_plain else log_uniform(n, 0.005, 0.25)
        self.albedo = self.ground = self._ground()
        self.gloss = uniform(n, 0, 0.6) * coin(n, 0.25)
        roughness = log_uniform(n, 0.05, 0.8) * coin(n, 0.4 if is_plain else 0.15)
        self.height = self.texture(0) * self.pixel * roughness
        self.body = torch.ones(n, 1, side, side)  # where print and flaws may lie

    def texture(self, index: int) -> Tensor:
        """Past the third, each image borrows a neighbour's, which is cheaper than a new view."""
        return self._textures[index % 3].roll(index // 3, 0)

    def _ground(self) -> Tensor:
        n = self.n
        if self.kind is Kind.PART:  # a backdrop is duller, and often dark
            colour = paint(n, self.vivid / 2) * torch.where(coin(n, 0.3), 0.15, 1.0)
        else:
            colour = paint(n, self.vivid).clamp_min(0.12 if self.kind is Kind.PLAIN else 0)
        grain = self.texture(0) * self.contrast + self.texture(1) * log_uniform(n, 0.005, 0.1)
        mottle = normal(n, 3) * self.texture(2) * self.vivid * log_uniform(n, 0.01, 0.2)
        return colour * (1 + grain) * (1 + mottle)
