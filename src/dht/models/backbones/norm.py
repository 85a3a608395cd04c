"""Dynamic token normalization (Eq. 4), and the plain norms that the ablations put in its place."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dht.core.presets import HEAD_DIM, Norm
from dht.models.backbones.grid import flat, pool, sides

EPS = 1e-5
REACH = 6  # cells; all that a 224-pixel image spans, so larger ones meet no untrained offset
DENSE_CELLS = 100  # up to here, one product with the whole of P beats one for each axis


class Constants(NamedTuple):
    """What DTN works out from its weights and the grid's size alone."""

    mixers: tuple[Tensor, ...]  # P whole, or its factors for y and for x
    own_shares: tuple[Tensor, ...]  # by channel: of the mean, and of the variance
    near_shares: tuple[Tensor, ...]


class DynamicTokenNorm(nn.Module):
    """Per head, a gated mix of a token's own statistics and those of its neighbourhood.

    The neighbourhood is measured in cells of `cell` x `cell` tokens (32 pixels a side), and
    weighted by P, a softmax over a learnt function of the offset between two cells.
    """

    def __init__(self, dim: int, cell: int) -> None:
        super().__init__()
        self.heads, self.cell = dim // HEAD_DIM, cell
        self.weight = nn.Parameter(torch.ones(dim))
        self.bias = nn.Parameter(torch.zeros(dim))
        self.gate = nn.Parameter(torch.zeros(2, self.heads))  # logits: for the mean, the variance
        self.pos = nn.Parameter(_starting_offsets(self.heads))  # weights of dx, dy, dx^2 + dy^2
        self.kept: dict[tuple[int, int], Constants] | None = None  # see `precomputed`

    def axis_weights(self, axis: int, cells: int) -> Tensor:
        """(heads, cells, cells). P is the outer product of this for x (axis 0) and for y."""
        index = torch.arange(cells, device=self.pos.device, dtype=self.pos.dtype)
        offset = index - index[:, None]
        scores = self.pos[:, axis, None, None] * offset + self.pos[:, 2, None, None] * offset**2
        return scores.masked_fill(offset.abs() > REACH, -math.inf).softmax(-1)

    def constants(self, rows: int, cols: int) -> Constants:
        kept = {} if self.kept is None else self.kept
        if (rows, cols) not in kept:
            down, across = self.axis_weights(1, rows), self.axis_weights(0, cols)
            mixers: tuple[Tensor, ...] = down, across[:, None]
            if rows * cols <= DENSE_CELLS:
                dense = down[:, :, None, :, None] * across[:, None, :, None, :]
                mixers = (dense.reshape(self.heads, rows * cols, rows * cols),)
            gates = self.gate.sigmoid()[..., None].expand(-1, -1, HEAD_DIM).flatten(1)
            kept[rows, cols] = Constants(mixers, gates.unbind(), (1 - gates).unbind())
        return kept[rows, cols]

    def neighbourhood(self, x: Tensor, mixers: tuple[Tensor, ...]) -> Tensor:
        """P applied to a map of cells: (batch * cells, channels)."""
        rows, cols, dim = sides(x)
        x = x.reshape(-1, rows * cols, self.heads, HEAD_DIM).transpose(1, 2)
        if len(mixers) == 1:
            x = mixers[0] @ x
        else:
            x = mixers[0] @ x.reshape(-1, self.heads, rows, cols * HEAD_DIM)
            x = mixers[1] @ x.reshape(-1, self.heads, rows, cols, HEAD_DIM)
        return x.reshape(-1, self.heads, rows * cols, HEAD_DIM).transpose(1, 2).reshape(-1, dim)

    def normalize(self, x: Tensor) -> Tensor:
        height, width, dim = sides(x)
        cols = width // self.cell
        mixers, own_shares, near_shares = self.constants(height // self.cell, cols)
        tokens = flat(x)
        moments = tokens, tokens * tokens
        cells = [pool(m.reshape(-1, height, width, dim), self.cell, self.cell) for m in moments]
        near = self.neighbourhood(torch.cat(cells), mixers)  # as one batch: half the operators
        near_mean, near_square = near.reshape(2, -1, dim).split(1)
        own_mean, own_square = (m.mean(1, keepdim=True) for m in moments)
        near_var = (near_square - near_mean * near_mean).relu()
        own_var = (own_square - own_mean * own_mean).relu()

        # In this shape, a token's and a cell's statistics both broadcast.
        x, own_mean, own_var = (
            t.reshape(-1, self.cell, cols, self.cell, int(t.shape[-1]))
            for t in (tokens, own_mean, own_var)
        )
        near_mean = (near_shares[0] * near_mean).reshape(-1, 1, cols, 1, dim)
        near_var = (near_shares[1] * near_var + EPS).reshape(-1, 1, cols, 1, dim)
        mean, var = own_shares[0] * own_mean + near_mean, own_shares[1] * own_var + near_var
        x = (x - mean) * var.rsqrt()
        return (x * self.weight + self.bias).reshape(-1, height, width, dim)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # E[x^2] - E[x]^2 cancels in 16 bits
            return self.normalize(x.to(self.weight.dtype)).to(x.dtype)


@contextmanager
def precomputed(network: nn.Module) -> Iterator[None]:
    """Within this, each norm keeps its constants, so the weights must not change."""
    norms = [module for module in network.modules() if isinstance(module, DynamicTokenNorm)]
    for norm in norms:
        norm.kept = {}
    try:
        yield
    finally:
        for norm in norms:
            norm.kept = None


def _starting_offsets(heads: int) -> Tensor:
    """A square of heads starts out looking at neighbouring cells; the rest look far."""
    side = math.isqrt(heads)
    steps = [step - (side - 1) / 2 for step in range(side)]
    local = [[2 * dx, 2 * dy, -1.0] for dy in steps for dx in steps]
    return torch.tensor(local + [[0.0, 0.0, -0.05]] * (heads - len(local)))


class ChannelsFirst(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class InstanceNorm(nn.Module):
    """Each channel over one image's tokens. Unlike torch's, it takes a map of a single token."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))

    def forward(self, x: Tensor) -> Tensor:
        var, mean = torch.var_mean(x.float(), (1, 2), correction=0, keepdim=True)
        return (x - mean) * (var + EPS).rsqrt() * self.weight + self.bias


def make_norm(kind: Norm, dim: int, cell: int) -> nn.Module:
    match kind:
        case "dtn":
            return DynamicTokenNorm(dim, cell)
        case "layer":
            return nn.LayerNorm(dim, EPS)
        case "batch":
            return ChannelsFirst(nn.BatchNorm2d(dim, EPS))
        case "instance":
            return InstanceNorm(dim)
