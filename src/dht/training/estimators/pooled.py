"""Passes over the stored features, which leave all that the head's branches are fitted on."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from dht.models.heads.head import oddness, peak_pool, soft_pool, standardized
from dht.training.estimators.memory import evenly, remember
from dht.training.features import Features
from dht.training.labelled import Labelled

SAMPLED_CELLS = 16_000  # for the statistics of what is usual
USUAL_RANK = 128
SHRINKAGE = 0.5  # of the mean variance, added in every direction
DAMPING = 2.0  # a direction is damped from this many times the mean variance
SHARPNESS = 1.5  # of the odd pool, in standard deviations of oddness
PEAK_RANK = 320
PEAK_VALUES = 50_000_000  # floats that the peak fit may hold
PEAK_IMAGES = 4000


def _axes(cells: Tensor) -> tuple[Tensor, Tensor]:
    """The principal variances, least first, and their directions."""
    variances, directions = torch.linalg.eigh(cells.T @ cells / max(1, len(cells)))
    return variances.clamp_min(0), directions


def _usual(variances: Tensor, directions: Tensor) -> Tensor:
    """Directions scaled so that `oddness` is a shrunk Mahalanobis distance."""
    kept = variances[-USUAL_RANK:]
    return (
        directions[:, -USUAL_RANK:] * (kept / (kept + SHRINKAGE * variances.mean() + 1e-6)).sqrt()
    )


def _damped(variances: Tensor, directions: Tensor) -> Tensor:
    """A basis in which no direction varies much more than the others."""
    return directions * (1 + variances / (DAMPING * variances.mean() + 1e-6)).rsqrt()


class Pooled:
    def __init__(self, features: Features, labelled: Labelled) -> None:
        self.features, self.labelled = features, labelled
        self.random = torch.Generator().manual_seed(0)
        self.halves = torch.from_numpy(np.unique(labelled.parts, return_inverse=True)[1] % 2)
        self._measure()
        self.remembered = remember(self._grids, labelled, features.cells, self.variation)
        self._pool()

    def _grids(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Standardized (images, rows, columns, features), a few images at a time."""
        for some, chunk in self.features.chunks([self.labelled.pictures[row] for row in rows]):
            grids = chunk.unflatten(1, self.features.preprocessing.grid)
            yield rows[some], standardized(grids, self.centre, self.scale)

    def _measure(self) -> None:
        rows = evenly(np.arange(len(self.halves)), 1000)
        each = -(-SAMPLED_CELLS // len(rows))
        sample = torch.stack(
            [
                image[torch.randperm(len(image), generator=self.random)[:each]]
                for _, chunk in self.features.chunks(self.labelled.take(rows).pictures)
                for image in chunk
            ]
        )
        deviation, self.centre = torch.std_mean(sample.flatten(0, 1), 0, correction=0)
        self.scale = 1 / deviation.clamp_min(0.02)  # features are stored in 16 bits
        sample = standardized(sample, self.centre, self.scale)
        axes = _axes(sample.flatten(0, 1))
        self.usual, self.peak_basis = _usual(*axes), _damped(*axes)[:, -PEAK_RANK:]
        # What varies within an image is mostly chance, and even a few images measure it.
        self.variation = _axes((sample - sample.mean(1, keepdim=True)).flatten(0, 1))
        self.steady = _damped(*self.variation)
        self.sharpness = SHARPNESS / oddness(sample, self.usual).std(correction=0).clamp_min(0.05)
        others = (sample[self.halves[rows] != half].flatten(0, 1) for half in (0, 1))
        self.usual_without = [_usual(*_axes(cells)) for cells in others]

    def _pool(self) -> None:
        count, cells, dim = len(self.halves), self.features.cells, self.features.dim
        self.peak_rows, rank = self.labelled.at_most(PEAK_IMAGES), self.peak_basis.shape[1]
        kept = min(cells, max(16, PEAK_VALUES // (len(self.peak_rows) * rank)))
        top = kept if kept == cells else kept * 3 // 4  # the oddest; the rest are drawn at random
        self.stands_for = torch.ones(kept)
        self.stands_for[top:] = (cells - top) / max(1, kept - top)
        self.peak_cells = torch.empty(len(self.peak_rows), kept, rank)
        self.means, self.odd, self.strange = torch.empty(3, count, dim)
        self.oddest = torch.empty(count)
        place = dict(zip(self.peak_rows.tolist(), range(count), strict=False))
        for rows, grids in self._grids(np.arange(count)):
            chunk = grids.flatten(1, 2)
            favour = oddness(chunk, self.usual) * self.sharpness
            self.means[rows], self.odd[rows] = chunk.mean(1), soft_pool(chunk, favour)
            if self.remembered:
                strange = self.remembered.strangeness(grids, self.labelled.parts[rows])
                self.strange[rows] = soft_pool(chunk, strange) - self.means[rows]
                favour += strange
            for half, usual in enumerate(self.usual_without):
                is_in = self.halves[rows] == half
                self.oddest[rows[is_in.numpy()]] = oddness(chunk[is_in], usual).amax(1)
            for row, image, order in zip(
                rows.tolist(), chunk, favour.argsort(1, True), strict=True
            ):
                if (slot := place.get(row)) is not None:
                    rest = order[top:][torch.randperm(cells - top, generator=self.random)]
                    some = image[torch.cat([order[:top], rest])[:kept]]
                    self.peak_cells[slot] = some @ self.peak_basis

    def peaks(self, maps: Tensor) -> Tensor:
        """The peak pool over all of each image's cells. `maps` are in the peak's basis."""
        if self.peak_cells.shape[:2] == (len(self.halves), self.features.cells):
            chunks: Iterable[Tensor] = self.peak_cells.split(64)
        else:
            chunks = (grids.flatten(1, 2) for _, grids in self._grids(np.arange(len(self.halves))))
            maps = self.peak_basis @ maps
        return torch.cat([peak_pool(chunk @ maps, self.features.cells) for chunk in chunks])
