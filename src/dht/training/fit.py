"""Fits the head on frozen features, and chooses its settings by cross-validation."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dht.core import progress
from dht.models.heads.head import Scorer
from dht.training.estimators import branches
from dht.training.estimators.calibration import Validation, spread
from dht.training.estimators.pooled import Pooled
from dht.training.features import Features
from dht.training.labelled import Labelled

BRANCHES = "peak", "mean", "odd", "strange"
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
    peak, peak_bias = branches.fit_peak(
        pooled.peak_cells, pooled.stands_for, some.labels, some.fit_weights(), classes
    )
    peak_maps = torch.tensordot(pooled.peak_basis, peak, 1)
    peak_names = [f"penalty {each:g}" for each in branches.PEAK_PENALTIES]
    return [
        listed(peak_names, peak_maps, peak_bias, pooled.peaks(peak.flatten(1))),
        ridge(pooled.means, pooled.steady, penalties)
        + ridge(pooled.means, levels, [LEVELS] * len(penalties))[:1],
        ridge(pooled.odd, pooled.steady, penalties),
        *([ridge(pooled.strange, pooled.steady, penalties)] if pooled.remembered else []),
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

    # The peak pool is not linear, so its share of the blend is applied after it.
    weight = torch.cat([maps[0], *(m * b for m, b in zip(maps[1:], blend[1:], strict=True))], -1)
    bias = shift + torch.tensordot(blend, torch.stack(biases), 1)
    shared = pooled.centre, pooled.scale, pooled.usual, pooled.sharpness
    memory = pooled.remembered.memory if pooled.remembered else None
    scorers = [
        Scorer(*shared, weight[:, fit].clone(), blend[0].clone(), bias[fit].clone(), memory)
        for fit in range(len(bias))
    ]
    sizes = blend * torch.stack([spread(each) for each in chosen])
    settings = {
        branch: {"share": round(float(size / sizes.sum()), 2), "setting": name}
        for branch, size, name in zip(BRANCHES, sizes, names, strict=False)
    }
    return Fit(
        features, labelled, scorers, held, pooled.means, pooled.oddest, settings, error, loss
    )
