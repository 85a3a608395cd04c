"""Learns from drawn defects, and lets what was learnt improve the classes."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from dht.models.heads.decoder import Stacking
from dht.training.drawings import drawn_as
from dht.training.estimators.calibration import Validation
from dht.training.estimators.decoder import DecoderFit, fit_decoder
from dht.training.estimators.refiner import fit_refiner
from dht.training.fit import Fit, Localization


def _pooled(fit: Fit, decoder: DecoderFit) -> Tensor:
    pooled = torch.empty(len(fit.labelled.pictures), len(decoder.drawn_as))
    for number, network in enumerate(decoder.decoders):
        rows = np.flatnonzero(decoder.unseen_by == number)
        for some, cells, patches in fit.features.chunks(fit.labelled.pictures, rows):
            pooled[some] = network(cells, patches).pooled
    return pooled


def _stacking(fit: Fit, names: list[str], pooled: Tensor) -> Stacking:
    assert fit.classifier
    labelled, rows = fit.labelled, fit.labelled.validated
    onto = torch.tensor([[float(name == each) for each in labelled.classes] for name in names])
    validation = Validation(labelled)
    gain, bias = validation.rescale((pooled @ onto)[rows])
    both = torch.stack([fit.classifier.logits, pooled @ onto * gain + bias])[:, rows]
    blend = validation.blend(both, torch.zeros(2))
    overall, shift = validation.rescale(torch.tensordot(blend, both, 1))
    first, second = blend * overall
    return Stacking(first, onto * gain * second, bias * second + shift)


@torch.no_grad()
def with_localization(fit: Fit) -> Fit:
    features, labelled = fit.features, fit.labelled
    if not fit.classifier or not (kinds := drawn_as(labelled, features.preprocessing)):
        return fit
    decoder = fit_decoder(
        features, labelled, kinds, fit.anomaly.anomalies.map if fit.anomaly else None
    )
    refiner, stacking, classifier = fit_refiner(features, labelled, decoder), None, fit.classifier
    if len(decoder.decoders) > 1 and labelled.can_validate:
        stacking = _stacking(fit, list(kinds), pooled := _pooled(fit, decoder))
        classifier = replace(classifier, logits=stacking(classifier.logits, pooled))
    return replace(
        fit, classifier=classifier, localization=Localization(decoder, refiner, stacking)
    )
