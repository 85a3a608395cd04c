"""Scores a model against labelled images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.metrics import Metrics
from dht.core.result import Prediction
from dht.core.sample import Sample
from dht.data import copies
from dht.data.layouts import Task, find_samples
from dht.data.names import match
from dht.data.survey import Picture, survey
from dht.evaluation import metrics
from dht.runtime.model import Model


@dataclass(frozen=True)
class Evaluation:
    model: Model
    scope: str  # which images, in words
    samples: list[Sample]
    predictions: list[Prediction]
    parts: np.ndarray
    trained_on: int = 0
    broken: list[str] = field(default_factory=list)

    @cached_property
    def truth(self) -> list[str]:
        """Labels as the model spells them."""
        labels = {sample.label for sample in self.samples}
        spelling = {label: match(label, self.model.classes) or label for label in labels}
        return [spelling[sample.label] for sample in self.samples]

    @cached_property
    def scored(self) -> list[int]:
        """The rows that got a label, and whose class the model knows."""
        pairs = enumerate(zip(self.truth, self.predictions, strict=True))
        return [row for row, (truth, p) in pairs if p.label and truth in self.model.classes]

    def belief(self, row: int) -> float:
        """The probability that the model gave to a scored row's own label."""
        return (self.predictions[row].probabilities or {})[self.truth[row]]

    @cached_property
    def mistakes(self) -> list[int]:
        """The rows that got another label than their own, the most surely first."""
        wrong = [row for row in self.scored if self.predictions[row].label != self.truth[row]]
        return sorted(wrong, key=self.belief)

    def worst(self) -> list[int]:
        """Escapes, then the other mistakes."""
        pairs = enumerate(zip(self.truth, self.predictions, strict=True))
        escapes = [row for row, (truth, p) in pairs if p.decision == "pass" and truth != p.label]
        return list(dict.fromkeys([*escapes, *self.mistakes]))

    def suspects(self) -> list[dict[str, Any]]:
        """The mistakes, read the other way: as labels that may be wrong."""
        return [
            {"image": str(self.samples[row].path), "label": self.truth[row]}
            | {
                "suggested": self.predictions[row].label,
                "confidence": self.predictions[row].confidence,
            }
            for row in self.mistakes
        ]

    @cached_property
    def metrics(self) -> Metrics:
        classes, rows = self.model.classes, self.scored
        truth = np.array([classes.index(self.truth[row]) for row in rows], int)
        predicted = np.array(
            [classes.index(self.predictions[row].label or "") for row in rows], int
        )
        confidence = np.array([self.predictions[row].confidence for row in rows], float)
        labels, decisions = (
            np.array(self.truth, str),
            np.array([p.decision for p in self.predictions], str),
        )
        figures = {"scope": self.scope, "images": len(rows), "parts": len(set(self.parts[rows]))}
        figures |= metrics.classification(classes, truth, predicted, self.parts[rows])
        figures |= metrics.calibration(confidence, truth == predicted)
        figures["decisions"] = metrics.shares(decisions)
        if self.model.good is not None:
            figures |= metrics.line_outcomes(decisions, labels == self.model.good, self.parts)
        unknown = sorted(set(self.truth) - set(classes))
        figures |= {
            "unknown_classes": {
                name: metrics.shares(decisions[labels == name]) for name in unknown
            },
            "trained_on": self.trained_on,
            "errors": [*self.broken, *(p.error for p in self.predictions if p.error)],
        }
        return cast(Metrics, figures)


def evaluate_pictures(model: Model, pictures: Sequence[Picture], scope: str) -> Evaluation:
    samples, seen = [picture.sample for picture in pictures], set(model.manifest.trained_on)
    results = model.stream(sample.path for sample in samples)
    predictions = list(progress.track(results, len(samples), "Scoring"))
    trained_on = sum(picture.digest in seen for picture in pictures)
    return Evaluation(model, scope, samples, predictions, copies.parts(pictures), trained_on)


def evaluate_data(
    model: Model, data: str | os.PathLike[str], task: Task | None = None
) -> Evaluation:
    """On the data's test split where it has one, else on all of it."""
    dataset = find_samples(data, task or model.manifest.settings.options.task)
    for note in dataset.notes:
        progress.note(note)
    test = [sample for sample in dataset.samples if sample.split == "test"]
    pictures, broken = survey(test or dataset.samples)
    if not pictures:
        raise DHTError(f"no image could be read: {broken[0]}")
    evaluation = evaluate_pictures(model, pictures, "the test split" if test else "all the images")
    if all(prediction.error for prediction in evaluation.predictions):
        raise DHTError(f"no image could be scored: {evaluation.predictions[0].error}")
    return replace(evaluation, broken=broken)


def evaluate(model: Model, data: str | os.PathLike[str]) -> Metrics:
    """What `dht evaluate --json` prints."""
    return evaluate_data(model, data).metrics
