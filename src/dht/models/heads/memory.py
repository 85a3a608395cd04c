"""Remembered cells of good parts, and how far each cell of an image lies from the nearest."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

AT_ONCE = 512  # remembered cells, so that the table of distances stays small


def contrasts(grid: Tensor) -> Tensor:
    """(batch, cells, features): each cell less its image's mean, which takes out the lighting."""
    rows, cols, dim = (int(side) for side in grid.shape[1:])
    cells = grid.reshape(-1, rows * cols, dim)
    return cells - cells.mean(1, keepdim=True)


class Memory(nn.Module):
    def __init__(
        self,
        basis: Tensor,  # (features, rank): whitens a contrast
        cells: Tensor,  # (remembered, rank)
        sharpness: Tensor,
    ) -> None:
        super().__init__()
        self.basis, self.cells = nn.Buffer(basis), nn.Buffer(cells)
        self.sharpness = nn.Buffer(sharpness)

    def forward(self, grid: Tensor, hidden: Tensor | None = None) -> Tensor:
        """Each standardized cell's *strangeness*, as (batch, cells): the log of that distance,
        smoothed. `hidden` (batch, remembered) marks the cells that an image may not match."""
        x = contrasts(grid) @ self.basis
        offsets = self.cells.norm(dim=1).square()
        if hidden is not None:
            offsets = offsets + 1e9 * hidden[:, None]
        pieces = zip(self.cells.split(AT_ONCE), offsets.split(AT_ONCE, -1), strict=True)
        nearest = torch.stack([(x @ (-2 * c.T) + offset).amin(2) for c, offset in pieces]).amin(0)
        far = ((x * x).sum(2) + nearest).relu().log1p()
        around = far.reshape(-1, 1, int(grid.shape[1]), int(grid.shape[2]))
        around = F.avg_pool2d(F.pad(around, (1, 1, 1, 1), mode="replicate"), 3, 1)
        return (far + around.flatten(1)) * self.sharpness
