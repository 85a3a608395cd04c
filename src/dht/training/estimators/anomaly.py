"""Fits the model of good parts, and scores each good image under a fit that has not seen it."""

from dataclasses import dataclass
from itertools import tee

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dht.core.parallel import ordered_map
from dht.data.flaws import implant_for_fitting
from dht.models.extractor import unpack
from dht.models.heads.anomaly import (
    Anomalies,
    AnomalyModel,
    Discriminator,
    Mixture,
    Whitening,
    evidence_of,
    image_score,
    smoothed,
    with_context,
)
from dht.training.estimators import mixture
from dht.training.estimators.discriminator import fit_discriminators
from dht.training.features import Features, canvas_of
from dht.training.labelled import Labelled, evenly

FOLDS = 5
IMAGES, PATCHES = 600, 48_000  # sampled to fit on
DISTRUSTED = 0.03  # of the parts, the most unusual, are not learnt from: some may be bad
LEAST_TO_DISTRUST = 8  # parts, from which at least one is
IMPLANTED, IMPLANTED_PIXELS = 112, 20e6  # images, and canvas pixels in them
VISIBLE = 0.015  # the mean change of a patch from which it counts as flawed
EDGE, CHANGED_EDGE = 0.96, 0.88  # good images that score under 1: as given, and under each change
LEAST_COPIES = 12  # under a change, to measure it by itself
REACH = 3  # times as far out as 85% of them lie, so that a bad part among few is not the edge
SURELY_BAD = 2  # times as far again, where the worst has no say in the edge at all
SUSPECT_ABOVE = 1.25  # an anomaly score
LEAST_SPAN = 0.1  # in log distance, between a typical good part and the edge


@dataclass(frozen=True)
class AnomalyFit:
    models: list[AnomalyModel]  # one without each fold of the good parts, then one with all
    unseen_by: np.ndarray  # for each image, a model that has not seen it
    anomalies: Anomalies  # of each image, under that model


@dataclass(frozen=True)
class _Patches:
    """A sample of patches, and for each its image's row and its place."""

    features: Tensor
    shades: Tensor
    rows: Tensor
    places: Tensor

    def __getitem__(self, which: Tensor) -> _Patches:
        return _Patches(*(column[which] for column in vars(self).values()))

    @classmethod
    def picked(cls, grid: Tensor, which: Tensor, row: int, places: Tensor) -> _Patches:
        features, shades = with_context(grid[None])
        rows = torch.full_like(which, row)
        return cls(features[0, which], shades[0, which], rows, places.flatten()[which])

    @classmethod
    def joined(cls, pieces: list[_Patches]) -> _Patches:
        return cls(*map(torch.cat, zip(*(vars(each).values() for each in pieces), strict=True)))


def can_fit(labelled: Labelled) -> bool:
    """It takes one good part to learn from, and another to see how far good parts differ."""
    return len(np.unique(labelled.parts[labelled.is_good])) >= 2


