"""Where the familiar ends: how far held-out images lie from the others."""

import numpy as np
import torch
from torch import Tensor

from dht.core.statistics import upper_limit
from dht.models.heads.head import distances, standardized
from dht.training.fit import Fit

KNOWN = 512  # training images remembered
FALSE_ALARMS = 0.01  # of familiar images, for each of the two distances


def _edge(values: Tensor) -> float:
    least_tail = 0.02 * float(values.median())
    return upper_limit(values.numpy(), FALSE_ALARMS, least_tail)


def _dead_frames(fit: Fit) -> Tensor:
    """The mean cells of what a failed camera sends: black, white, grey and noise."""
    preprocessing, scorer = fit.features.preprocessing, fit.scorers[-1]
    first = fit.labelled.pictures[0]
    shape = first.height, first.width, preprocessing.channels
    white = 255 if preprocessing.depth == "uint8" else preprocessing.high
    black = min(0.0, preprocessing.low)
    frames = (
        (black + (white - black) * level).astype(preprocessing.depth)
        for level in (
            *(np.full(shape, grey, np.float32) for grey in (0, 0.5, 1)),
            np.random.default_rng(0).random(shape, np.float32),
        )
    )
    grids = fit.features.describe(map(preprocessing.canvas, frames))
    means = torch.from_numpy(np.stack([grid.mean((0, 1)) for grid in grids]))
    return standardized(means, scorer.centre, scorer.scale)


def fit_novelty(fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
    """The images to remember, each class's two edges, and each image's distance from other parts.

    Good parts get edges of their own, since they vary less than defects do.
    """
    labelled = fit.labelled
    remembered = labelled.at_most(KNOWN)
    is_blank = np.array([not np.ptp(labelled.pictures[row].thumbnail) for row in remembered])
    remembered = remembered[~is_blank] if is_blank.mean() < 0.1 else remembered
    known = fit.means[remembered]
    apart = distances(fit.means, known)
    same_part = torch.from_numpy(labelled.parts[:, None] == labelled.parts[remembered])
    distance = apart.masked_fill(same_part, float(apart.max())).amin(1)

    rows = labelled.validated if len(labelled.validated) else np.arange(len(distance))
    is_good = torch.tensor([name == labelled.good for name in labelled.classes])
    dead = float(distances(_dead_frames(fit), known).min())
    edges = torch.empty(len(is_good), 2)
    for side in is_good.unique():
        ours = rows[(is_good[labelled.labels[rows]] == side).numpy()]
        ours = ours if len(ours) >= 4 else rows
        far = min(_edge(distance[ours]), max(0.9 * dead, float(distance[ours].quantile(0.9))))
        edges[is_good == side] = torch.tensor([far, _edge((fit.oddest[ours] / 2).exp())])
    return known, edges.clamp_min(0.1), distance
