"""Passes over the stored features, which leave all that the classifier's branches are fitted on.

What a fold's fit uses (scales, principal axes, what is usual) comes from its training images alone.
Each is an affine map of cells in the final fit's standardization, so one copy of those serves all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dht.models.heads.anomaly import Anomalies
from dht.models.heads.classifier import by_cell, outlier_score, peak_pool, soft_pool
from dht.training.features import Features
from dht.training.labelled import Labelled, evenly

SAMPLED_CELLS = 16_000  # for the statistics of what is usual
USUAL_RANK = 128
SHRINKAGE = 0.5  # of the mean variance, added in every direction
DAMPING = 2.0  # a direction is damped from this many times the mean variance
SHARPNESS = 1.5, 2.0  # of the outlier and anomaly pools, in standard deviations of their scores
PEAK_RANK = 320
PEAK_VALUES = 50_000_000  # floats that the peak fit may hold
PEAK_IMAGES = 4000


def sample_cells(features: Features, labelled: Labelled) -> tuple[np.ndarray, Tensor]:
    """Rows of some images, and a few cells of each."""
    rows, random = evenly(np.arange(len(labelled.pictures)), 1000), torch.Generator().manual_seed(0)
    each = -(-SAMPLED_CELLS // len(rows))
    images = (image for _, cells, _ in features.chunks(labelled.pictures, rows) for image in cells)
    picks = (torch.randperm(features.cells, generator=random)[:each] for _ in rows)
    return rows, torch.stack([i.flatten(0, 1)[p] for i, p in zip(images, picks, strict=True)])


def scale_of(variance: Tensor) -> Tensor:
    return variance.clamp_min(0.02**2).rsqrt()  # features are stored in 16 bits


@dataclass(frozen=True)
class Statistics:
    """Of one fit's training images, for cells in the final fit's standardization."""

    centre: Tensor
    scale: Tensor
    usual: Tensor  # directions, scaled so that `outlier_score` is a shrunk Mahalanobis distance
    peak_basis: Tensor  # in which no direction varies much more than the others
    ridge_penalty: Tensor  # higher for what varies within an image, which is mostly chance

    @classmethod
    def of(cls, means: Tensor, within: Tensor, raw_scale: Tensor) -> Statistics:
        """From the images' mean cells, and the covariance of cells about their own image's."""
        covariance = within + means.T.cov(correction=0)
        scale = scale_of(covariance.diagonal() / raw_scale**2) / raw_scale
        variances, axes = torch.linalg.eigh(covariance * scale * scale[:, None])
        variances = variances.clamp_min(0)
        kept, mean = variances[-USUAL_RANK:], variances.mean() + 1e-6
        usual = axes[:, -USUAL_RANK:] * (kept / (kept + SHRINKAGE * mean)).sqrt()
        damped = axes * (1 + variances / (DAMPING * mean)).rsqrt()
        chance = within / (DAMPING * (within.diagonal() * scale**2).mean() + 1e-6)
        penalty = scale.pow(-2).diag() + chance
        return cls(means.mean(0), scale, usual, scale[:, None] * damped[:, -PEAK_RANK:], penalty)

    def outliers(self, cells: Tensor) -> Tensor:
        return outlier_score((cells - self.centre) * self.scale, self.usual)


class Pooled:
    def __init__(self, features: Features, labelled: Labelled, anomalies: Anomalies | None) -> None:
        self.features, self.labelled = features, labelled
        self.random = torch.Generator().manual_seed(0)
        self._measure(anomalies)
        self._pool(anomalies)

    def _cells(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Standardized (images, cells, features), a few images at a time."""
        for some, cells, _ in self.features.chunks(self.labelled.pictures, rows):
            yield some, (cells.flatten(1, 2) - self.centre) * self.scale

    def _measure(self, anomalies: Anomalies | None) -> None:
        rows, sample = sample_cells(self.features, self.labelled)
        variance, self.centre = torch.var_mean(sample.flatten(0, 1), 0, correction=0)
        self.scale = scale_of(variance)
        sample = (sample - self.centre) * self.scale
        means, fold = sample.mean(1), torch.from_numpy(self.labelled.unseen_by[rows])
        fits = range(self.labelled.held.shape[1] + 1)
        pieces = ((sample - means[:, None])[fold == fit].flatten(0, 1) for fit in fits)
        scatters = [piece.T @ piece for piece in pieces]
        self.statistics = []
        for fit in fits:
            others = [other for other in fits if other != fit or fit == fits[-1]]
            ours = means[torch.isin(fold, torch.tensor(others))]
            within = sum(scatters[other] for other in others) / (len(ours) * sample.shape[1])
            self.statistics.append(Statistics.of(ours, torch.as_tensor(within), self.scale))
        outliers = self.statistics[-1].outliers(sample)
        scores = outliers, by_cell(anomalies.map[evenly(rows, 200)]) if anomalies else outliers
        spreads = torch.stack([each.std(correction=0) for each in scores])
        self.sharpness = torch.tensor(SHARPNESS) / spreads.clamp_min(0.05)

    def _pool(self, anomalies: Anomalies | None) -> None:
        count, cells, dim = len(self.labelled.pictures), self.features.cells, self.features.cell_dim
        self.peak_rows, self.peak_basis = (
            self.labelled.at_most(PEAK_IMAGES),
            self.statistics[-1].peak_basis,
        )
        rank = self.peak_basis.shape[1]
        kept = min(cells, max(16, PEAK_VALUES // (len(self.peak_rows) * rank)))
        top = kept if kept == cells else kept * 3 // 4  # the outliers; the rest are drawn at random
        self.stands_for = torch.ones(kept)
        self.stands_for[top:] = (cells - top) / max(1, kept - top)
        self.peak_cells = torch.empty(len(self.peak_rows), kept, rank)
        self.means, self.by_outlier, self.by_anomaly = torch.empty(3, count, dim)
        self.outlier = torch.empty(count)
        place = dict(zip(self.peak_rows.tolist(), range(count), strict=False))
        for fit, statistics in enumerate(self.statistics):
            for rows, chunk in self._cells(np.flatnonzero(self.labelled.unseen_by == fit)):
                outliers = statistics.outliers(chunk)
                favour, self.outlier[rows] = outliers * self.sharpness[0], outliers.amax(1)
                self.means[rows], self.by_outlier[rows] = chunk.mean(1), soft_pool(chunk, favour)
                if anomalies:
                    anomalous = by_cell(anomalies.map[rows]) * self.sharpness[1]
                    self.by_anomaly[rows] = soft_pool(chunk, anomalous) - self.means[rows]
                    favour += anomalous
                for row, image, order in zip(
                    rows.tolist(), chunk, favour.argsort(1, True), strict=True
                ):
                    if (slot := place.get(row)) is not None:
                        rest = order[top:][torch.randperm(cells - top, generator=self.random)]
                        some = image[torch.cat([order[:top], rest])[:kept]]
                        self.peak_cells[slot] = some @ self.peak_basis

    def peak_bases(self) -> Tensor:
        """(fits, rank, rank): each fit's own basis, as nearly as `peak_cells` can express it."""
        inverse = torch.linalg.solve(self.peak_basis.T @ self.peak_basis, self.peak_basis.T)
        return torch.stack([inverse @ each.peak_basis for each in self.statistics])

    def peaks(self, maps: Tensor) -> Tensor:
        """The peak pool over all of each image's cells. `maps` are in the basis of `peak_cells`."""
        count = len(self.labelled.pictures)
        if self.peak_cells.shape[:2] == (count, self.features.cells):
            chunks: Iterable[Tensor] = self.peak_cells.split(64)
        else:
            chunks = (chunk for _, chunk in self._cells(np.arange(count)))
            maps = self.peak_basis @ maps
        return torch.cat([peak_pool(chunk @ maps, self.features.cells) for chunk in chunks])
