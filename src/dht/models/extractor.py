"""The backbone as the head uses it: one vector for each cell of 32 x 32 pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import CELL
from dht.models.backbones.dht import DHT, PIXEL_MEAN, PIXEL_STD
from dht.models.backbones.grid import flat, pool, sides


def summarize(x: Tensor, stride: int) -> list[Tensor]:
    """Each cell's average and maximum. The maximum keeps a flaw that fills one token."""
    _, width, dim = sides(x)
    x = F.layer_norm(flat(x), (dim,)).reshape(-1, stride, width * dim)
    return [
        x.mean(1).reshape(-1, stride, dim).mean(1),
        x.amax(1).reshape(-1, stride, dim).amax(1),
    ]


class Normalize(nn.Module):
    """Canvases, in 0..1 and channels last, to the network's input."""

    def forward(self, canvas: Tensor) -> Tensor:
        return ((canvas - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)


class FeatureExtractor(nn.Module):
    """Canvases (batch, height, width, channels) to (batch, rows, columns, features)."""

    def __init__(self, backbone: DHT) -> None:
        super().__init__()
        self.normalize, self.backbone = Normalize(), backbone

    def dim(self, channels: int) -> int:
        _, second, third, fourth = self.backbone.arch.channels
        return 2 * second + 2 * third + fourth + channels

    def maps(self, canvas: Tensor) -> list[Tensor]:
        return self.backbone.forward_stages(self.normalize(canvas))

    def forward(self, canvas: Tensor) -> Tensor:
        _, second, third, fourth = self.maps(canvas)
        rows, cols, _ = sides(fourth)
        # Last comes each channel's own level: the norms all but hide a faint change of shade.
        levels = flat(pool(canvas, CELL, CELL) - PIXEL_MEAN) / PIXEL_STD
        cells = torch.cat([*summarize(second, 4), *summarize(third, 2), flat(fourth), levels], 1)
        return cells.reshape(-1, rows, cols, int(cells.shape[1]))
