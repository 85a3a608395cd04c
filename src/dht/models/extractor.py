"""The backbone as the heads use it: one vector for each cell of 32 x 32 pixels.

The vector begins with what the classifier reads. Where there is a model of good parts, the cell's
four patches of 16 x 16 pixels follow, so that tiles, the cache and the export handle one tensor.
"""

import torch
from torch import Tensor, nn

from dht.core.presets import CELL, PATCH
from dht.models.backbones.grid import flat, pool, sides
from dht.models.backbones.network import PIXEL_MEAN, PIXEL_STD
from dht.models.backbones.protocol import Backbone

SHADES = 3  # a patch's last features: its brightness, and its coarse and fine contrast


def _largest(x: Tensor, group: int) -> Tensor:
    _, width, dim = sides(x)
    return x.reshape(-1, group, width * dim).amax(1).reshape(-1, group, dim).amax(1)


def _shades(canvas: Tensor) -> Tensor:
    """From differences and not from moments, which cancel in 16 bits."""
    height, width, channels = sides(canvas)
    grey = canvas.reshape(-1, channels).mean(1) if channels > 1 else canvas
    grey = grey.reshape(-1, 1, height, width)
    quarter = nn.functional.avg_pool2d(grey, 4)

    def contrast(x: Tensor, patch: int) -> Tensor:
        """The mean step between the diagonal neighbours in each group of 2 x 2."""
        steps = torch.tensor([[[[1.0, 0], [0, -1]]], [[[0, 1], [-1, 0]]]]).to(x)
        apart = nn.functional.conv2d(x, steps, stride=2).abs()
        return nn.functional.avg_pool2d(apart, patch // 2).mean(1, keepdim=True)

    level = nn.functional.avg_pool2d(quarter, PATCH // 4)
    layers = level, contrast(quarter, PATCH // 4), contrast(grey, PATCH)
    return torch.cat([layer.reshape(-1, 1) for layer in layers], 1)


def unpack(features: Tensor, cell_dim: int) -> tuple[Tensor, Tensor]:
    """Cells, and patches on a grid twice as fine. Both are (batch, rows, columns, features)."""
    rows, cols, dim = sides(features)
    each = (dim - cell_dim) // 4
    cells, packed = flat(features).split([cell_dim, dim - cell_dim], 1)
    patches = packed.reshape(-1, cols, 2, 2 * each).transpose(1, 2) if each else packed
    shape = (-1, 2 * rows, 2 * cols, each) if each else (0, 0, 0, 0)
    return cells.reshape(-1, rows, cols, cell_dim), patches.reshape(shape)


class FeatureExtractor(nn.Module):
    """Canvases (batch, height, width, channels) to (batch, rows, columns, `dim`)."""

    def __init__(self, backbone: Backbone, channels: int, with_patches: bool) -> None:
        super().__init__()
        self.backbone, self.with_patches = backbone, with_patches
        fine = sum(d for d, s in zip(backbone.dims, backbone.strides, strict=True) if s < CELL)
        self.cell_dim = sum(backbone.dims) + fine + channels
        self.dim = self.cell_dim + 4 * (fine + SHADES) * with_patches

    def forward(self, canvas: Tensor) -> Tensor:
        height, width, _ = sides(canvas)
        cells, patches = [], []
        for x, stride in zip(self.backbone.maps(canvas), self.backbone.strides, strict=True):
            if stride == CELL:
                cells.append(flat(x))
                continue
            patch = pool(x, PATCH // stride, PATCH // stride)
            patches.append(flat(patch))
            # The maximum keeps a flaw that fills one token.
            cells += [flat(pool(patch, 2, 2)), _largest(x, CELL // stride)]
        # Each channel's own level: the norms all but hide a faint change of shade.
        cells.append(flat(pool(canvas, CELL, CELL) - PIXEL_MEAN) / PIXEL_STD)
        if self.with_patches:
            packed = torch.cat([*patches, _shades(canvas)], 1)
            packed = packed.reshape(-1, 2, width // CELL, (self.dim - self.cell_dim) // 2)
            cells.append(packed.transpose(1, 2).reshape(-1, self.dim - self.cell_dim))
        return torch.cat(cells, 1).reshape(-1, height // CELL, width // CELL, self.dim)
