"""One transformer block, with hybrid window attention (Eq. 1 and 2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import HEAD_DIM, Norm
from dht.models.backbones.attention import Attention
from dht.models.backbones.grid import channels_last, flat, pool, sides
from dht.models.backbones.norm import make_norm


class Block(Attention):
    """Attends within windows or, if `is_global`, to pooled keys from the whole map.

    `cell` is the number of output tokens to 32 pixels. A block that doubles the channels pools
    its queries, which halves the map. Averaging commutes with a projection, so Eq. 1's P runs
    first, on fewer tokens.
    """

    def __init__(self, dim_in: int, dim: int, cell: int, is_global: bool, norm: Norm) -> None:
        super().__init__(dim_in, dim, cell, is_global)
        self.stride = dim // dim_in
        self.position = nn.Conv2d(dim_in, dim_in, 3, padding=1, groups=dim_in)
        self.identity = nn.Buffer(F.pad(torch.ones(1, 1), (1, 1, 1, 1)), persistent=False)
        self.norm1 = make_norm(norm, dim_in, cell * self.stride)
        self.norm2 = make_norm(norm, dim, cell)
        self.fc1 = nn.Linear(dim, 4 * dim)
        self.fc2 = nn.Linear(4 * dim, dim)
        if self.stride > 1:
            group = 4 * dim_in
            self.skip = nn.Sequential(nn.LayerNorm(group), nn.Linear(group, dim, bias=False))

    def attention(self, x: Tensor) -> Tensor:
        return super().attention(pool(x, self.stride, self.stride))

    def shortcut(self, x: Tensor) -> Tensor:
        if self.stride == 1:
            return flat(x)
        _, width, dim = sides(x)
        groups = x.reshape(-1, 2, width, dim).transpose(1, 2)
        return self.skip(groups.reshape(-1, 4 * dim))

    def add_position(self, x: Tensor) -> Tensor:
        """x + position(x), as one convolution."""
        weight, bias = self.position.weight + self.identity, self.position.bias
        return channels_last(F.conv2d(x.permute(0, 3, 1, 2), weight, bias, 1, 1, 1, len(weight)))

    def forward(self, x: Tensor) -> Tensor:
        """Takes and returns maps; in between, the residual stream is flat."""
        height, width, _ = sides(x)
        shape = (-1, height // self.stride, width // self.stride, self.heads * HEAD_DIM)
        x = self.add_position(x)
        x = self.shortcut(x) + self.attention(self.norm1(x))
        x = x + self.fc2(F.gelu(self.fc1(flat(self.norm2(x.reshape(shape))))))
        return x.reshape(shape)
