"""Fits the head on frozen features, and chooses its settings by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dht.network.head import Scorer, odd_pool, oddness, peak_pool, standardized
from dht.training import branches
from dht.training.calibration import Validation, spread
from dht.training.features import Features
from dht.training.labelled import Labelled

SAMPLED_CELLS = 16_000  # for the statistics of what is usual
USUAL_RANK = 128
SHRINKAGE = 0.5  # of the mean variance, added in every direction
SHARPNESS = 1.5  # of the odd pool, in standard deviations of oddness
PEAK_VALUES = 100_000_000  # floats that the peak fit may hold
PEAK_IMAGES = 4000


@dataclass(frozen=True)
class Fit:
    features: Features
    labelled: Labelled
    scorers: list[Scorer]  # one for each fold, then the one fitted on every image
    logits: Tensor  # of the validated images, each from the fold that did not train on it
    means: Tensor  # every image's mean cell
    oddest: Tensor  # every image's greatest oddness, under statistics that did not see it
    settings: dict[str, Any]
    error: float  # balanced
    loss: float


def _usual(cells: Tensor) -> Tensor:
    """Directions scaled so that `oddness` is a shrunk Mahalanobis distance."""
    variances, directions = torch.linalg.eigh(cells.T @ cells / max(1, len(cells)))
    kept = variances[-USUAL_RANK:].clamp_min(0)
    return (
        directions[:, -USUAL_RANK:] * (kept / (kept + SHRINKAGE * variances.mean() + 1e-6)).sqrt()
    )


class Pooled:
    """Two passes over the features, which leave all that the branches are fitted on."""

    def __init__(self, features: Features, labelled: Labelled) -> None:
        self.features, self.labelled = features, labelled
        self.random = torch.Generator().manual_seed(0)
        self.halves = torch.from_numpy(np.unique(labelled.parts, return_inverse=True)[1] % 2)
        self._measure()
        self._pool()

    def _measure(self) -> None:
        rows = np.arange(len(self.halves))[:: -(-len(self.halves) // 1000)]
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
        self.usual = _usual(sample.flatten(0, 1))
        self.sharpness = SHARPNESS / oddness(sample, self.usual).std(correction=0).clamp_min(0.05)
        self.usual_without = [_usual(sample[self.halves[rows] != h].flatten(0, 1)) for h in (0, 1)]

    def _pool(self) -> None:
        count, cells, dim = len(self.halves), self.features.cells, self.features.dim
        self.peak_rows = self.labelled.at_most(PEAK_IMAGES)
        kept = min(cells, max(16, PEAK_VALUES // (len(self.peak_rows) * dim)))
        top = kept if kept == cells else kept * 3 // 4  # the oddest; the rest are drawn at random
        self.stands_for = torch.ones(kept)
        self.stands_for[top:] = (cells - top) / max(1, kept - top)
        self.peak_cells = torch.empty(len(self.peak_rows), kept, dim)
        self.means, self.odd = torch.empty(2, count, dim)
        self.oddest = torch.empty(count)
        place = dict(zip(self.peak_rows.tolist(), range(count), strict=False))
        for rows, chunk in self.features.chunks(self.labelled.pictures):
            chunk = standardized(chunk, self.centre, self.scale)
            odd = oddness(chunk, self.usual)
            self.means[rows], self.odd[rows] = chunk.mean(1), odd_pool(chunk, odd, self.sharpness)
            for half, usual in enumerate(self.usual_without):
                is_in = self.halves[rows] == half
                self.oddest[rows][is_in] = oddness(chunk[is_in], usual).amax(1)
            for row, (image, order) in enumerate(zip(chunk, odd.argsort(1, True), strict=True)):
                if (slot := place.get(rows.start + row)) is not None:
                    rest = order[top:][torch.randperm(cells - top, generator=self.random)]
                    self.peak_cells[slot] = image[torch.cat([order[:top], rest])[:kept]]

    def peaks(self, maps: Tensor) -> Tensor:
        """The peak pool over all of each image's cells."""
        if self.peak_cells.shape[:2] == (len(self.halves), self.features.cells):
            chunks: Any = self.peak_cells.split(64)
        else:
            stored = self.features.chunks(self.labelled.pictures)
            chunks = (standardized(chunk, self.centre, self.scale) for _, chunk in stored)
        return torch.cat([peak_pool(chunk @ maps, self.features.cells) for chunk in chunks])


@torch.no_grad()
def fit_head(features: Features, labelled: Labelled) -> Fit:
    features.compute(labelled.pictures)
    pooled, classes = Pooled(features, labelled), len(labelled.classes)
    labels, weights, some = labelled.labels, labelled.fit_weights(), labelled.take(pooled.peak_rows)
    fitted = [
        branches.fit_ridge(pooled.means, labels, weights, classes),
        branches.fit_ridge(pooled.odd, labels, weights, classes),
        branches.fit_peak(
            pooled.peak_cells, pooled.stands_for, some.labels, some.fit_weights(), classes
        ),
    ]
    flat = [maps.flatten(1) for maps, _ in fitted]
    raw = pooled.means @ flat[0], pooled.odd @ flat[1], pooled.peaks(flat[2])
    logits = [x.view(-1, *bias.shape) + bias for x, (_, bias) in zip(raw, fitted, strict=True)]

    rows = labelled.validated
    if len(rows):
        validation, fold = Validation(labelled), labelled.held[rows].argmax(1)
        held = [
            each[rows, :, fold].transpose(0, 1) for each in logits
        ]  # (penalties, images, classes)
        picks = [int(np.argmin([validation.best_gain(x)[1] for x in each])) for each in held]
        chosen = torch.stack([each[pick] for each, pick in zip(held, picks, strict=True)])
        blend = validation.blend(chosen)
        gain, shift = validation.rescale(torch.tensordot(blend, chosen, 1))
        blend = blend * gain
        held_logits = torch.tensordot(blend, chosen, 1) + shift
        error, loss = validation.error(held_logits), validation.excess(held_logits)
    else:  # one part a class: nothing to choose by, so an even and unsure mix
        picks, shift, held_logits, error, loss = (
            [0, 0, 0],
            torch.zeros(classes),
            raw[0][:0, :classes],
            0,
            0,
        )
        chosen = torch.stack([each[:, 0, -1] for each in logits])
        blend = torch.stack([0.15 / spread(each) for each in chosen])

    maps = [each[:, pick] for (each, _), pick in zip(fitted, picks, strict=True)]
    weight = torch.cat([maps[0] * blend[0], maps[1] * blend[1], maps[2]], -1)
    bias = shift + sum(w * b[pick] for w, (_, b), pick in zip(blend, fitted, picks, strict=True))
    shared = pooled.centre, pooled.scale, pooled.usual, pooled.sharpness
    scorers = [
        Scorer(*shared, weight[:, fit].clone(), blend[2].clone(), bias[fit].clone())
        for fit in range(weights.shape[1])
    ]
    sizes = blend * torch.stack([spread(each) for each in chosen])
    penalties = branches.RIDGE_PENALTIES, branches.RIDGE_PENALTIES, branches.PEAK_PENALTIES
    settings = {
        name: {"share": round(float(size / sizes.sum()), 2), "penalty": tried[pick]}
        for name, size, tried, pick in zip(
            ("mean", "odd", "peak"), sizes, penalties, picks, strict=True
        )
    }
    return Fit(
        features, labelled, scorers, held_logits, pooled.means, pooled.oddest, settings, error, loss
    )
