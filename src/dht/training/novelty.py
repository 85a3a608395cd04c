"""Fits the gate: where the familiar ends, by how far held-out images lie from the others."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dht.core.statistics import upper_limit
from dht.data.camera import like
from dht.models.extractor import unpack
from dht.models.heads.gate import Gate, camera_measures, distances
from dht.runtime.rule import CAMERA
from dht.training.estimators.anomaly import SUSPECT_ABOVE
from dht.training.estimators.pooled import scale_of
from dht.training.fit import Fit

KNOWN = 512  # training images remembered
FALSE_ALARMS = 0.01  # of familiar images, for each distance
NEVER = 1e6
LONE_LIKENESS = 0.46  # assumed among taught defects, where there are too few to measure it


class GateFit(NamedTuple):
    """The gate, and its measures of each training image against the other parts."""

    gate: Gate
    distance: Tensor
    likeness: Tensor
    camera: Tensor


def _edge(values: Tensor) -> float:
    return upper_limit(values.numpy(), FALSE_ALARMS, 0.02 * float(values.median()))


def _dead_frames(fit: Fit) -> Tensor:
    """The mean cells of what a failed camera sends: black, white, grey and noise."""
    preprocessing, first = fit.features.preprocessing, fit.labelled.pictures[0]
    shape = first.height, first.width, preprocessing.channels
    white = 255 if preprocessing.depth == "uint8" else preprocessing.high
    black = min(0.0, preprocessing.low)
    frames = (
        like(black + (white - black) * level, np.empty(shape, preprocessing.depth))
        for level in (
            *(np.full(shape, grey, np.float32) for grey in (0, 0.5, 1)),
            np.random.default_rng(0).random(shape, np.float32),
        )
    )
    grids = map(torch.from_numpy, fit.features.describe(map(preprocessing.canvas, frames)))
    return torch.cat([unpack(g[None], fit.features.cell_dim)[0].mean((1, 2)) for g in grids])


def _measure(fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's mean cell and camera measures, and the variance of all cells."""
    count, dim = len(fit.labelled.pictures), fit.features.cell_dim
    means, camera, within = (
        torch.empty(count, dim),
        torch.zeros(count, len(CAMERA)),
        torch.zeros(dim),
    )
    for rows, cells, patches in fit.features.chunks(fit.labelled.pictures, np.arange(count)):
        means[rows] = cells.mean((1, 2))
        within += (cells - means[rows][:, None, None]).square_().mean((1, 2)).sum(0) / count
        if fit.anomaly:
            camera[rows] = camera_measures(patches, fit.features.preprocessing.black)
    return means, camera, within + means.var(0, correction=0)


def _likeness(fit: Fit) -> tuple[Tensor, Tensor, Tensor]:
    """Taught defects' appearances, the least likeness that is theirs, and each image's."""
    labelled = fit.labelled
    if not fit.anomaly:
        return torch.zeros(1, 1), torch.zeros(()), torch.zeros(len(labelled.pictures))
    appearance, score = fit.anomaly.anomalies.appearance, fit.anomaly.anomalies.score
    rows = np.flatnonzero(~labelled.is_good)
    if not len(rows):
        return 0 * appearance[:1], torch.ones(()), 0 * score
    rows = rows[labelled.take(rows).at_most(KNOWN)]
    same_part = torch.from_numpy(labelled.parts[:, None] == labelled.parts[rows])
    likeness = (appearance @ appearance[rows].T).masked_fill(same_part, 0).amax(1)
    measured = likeness[rows][(score[rows] > 1) & ~same_part[rows].all(1)]
    least = measured.min() if len(measured) else torch.tensor(LONE_LIKENESS)
    return appearance[rows], least, likeness


def fit_gate(fit: Fit) -> GateFit:
    """Good parts get edges of their own, since they vary less than defects do."""
    labelled = fit.labelled
    means, camera, variance = _measure(fit)
    centre, scale = means.mean(0), scale_of(variance)
    means = (means - centre) * scale
    # Half of what is remembered may be copies under camera changes.
    sides = (np.flatnonzero(labelled.is_copy == side) for side in (False, True))
    remembered = np.concatenate([r[labelled.take(r).at_most(KNOWN)] for r in sides if len(r)])
    is_blank = np.array([not np.ptp(labelled.pictures[row].thumbnail) for row in remembered])
    remembered = remembered[~is_blank] if is_blank.mean() < 0.1 else remembered
    if fit.anomaly:
        is_high = (fit.anomaly.anomalies.score > SUSPECT_ABOVE).numpy()
        suspects = labelled.parts[labelled.is_good & ~labelled.is_copy & is_high]
        is_suspect = np.isin(labelled.parts[remembered], suspects) & labelled.is_good[remembered]
        remembered = remembered[~is_suspect] if is_suspect.mean() < 0.5 else remembered
    known = means[remembered]
    apart = distances(means, known)
    same_part = torch.from_numpy(labelled.parts[:, None] == labelled.parts[remembered])
    distance = apart.masked_fill(same_part, float(apart.max())).amin(1)

    rows = labelled.validated if len(labelled.validated) else np.arange(len(distance))
    dead = float(distances((_dead_frames(fit) - centre) * scale, known).min())
    edges = torch.empty(len(labelled.classes), 2)
    for side in labelled.good_mask.unique():
        ours = rows[labelled.is_good[rows] == bool(side)]
        ours = ours if len(ours) >= 4 else rows
        far = min(_edge(distance[ours]), max(0.9 * dead, float(distance[ours].quantile(0.9))))
        outlying = NEVER  # a model of good parts finds an unusual cell better
        if fit.classifier and not (fit.anomaly and side):
            outlying = _edge((fit.classifier.outlier[ours] / 2).exp())
        edges[labelled.good_mask == side] = torch.tensor([far, outlying])
    defects, least, likeness = _likeness(fit)
    gate = Gate(centre, scale, known, edges.clamp_min(0.1), defects, least)
    return GateFit(gate, distance, likeness, camera)
