"""Chooses the cells of good parts that a model remembers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dht.models.heads.memory import Memory, contrasts
from dht.training.labelled import Labelled

REMEMBERED, CANDIDATES, ROUNDS = 4096, 32_000, 8
RANK, SHRINKAGE = 128, 0.5
SHARPNESS = 2.0  # in standard deviations of strangeness
MEASURED_CELLS = 16_000  # for that deviation
Grids = Callable[[np.ndarray], Iterator[tuple[np.ndarray, Tensor]]]  # rows to standardized grids


@dataclass(frozen=True)
class Remembered:
    memory: Memory
    owners: Tensor  # the part that each cell came from

    def strangeness(self, grids: Tensor, parts: np.ndarray) -> Tensor:
        """As a new part would get it: no image is matched to cells of its own part."""
        return self.memory(grids, torch.from_numpy(parts)[:, None] == self.owners)


def evenly(rows: np.ndarray, count: int) -> np.ndarray:
    return rows[:: -(-len(rows) // count)]


def _spread_out(cells: Tensor, random: torch.Generator) -> Tensor:
    """Indices of cells that cover the rest: each round favours those far from all chosen."""
    if len(cells) <= REMEMBERED:
        return torch.arange(len(cells))
    far, is_free = torch.full((len(cells),), 1e4), torch.ones(len(cells), dtype=torch.bool)
    for _ in range(ROUNDS):
        chosen = torch.multinomial(
            (far + 1e-3) ** 4 * is_free, REMEMBERED // ROUNDS, generator=random
        )
        apart = [torch.cdist(some, cells[chosen]).amin(1) for some in cells.split(2048)]
        far, is_free[chosen] = far.minimum(torch.cat(apart)), False
    return (~is_free).nonzero()[:, 0]


def remember(
    grids_of: Grids, labelled: Labelled, cells: int, variation: tuple[Tensor, Tensor]
) -> Remembered | None:
    """None without two good parts. `variation` is the eigensystem of the contrasts."""
    is_good = np.array([picture.sample.label == labelled.good for picture in labelled.pictures])
    if not is_good.any():
        return None
    variances, directions = variation
    scales = (variances[-RANK:] + SHRINKAGE * variances.mean() + 1e-6).rsqrt()
    basis, random = directions[:, -RANK:] * scales, torch.Generator().manual_seed(0)

    good = evenly(np.flatnonzero(is_good), 1000)
    each = min(cells, -(-CANDIDATES // len(good)))
    candidates = torch.empty(len(good) * each, basis.shape[1])  # a list would fragment the heap
    images = (image for _, grids in grids_of(good) for image in contrasts(grids))
    for slot, image in zip(candidates.split(each), images, strict=True):
        slot[:] = image[torch.randperm(cells, generator=random)[:each]] @ basis
    owners = torch.from_numpy(labelled.parts[good].repeat(each)).long()
    chosen = _spread_out(candidates, random)
    if len(owners[chosen].unique()) < 2:
        return None
    found = Remembered(Memory(basis, candidates[chosen], torch.ones(())), owners[chosen])
    measured = grids_of(evenly(np.arange(len(is_good)), max(8, MEASURED_CELLS // cells)))
    values = torch.cat([found.strangeness(grids, labelled.parts[rows]) for rows, grids in measured])
    found.memory.sharpness.fill_(SHARPNESS / values.std().clamp_min(0.1))
    return found
