"""Fits the classifier on frozen features, and chooses its settings by cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from dht.core.records import Branch
from dht.models.heads.anomaly import Anomalies
from dht.models.heads.classifier import Classifier, anomaly_evidence
from dht.training.estimators import branches
from dht.training.estimators.calibration import Validation, spread
from dht.training.estimators.pooled import Pooled
from dht.training.features import Features
from dht.training.labelled import Labelled

BRANCHES = "peak", "mean", "outlier", "anomaly", "anomaly score"
LEVELS, LEVELS_HANDICAP = "levels only", 0.1  # in log loss
# Log prior odds for a blend that is all anomaly score, and the defective images that halve them.
# A map fitted to a handful of defects adds more noise than their validation can show.
TRUST, FEW = 14.0, 15
DOUBTFUL = 0.2  # the other branches' balanced error, from which those odds hold in full
UNSURE, UNTESTED_GAIN = 0.15, 3.0  # of each branch, and of that score, where nothing validates


@dataclass(frozen=True)
class ClassifierFit:
    classifiers: list[Classifier]  # one for each fold, then the one fitted on every image
    logits: Tensor  # of each image, from the fold that did not train on it, or else the last fit
    outlier: Tensor  # each image's greatest outlier score, likewise
    branches: dict[str, Branch]


class Candidate(NamedTuple):
    setting: str
    maps: Tensor  # (features, fits, classes)
    bias: Tensor  # (fits, classes)
    logits: Tensor  # (images, classes), each from a fit that had not seen it


def _candidates(pooled: Pooled, anomalies: Anomalies | None) -> list[list[Candidate]]:
    """Each branch's settings."""
    labelled, classes = pooled.labelled, len(pooled.labelled.classes)
    labels, weights, some = labelled.labels, labelled.fit_weights(), labelled.take(pooled.peak_rows)
    images = torch.arange(len(labels))

    def listed(names: list[str], maps: Tensor, bias: Tensor, raw: Tensor) -> list[Candidate]:
        logits = (raw.view(-1, *bias.shape) + bias)[images, :, labelled.unseen_by]
        return list(map(Candidate, names, maps.unbind(1), bias, logits.unbind(1), strict=True))

    def ridge(x: Tensor, names: list[str], columns: slice = slice(None)) -> list[Candidate]:
        penalties = [each.ridge_penalty[columns, columns] for each in pooled.statistics]
        found, bias = branches.fit_ridge(x[:, columns], labels, weights, penalties, classes)
        maps = torch.zeros(x.shape[1], *found.shape[1:])
        maps[columns] = found
        return listed(names, maps, bias, x @ maps.flatten(1))

    peak, peak_bias = branches.fit_peak(
        *(pooled.peak_cells, pooled.stands_for, some.labels, some.fit_weights()),
        *(pooled.peak_bases(), classes),
    )
    peak_maps = torch.tensordot(pooled.peak_basis, peak, 1)
    peak_names = [f"penalty {each:g}" for each in branches.PEAK_PENALTIES]
    names = [f"penalty {each:g}" for each in branches.RIDGE_PENALTIES]
    levels = slice(-pooled.features.preprocessing.channels, None)
    found = [
        listed(peak_names, peak_maps, peak_bias, pooled.peaks(peak.flatten(1))),
        ridge(pooled.means, names) + ridge(pooled.means, [LEVELS] * len(names), levels)[:1],
        ridge(pooled.by_outlier, names),
    ]
    if anomalies:
        against_good = -labelled.good_mask
        logits = anomaly_evidence(anomalies.score)[:, None] * against_good
        score = Candidate("as it is", against_good, torch.zeros(peak_bias.shape[1:]), logits)
        found += [ridge(pooled.by_anomaly, names), [score]]
    return found


def _blend(
    candidates: list[list[Candidate]], labelled: Labelled
) -> tuple[list[Candidate], Tensor, Tensor]:
    """The setting and the weight of each branch, and a bias."""
    rows, has_score = labelled.validated, len(candidates) == len(BRANCHES)
    if not labelled.can_validate:
        chosen = [each[0] for each in candidates]
        blend = torch.stack([UNSURE / spread(each.logits) for each in chosen])
        if has_score:
            blend[-1] = UNTESTED_GAIN
        return chosen, blend, torch.zeros(())
    validation = Validation(labelled)

    def loss_of(candidate: Candidate) -> float:
        """Brightness alone is a frail cue, so it must win clearly."""
        handicap = LEVELS_HANDICAP * (candidate.setting == LEVELS)
        return validation.best_gain(candidate.logits[rows])[1] + handicap

    chosen = [min(each, key=loss_of) for each in candidates]
    logits, prior = torch.stack([each.logits[rows] for each in chosen]), torch.zeros(len(chosen))
    if has_score:
        learnt = validation.blend(logits[:-1], prior[:-1])
        doubt = min(1, validation.error(torch.tensordot(learnt, logits[:-1], 1)) / DOUBTFUL)
        defects = int((~labelled.is_good & ~labelled.is_copy).sum())
        prior[-1] = TRUST * doubt / (1 + (defects / FEW) ** 2)
    blend = validation.blend(logits, prior)
    gain, shift = validation.rescale(torch.tensordot(blend, logits, 1))
    return chosen, blend * gain, shift


def fit_classifier(
    features: Features, labelled: Labelled, anomalies: Anomalies | None
) -> ClassifierFit:
    pooled = Pooled(features, labelled, anomalies)
    chosen, blend, shift = _blend(_candidates(pooled, anomalies), labelled)
    logits = torch.tensordot(blend, torch.stack([each.logits for each in chosen]), 1) + shift
    bias = torch.tensordot(blend, torch.stack([each.bias for each in chosen]), 1) + shift
    # The peak pool is not linear, so its share of the blend is applied after it.
    peak, *maps = chosen[0].maps, *(c.maps * b for c, b in zip(chosen[1:], blend[1:], strict=True))
    score_gain = maps.pop() if anomalies else torch.zeros(len(labelled.classes))
    weight = torch.cat([peak, *maps], -1)
    shared = pooled.centre, pooled.scale, pooled.statistics[-1].usual, pooled.sharpness
    classifiers = [
        Classifier(*shared, weight[:, fit].clone(), blend[0].clone(), score_gain, bias[fit].clone())
        for fit in range(len(bias))
    ]
    sizes = blend * torch.stack([spread(each.logits) for each in chosen])
    shares = {
        name: Branch(share=round(float(size / sizes.sum()), 2), setting=each.setting)
        for name, size, each in zip(BRANCHES, sizes, chosen, strict=False)
    }
    return ClassifierFit(classifiers, logits, pooled.outlier, shares)
