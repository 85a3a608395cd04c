"""One transformer block, with hybrid window attention (Eq. 1 and 2)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import HEAD_DIM, WINDOW, Norm
from dht.models.backbones.grid import flat, from_windows, pool, sides, to_windows
from dht.models.backbones.norm import make_norm

MAX_KEY_SIDE = 14  # caps a global block's keys, so that cost is linear in the image's area


class Block(nn.Module):
    """Attends within windows or, if `is_global`, to pooled keys from the whole map.

    `cell` is the number of output tokens to 32 pixels. A block that doubles the channels pools
    its queries, which halves the map. Averaging commutes with a projection, so Eq. 1's P runs
    first, on fewer tokens.
    """

    def __init__(self, dim_in: int, dim: int, cell: int, is_global: bool, norm: Norm) -> None:
        super().__init__()
        self.stride, self.cell, self.is_global = dim // dim_in, cell, is_global
        self.heads = dim // HEAD_DIM
        self.position = nn.Conv2d(dim_in, dim_in, 3, padding=1, groups=dim_in)
        self.identity = nn.Buffer(F.pad(torch.ones(1, 1), (1, 1, 1, 1)), persistent=False)
        self.norm1 = make_norm(norm, dim_in, cell * self.stride)
        self.q = nn.Linear(dim_in, dim)
        self.kv = nn.Linear(dim_in, 2 * dim)
        self.proj = nn.Linear(dim, dim)
        self.norm2 = make_norm(norm, dim, cell)
        self.fc1 = nn.Linear(dim, 4 * dim)
        self.fc2 = nn.Linear(4 * dim, dim)
        if self.stride > 1:
            group = 4 * dim_in
            self.skip = nn.Sequential(nn.LayerNorm(group), nn.Linear(group, dim, bias=False))

    def attend(self, queries: Tensor, keys: Tensor, mask: Tensor | None = None) -> Tensor:
        """Eq. 2 on (groups, tokens, channels), before the output projection."""
        count, dim = int(queries.shape[1]), self.heads * HEAD_DIM
        q = self.q(queries).reshape(-1, count, self.heads, HEAD_DIM).transpose(1, 2)
        k, v = (
            F.linear(keys, weight, bias)
            .reshape(-1, int(keys.shape[1]), self.heads, HEAD_DIM)
            .transpose(1, 2)
            for weight, bias in zip(self.kv.weight.split(dim), self.kv.bias.split(dim), strict=True)
        )
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).reshape(-1, count, dim)

    def attend_globally(self, x: Tensor) -> Tensor:
        height, width, dim = sides(x)
        keys = pool(x, *(max(self.cell, -(-side // MAX_KEY_SIDE)) for side in (height, width)))
        rows, cols, _ = sides(keys)
        mixed = self.attend(x.reshape(-1, height * width, dim), keys.reshape(-1, rows * cols, dim))
        return mixed.reshape(-1, height, width, self.heads * HEAD_DIM)

    def attend_in_windows(self, x: Tensor) -> Tensor:
        height, width, _ = sides(x)
        tall, wide = min(WINDOW, height), min(WINDOW, width)
        windows, mask = to_windows(x, tall, wide), None
        if height % tall or width % wide:  # padding is never a key
            mask = to_windows(torch.ones_like(x[..., :1]), tall, wide).transpose(1, 2)[:, None] > 0
        return from_windows(self.attend(windows, windows, mask), tall, wide, height, width)

    def attention(self, x: Tensor) -> Tensor:
        x = pool(x, self.stride, self.stride)
        x = self.attend_globally(x) if self.is_global else self.attend_in_windows(x)
        return self.proj(flat(x))

    def shortcut(self, x: Tensor) -> Tensor:
        if self.stride == 1:
            return flat(x)
        _, width, dim = sides(x)
        groups = x.reshape(-1, 2, width, dim).transpose(1, 2)
        return self.skip(groups.reshape(-1, 4 * dim))

    def add_position(self, x: Tensor) -> Tensor:
        """x + position(x), as one convolution."""
        height, width, dim = sides(x)
        weight = self.position.weight + self.identity
        x = F.conv2d(x.permute(0, 3, 1, 2), weight, self.position.bias, padding=1, groups=dim)
        # A transpose of three axes is free under OpenVINO; one of four costs two copies.
        return x.reshape(-1, dim, height * width).transpose(1, 2).reshape(-1, height, width, dim)

    def forward(self, x: Tensor) -> Tensor:
        """Takes and returns maps; in between, the residual stream is flat."""
        height, width, _ = sides(x)
        shape = (-1, height // self.stride, width // self.stride, self.heads * HEAD_DIM)
        x = self.add_position(x)
        x = self.shortcut(x) + self.attention(self.norm1(x))
        x = x + self.fc2(F.gelu(self.fc1(flat(self.norm2(x.reshape(shape))))))
        return x.reshape(shape)
