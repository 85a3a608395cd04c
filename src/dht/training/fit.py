"""Fits the head on frozen features, and chooses its settings by cross-validation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dht import progress
from dht.network.head import Scorer, odd_pool, oddness, peak_pool, standardized
from dht.training import branches
from dht.training.calibration import Validation, spread
from dht.training.features import Features
from dht.training.labelled import Labelled

SAMPLED_CELLS = 16_000  # for the statistics of what is usual
USUAL_RANK = 128
SHRINKAGE = 0.5  # of the mean variance, added in every direction
STEADY_SHRINKAGE = 2.0
SHARPNESS = 1.5  # of the odd pool, in standard deviations of oddness
PEAK_VALUES = 100_000_000  # floats that the peak fit may hold
PEAK_IMAGES = 4000
LEVELS, LEVELS_HANDICAP = "levels only", 0.1  # in log loss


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


def _steady(images: Tensor) -> Tensor:
    """A basis that damps what varies from cell to cell within an image.

    That is mostly chance, and even a few images hold enough cells to measure it.
    """
    within = (images - images.mean(1, keepdim=True)).flatten(0, 1)
    variances, directions = torch.linalg.eigh(within.T @ within / len(within))
    damping = 1 + variances / (STEADY_SHRINKAGE * variances.mean() + 1e-6)
    return directions * damping.rsqrt()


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
        self.usual, self.steady = _usual(sample.flatten(0, 1)), _steady(sample)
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


def _candidates(pooled: Pooled) -> list[list[tuple[str, Tensor, Tensor, Tensor]]]:
    """For each branch, each setting's name, weights, bias and logits, by fit."""
    labelled, classes = pooled.labelled, len(pooled.labelled.classes)
    labels, weights, some = labelled.labels, labelled.fit_weights(), labelled.take(pooled.peak_rows)

    def listed(names: list[str], maps: Tensor, bias: Tensor, raw: Tensor) -> list[Any]:
        logits = raw.view(-1, *bias.shape) + bias
        return list(zip(names, maps.unbind(1), bias, logits.unbind(1), strict=True))

    def ridge(x: Tensor, basis: Tensor, names: list[str]) -> list[Any]:
        maps, bias = branches.fit_ridge(x @ basis, labels, weights, classes)
        maps = torch.tensordot(basis, maps, 1)
        return listed(names, maps, bias, x @ maps.flatten(1))

    penalties = [f"penalty {each:g}" for each in branches.RIDGE_PENALTIES]
    levels = torch.eye(pooled.features.dim)[:, -pooled.features.preprocessing.channels :]
    peak = branches.fit_peak(
        pooled.peak_cells, pooled.stands_for, some.labels, some.fit_weights(), classes
    )
    return [
        ridge(pooled.means, pooled.steady, penalties)
        + ridge(pooled.means, levels, [LEVELS] * len(penalties))[:1],
        ridge(pooled.odd, pooled.steady, penalties),
        listed(
            [f"penalty {each:g}" for each in branches.PEAK_PENALTIES],
            *peak,
            pooled.peaks(peak[0].flatten(1)),
        ),
    ]


@torch.no_grad()
def fit_head(features: Features, labelled: Labelled) -> Fit:
    features.compute(labelled.pictures)
    with progress.busy("Fitting the head"):
        pooled, rows = Pooled(features, labelled), labelled.validated
        candidates = _candidates(pooled)
    if len(rows):
        validation, fold = Validation(labelled), labelled.held[rows].argmax(1)

        def loss_of(candidate: tuple[str, Tensor, Tensor, Tensor]) -> float:
            """Brightness alone is a frail cue, so it must win clearly."""
            handicap = LEVELS_HANDICAP * (candidate[0] == LEVELS)
            return validation.best_gain(candidate[3][rows, fold])[1] + handicap

        names, maps, biases, logits = zip(
            *(min(each, key=loss_of) for each in candidates), strict=True
        )
        chosen = torch.stack([each[rows, fold] for each in logits])
        blend = validation.blend(chosen)
        gain, shift = validation.rescale(torch.tensordot(blend, chosen, 1))
        blend = blend * gain
        held = torch.tensordot(blend, chosen, 1) + shift
        error, loss = validation.error(held), validation.excess(held)
    else:  # one part a class: nothing to choose by, so an even and unsure mix
        names, maps, biases, logits = zip(*(each[0] for each in candidates), strict=True)
        chosen = torch.stack([each[:, -1] for each in logits])
        blend = torch.stack([0.15 / spread(each) for each in chosen])
        shift, held, error, loss = torch.zeros(()), chosen[0, :0], 0.0, 0.0

    weight = torch.cat([maps[0] * blend[0], maps[1] * blend[1], maps[2]], -1)
    bias = shift + torch.tensordot(blend, torch.stack(biases), 1)
    shared = pooled.centre, pooled.scale, pooled.usual, pooled.sharpness
    scorers = [
        Scorer(*shared, weight[:, fit].clone(), blend[2].clone(), bias[fit].clone())
        for fit in range(len(bias))
    ]
    sizes = blend * torch.stack([spread(each) for each in chosen])
    settings = {
        branch: {"share": round(float(size / sizes.sum()), 2), "setting": name}
        for branch, size, name in zip(("mean", "odd", "peak"), sizes, names, strict=True)
    }
    return Fit(
        features, labelled, scorers, held, pooled.means, pooled.oddest, settings, error, loss
    )
