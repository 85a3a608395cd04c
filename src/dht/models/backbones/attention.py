"""Hybrid window attention (Eq. 2): within windows, or to pooled keys from the whole map."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import HEAD_DIM, WINDOW
from dht.models.backbones.grid import flat, from_windows, pool, sides, to_windows

MAX_KEY_SIDE = 14  # caps a global block's keys, so that cost is linear in the image's area


class Attention(nn.Module):
    """The base of a block that attends. `cell` is the number of its tokens to 32 pixels."""

    def __init__(self, dim_in: int, dim: int, cell: int, is_global: bool) -> None:
        super().__init__()
        self.cell, self.is_global, self.heads = cell, is_global, dim // HEAD_DIM
        self.q = nn.Linear(dim_in, dim)
        self.kv = nn.Linear(dim_in, 2 * dim)
        self.proj = nn.Linear(dim, dim)

    def window(self, side: int) -> int:
        return min(WINDOW, side)

    def key_stride(self, side: int) -> int:
        return max(self.cell, -(-side // MAX_KEY_SIDE))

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
        keys = pool(x, *(self.key_stride(side) for side in (height, width)))
        rows, cols, _ = sides(keys)
        mixed = self.attend(x.reshape(-1, height * width, dim), keys.reshape(-1, rows * cols, dim))
        return mixed.reshape(-1, height, width, self.heads * HEAD_DIM)

    def attend_in_windows(self, x: Tensor) -> Tensor:
        height, width, _ = sides(x)
        tall, wide = self.window(height), self.window(width)
        windows, mask = to_windows(x, tall, wide), None
        if height % tall or width % wide:  # padding is never a key
            mask = to_windows(torch.ones_like(x[..., :1]), tall, wide).transpose(1, 2)[:, None] > 0
        return from_windows(self.attend(windows, windows, mask), tall, wide, height, width)

    def attention(self, x: Tensor) -> Tensor:
        """A map to (tokens, channels)."""
        x = self.attend_globally(x) if self.is_global else self.attend_in_windows(x)
        return self.proj(flat(x))