@torch.no_grad()
def fit_anomaly(features: Features, labelled: Labelled, *, with_implants: bool) -> AnomalyFit:
    random, goods = torch.Generator().manual_seed(0), np.flatnonzero(labelled.is_good)
    parts = np.unique(labelled.parts[goods], return_inverse=True)[1]
    fold_count = min(FOLDS, int(parts.max()) + 1)
    unseen_by = np.full(len(labelled.pictures), fold_count)
    unseen_by[goods] = parts % fold_count
    folds, owners = torch.from_numpy(unseen_by), torch.from_numpy(labelled.parts).long()
    places, shape = mixture.place_grid(*(2 * side for side in features.preprocessing.grid))

    sample = _sample(features, labelled, evenly(goods, IMAGES), places, random)
    patches = places.numel() * int((labelled.is_good & ~labelled.is_copy).sum())

    def fitted(some: _Patches) -> tuple[Whitening, list[Mixture]]:
        whitening = mixture.fit_whitening(some.features[:: 1 + len(some.rows) // 24_000], patches)
        z, _ = whitening(some.features)
        means = mixture.fit_means(z, owners[some.rows], random)
        return whitening, mixture.fit_mixtures(
            z, means, some.places, shape, folds[some.rows], fold_count, random
        )

    whitening, mixtures = fitted(sample)
    plain = sample[torch.from_numpy(~labelled.is_copy)[sample.rows]]
    distances = _evidence(plain, folds, whitening, mixtures)[1]
    distrusted = _most_unusual(distances, owners[plain.rows])
    if len(distrusted):
        sample = sample[~torch.isin(owners[sample.rows], distrusted)]
        whitening, mixtures = fitted(sample)
    trusted = goods[~np.isin(labelled.parts[goods], distrusted.numpy())]

    discriminators: list[Discriminator] | list[None] = [None] * len(mixtures)
    flawed = _implanted(features, labelled, trusted, places) if with_implants else None
    if flawed and len(flawed.rows):
        good, distances = _evidence(sample, folds, whitening, mixtures)
        bad, _ = _evidence(flawed, folds, whitening, mixtures)
        both = folds[torch.cat([sample.rows, flawed.rows])]
        discriminators = fit_discriminators(good, distances, bad, both, fold_count, random)
    models = [
        AnomalyModel(whitening, each, places, discriminator)
        for each, discriminator in zip(mixtures, discriminators, strict=True)
    ]
    raw = _score_all(features, labelled, models, unseen_by)
    return AnomalyFit(models, unseen_by, _calibrate(models, unseen_by, raw, labelled, trusted))


def _sample(
    features: Features,
    labelled: Labelled,
    rows: np.ndarray,
    places: Tensor,
    random: torch.Generator,
) -> _Patches:
    each, pieces = -(-PATCHES // len(rows)), []
    for some, _, patches in features.chunks(labelled.pictures, rows):
        for row, grid in zip(some, patches, strict=True):
            which = torch.randperm(places.numel(), generator=random)[:each]
            pieces.append(_Patches.picked(grid, which, row, places))
    return _Patches.joined(pieces)


def may_be_bad(count: int) -> int:
    """How many of so many good parts."""
    return max(round(DISTRUSTED * count), int(count >= LEAST_TO_DISTRUST))


def _most_unusual(distances: Tensor, owners: Tensor) -> Tensor:
    """The parts with the most distant patches. `owners` numbers each patch's part."""
    parts, index = owners.unique(return_inverse=True)
    worst = torch.full((len(parts),), -torch.inf).scatter_reduce_(0, index, distances, "amax")
    return parts[worst.topk(may_be_bad(len(parts))).indices]


def _implanted(
    features: Features, labelled: Labelled, rows: np.ndarray, places: Tensor
) -> _Patches:
    """The patches that flaws implanted in these images have visibly changed."""
    preprocessing = features.preprocessing
    affordable = int(IMPLANTED_PIXELS / (preprocessing.height * preprocessing.width))
    rows = evenly(rows, max(2, min(IMPLANTED, affordable)))

    def implant(row: int) -> tuple[np.ndarray, Tensor]:
        canvas = canvas_of(labelled.pictures[row], preprocessing)
        flawed, change = implant_for_fitting(canvas, np.random.default_rng(row))
        change = cv2.resize(change, places.shape[::-1], interpolation=cv2.INTER_AREA)
        return flawed, torch.from_numpy(np.flatnonzero(change > VISIBLE))

    first, second = tee(ordered_map(implant, rows))
    grids = features.describe(canvas for canvas, _ in first)
    return _Patches.joined(
        [
            _Patches.picked(
                unpack(torch.from_numpy(grid)[None], features.cell_dim)[1][0], which, row, places
            )
            for row, grid, (_, which) in zip(rows, grids, second, strict=True)
        ]
    )


def _evidence(
    patches: _Patches, folds: Tensor, whitening: Whitening, mixtures: list[Mixture]
) -> tuple[Tensor, Tensor]:
    """The discriminator's inputs and the log distances, each under a fit that had not seen it."""
    z, rest = whitening(patches.features)
    distances, residuals = torch.empty(len(z)), torch.empty_like(z)
    for fold in folds[patches.rows].unique().tolist():
        for ours in (folds[patches.rows] == fold).nonzero()[:, 0].split(2048):
            found = mixtures[fold](z[None, ours], rest[None, ours], patches.places[ours])
            distances[ours], residuals[ours] = found[0][0], found[1][0]
    return evidence_of(z, residuals, distances, patches.shades), distances


def _score_all(
    features: Features, labelled: Labelled, models: list[AnomalyModel], unseen_by: np.ndarray
) -> Anomalies:
    count, final = len(unseen_by), models[-1]
    maps = torch.empty(count, *final.tolerance.shape)
    appearances = torch.empty(count, final.mixture.means.shape[1])
    for number, model in enumerate(models):
        for rows, _, patches in features.chunks(
            labelled.pictures, np.flatnonzero(unseen_by == number)
        ):
            maps[rows], _, appearances[rows] = model(patches)
    return Anomalies(maps, image_score(maps), appearances)


def _tolerance(maps: Tensor) -> Tensor:
    """How high these good images reach about each place. One image alone counts for nothing."""
    reach = torch.zeros(maps.shape[1:])
    if len(maps) >= 4:
        nearby = F.max_pool2d(maps[:, None], 3, 1, 1)
        reach = smoothed(nearby.topk(2 + len(maps) // 20, 0).values[1:].mean(0)[None])[0, 0]
    return (reach - reach.mean()) * len(maps) / (len(maps) + 20)


def _calibrate(
    models: list[AnomalyModel],
    unseen_by: np.ndarray,
    raw: Anomalies,
    labelled: Labelled,
    trusted: np.ndarray,
) -> Anomalies:
    """Sets the models' tolerance and gain, and returns `raw` as they now would."""
    trusted = evenly(trusted, IMAGES)
    tolerances = [_tolerance(raw.map[trusted[unseen_by[trusted] != n]]) for n in range(len(models))]
    maps = raw.map
    for number, tolerance in enumerate(tolerances):
        maps[unseen_by == number] -= tolerance
    scores, is_measured = image_score(maps).numpy(), labelled.is_good & labelled.held.any(1)
    is_measured = is_measured if is_measured.sum() >= 4 else labelled.is_good
    typical = float(np.median(scores[is_measured & ~labelled.is_copy]))

    def span(rows: np.ndarray, share: float) -> float:
        reached = np.sort(scores[rows] - typical)
        furthest = REACH * np.quantile(reached, 0.85, method="lower")
        if may_be_bad(len(reached)) and reached[-1] > SURELY_BAD * furthest:
            reached = reached[:-1]
        return min(np.quantile(reached, share, method="weibull"), furthest)

    changed = [rows[is_measured[rows]] for rows in labelled.rows_by_change().values()]
    if changed and min(map(len, changed)) < LEAST_COPIES:
        changed = [np.concatenate(changed)]
    spans = [span(rows, CHANGED_EDGE) for rows in changed if len(rows)]
    gain = 1 / max(LEAST_SPAN, span(is_measured & ~labelled.is_copy, EDGE), *spans)
    for model, tolerance in zip(models, tolerances, strict=True):
        model.tolerance.copy_(tolerance + typical)
        model.gain.fill_(gain)
    maps = maps.sub_(typical).mul_(gain)
    return Anomalies(maps, image_score(maps), raw.appearance)
