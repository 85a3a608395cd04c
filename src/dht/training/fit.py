"""Fits the model of good parts and the classifier on one backbone's frozen features."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from dht.core import progress
from dht.models.extractor import unpack
from dht.models.heads.decoder import Refiner, Stacking
from dht.training.estimators.anomaly import AnomalyFit, can_fit, fit_anomaly
from dht.training.estimators.calibration import Validation
from dht.training.estimators.classifier import ClassifierFit, fit_classifier
from dht.training.estimators.decoder import DecoderFit
from dht.training.features import Features
from dht.training.labelled import Labelled


@dataclass(frozen=True)
class Localization:
    decoder: DecoderFit
    refiner: Refiner | None  # None where all is drawn as boxes
    stacking: Stacking | None  # None where no held-out image can show what it is worth


@dataclass(frozen=True)
class Fit:
    features: Features
    labelled: Labelled
    anomaly: AnomalyFit | None  # None without two good parts
    classifier: ClassifierFit | None  # None with one class
    localization: Localization | None = None  # where defects are drawn

    @cached_property
    def validation(self) -> Validation:
        """Of the images as they were given."""
        return Validation(self.labelled.originals())

    @cached_property
    def logits(self) -> Tensor:
        """Of those images, each from the fold that did not train on it."""
        assert self.classifier
        return self.classifier.logits[self.labelled.originals().validated]

    @property
    def error(self) -> float:
        """Balanced."""
        return self.validation.error(self.logits) if self.labelled.can_validate else 0.0

    @property
    def loss(self) -> float:
        return self.validation.excess(self.logits) if self.labelled.can_validate else 0.0


class Logits(nn.Module):
    """From the extractor's features to one fold's logits."""

    def __init__(self, fit: Fit, fold: int) -> None:
        super().__init__()
        assert fit.classifier
        self.classifier, self.cell_dim = fit.classifier.classifiers[fold], fit.features.cell_dim
        self.anomaly_model = fit.anomaly.models[-1] if fit.anomaly else None

    def forward(self, features: Tensor) -> Tensor:
        cells, patches = unpack(features, self.cell_dim)
        anomalies = self.anomaly_model(patches.detach()) if self.anomaly_model else None
        return self.classifier(cells, anomalies).logits


@torch.no_grad()
def fit_heads(features: Features, labelled: Labelled, *, with_implants: bool = False) -> Fit:
    features.compute(labelled.pictures)
    anomaly = classifier = None
    if can_fit(labelled):
        with progress.busy("Learning the good parts"):
            anomaly = fit_anomaly(features, labelled, with_implants=with_implants)
    if len(labelled.classes) > 1:
        with progress.busy("Fitting the classifier"):
            classifier = fit_classifier(features, labelled, anomaly.anomalies if anomaly else None)
    return Fit(features, labelled, anomaly, classifier)
