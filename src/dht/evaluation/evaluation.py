"""Scores a model against labelled images."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypedDict

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.metrics import Metrics, RegionMetrics, Verdict
from dht.core.parallel import ordered_map
from dht.core.regions import Region
from dht.core.result import ANOMALY, Prediction
from dht.core.sample import Sample
from dht.data import copies
from dht.data.audit import Finding
from dht.data.layouts import Task, find_samples
from dht.data.names import good_class, match
from dht.data.survey import Picture, survey
from dht.evaluation import metrics
from dht.evaluation.drawn import shows_all
from dht.evaluation.leaks import leaked_in, seen_among
from dht.evaluation.regions import Truth, region_metrics
from dht.evaluation.verdict import verdict
from dht.evaluation.wording import ALL_IMAGES, TEST_SPLIT
from dht.runtime.acceptance import is_within
from dht.runtime.model import Model


class SuspectLabel(TypedDict):
    image: str
    label: str
    suggested: str | None
    confidence: float | None


@dataclass(frozen=True)
class Evaluation:
    model: Model
    scope: str  # which images, in words
    samples: list[Sample]
    predictions: list[Prediction]
    parts: np.ndarray
    trained_on: int = 0
    broken: list[str] = field(default_factory=list)
    leaked: int | None = None  # None where the training images were not at hand to compare
    drawn: Sequence[list[Region]] = ()  # for each sample, or for none
    regions: RegionMetrics | None = None

    def with_drawings(self, pictures: Sequence[Picture]) -> Evaluation:
        """With what is drawn in these, which are its samples', and how well it was found."""
        if not any(each.shape for sample in self.samples for each in sample.annotations):
            return self
        truths = list(ordered_map(lambda each: Truth.of(each, self.model.manifest), pictures))
        found = [result.regions for result in self.predictions]
        figures = region_metrics(truths, found, [truth == self.good for truth in self.truth])
        return replace(self, drawn=[truth.regions for truth in truths], regions=figures)

    @cached_property
    def truth(self) -> list[str]:
        """Labels as the model spells them."""
        labels = {sample.label for sample in self.samples}
        spelling = {label: match(label, self.model.classes) or label for label in labels}
        return [spelling[sample.label] for sample in self.samples]

    @cached_property
    def good(self) -> str | None:
        """Which of `truth` is good. Parts filed under `OK` are no defects to a model of `good`."""
        classes, good = self.model.classes, self.model.good
        if good is not None and self.truth and good not in self.truth:
            with suppress(DHTError):  # several could be the good class, so none is taken for it
                theirs = good_class(sorted({*self.truth, *classes} - {good}))
                if theirs is not None and theirs not in classes:
                    return theirs
        return good

    @cached_property
    def is_acceptable(self) -> np.ndarray:
        """Good, or drawn and within the tolerances. A label alone cannot show the latter."""
        found, rule = np.array([truth == self.good for truth in self.truth], bool), self.model.rule
        for row, drawn in enumerate(self.drawn if rule.tolerances else ()):
            is_shown = shows_all(self.samples[row], drawn, self.model.manifest)
            found[row] |= is_shown and is_within(drawn, rule.tolerances, rule.mm_per_px)
        return found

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
        """Escapes, then overkill, then the other mistakes; in each, the surest first."""
        results, is_good = self.predictions, [truth == self.good for truth in self.truth]
        rising = sorted(range(len(results)), key=lambda row: results[row].defect_score or 0)
        escapes = [
            row for row in rising if results[row].decision == "pass" and not self.is_acceptable[row]
        ]
        overkill = [row for row in rising if results[row].decision == "reject" and is_good[row]]
        return list(dict.fromkeys([*escapes, *reversed(overkill), *self.mistakes]))

    def suspects(self) -> list[SuspectLabel]:
        """The mistakes, read the other way: as labels that may be wrong.

        A defect that is called an anomaly is still a defect, which says nothing against its label.
        """
        return [
            SuspectLabel(
                image=str(self.samples[row].path),
                label=self.truth[row],
                suggested=result.label,
                confidence=result.confidence,
            )
            for row in self.mistakes
            if (result := self.predictions[row]).label in self.model.classes
            or self.truth[row] == self.model.good
        ]

    @cached_property
    def metrics(self) -> Metrics:
        classes, rows, results = self.model.classes, self.scored, self.predictions
        index = {ANOMALY: len(classes)} | {name: place for place, name in enumerate(classes)}
        truth = np.array([index[self.truth[row]] for row in rows], int)
        predicted = np.array([index[results[row].label or ""] for row in rows], int)
        confidence = np.array([results[row].confidence for row in rows], float)
        labels, decisions = np.array(self.truth, str), np.array([p.decision for p in results], str)
        figures: Metrics = {
            "scope": self.scope,
            "images": len(rows),
            "parts": len(set(self.parts[rows])),
            **metrics.classification(classes, truth, predicted, self.parts[rows]),
            **metrics.calibration(confidence, truth == predicted),
            "decisions": metrics.shares(decisions),
            "unknown_classes": {
                name: metrics.shares(decisions[labels == name])
                for name in sorted(set(self.truth) - set(classes))
            },
            "trained_on": self.trained_on,
            "errors": [*self.broken, *(p.error for p in results if p.error)],
        }
        if (good := self.good) is not None:
            scores = np.array([p.defect_score for p in results], float)
            outcomes = metrics.line_outcomes(
                labels, good, decisions, scores, self.parts, self.is_acceptable
            )
            figures = {**figures, **outcomes}
        if self.regions:
            figures["regions"] = self.regions
        if self.leaked is not None:
            figures["leaked"] = self.leaked
        return figures

    @cached_property
    def verdict(self) -> Verdict:
        return verdict(self.metrics, self.model.manifest)

    def to_dict(self) -> Metrics:
        """The figures with their verdict. A model stores them without, as its limits may change."""
        return {**self.metrics, "verdict": self.verdict}

    def given(self, findings: Sequence[Finding]) -> Evaluation:
        """With what training's checks on the data found: leaks, and files that were unreadable."""
        broken = [finding.message for finding in findings if finding.kind == "broken"]
        return replace(self, broken=broken, leaked=len(leaked_in(findings)))


def decisive(
    validation: Evaluation, test: Evaluation | None, findings: Sequence[Finding]
) -> Evaluation:
    """What a training's verdict rests on: its test split, unless there is none or it leaked."""
    return (validation if test is None or leaked_in(findings) else test).given(findings)


@dataclass(frozen=True)
class TestData:
    """A data set's test split where it has one, else all of it."""

    scope: str
    pictures: list[Picture]
    broken: list[str]
    others: list[Picture]  # of the other splits

    @classmethod
    def read(
        cls, data: str | os.PathLike[str], model: Model, task: Task | None, good_only: bool
    ) -> TestData:
        options = model.manifest.settings.options
        good = model.good and options.good  # a name that training had to be told
        dataset = find_samples(data, task or options.task, good_only, good)
        for note in dataset.notes:
            progress.note(note)
        test = [sample for sample in dataset.samples if sample.split == "test"]
        pictures, broken = survey(test or dataset.samples)
        if not pictures:
            raise DHTError(f"no image could be read: {broken[0]}")
        if not test:
            return cls(ALL_IMAGES, pictures, broken, [])
        others = [sample for sample in dataset.samples if sample.split != "test"]
        return cls(TEST_SPLIT, pictures, broken, survey(others)[0])

    def holds_training_of(self, model: Model) -> bool:
        digests = {picture.digest for picture in (*self.others, *self.pictures)}
        return digests.issuperset(model.manifest.trained_on)

    def seen_by(self, model: Model) -> set[Path]:
        """In any split."""
        return seen_among([*self.others, *self.pictures], model.manifest.trained_on)


def evaluate_pictures(model: Model, pictures: Sequence[Picture], scope: str) -> Evaluation:
    samples, seen = [picture.sample for picture in pictures], set(model.manifest.trained_on)
    results = model.stream(sample.path for sample in samples)
    predictions = list(progress.track(results, len(samples), "Scoring"))
    trained_on = sum(picture.digest in seen for picture in pictures)
    evaluation = Evaluation(model, scope, samples, predictions, copies.parts(pictures), trained_on)
    return evaluation.with_drawings(pictures)


def evaluate_data(
    model: Model, data: str | os.PathLike[str], task: Task | None = None, good_only: bool = False
) -> Evaluation:
    """On the data's test split where it has one, else on all of it."""
    test = TestData.read(data, model, task, good_only)
    evaluation = evaluate_pictures(model, test.pictures, test.scope)
    if all(prediction.error for prediction in evaluation.predictions):
        raise DHTError(f"no image could be scored: {evaluation.predictions[0].error}")
    seen = test.seen_by(model)
    leaked = sum(sample.path in seen for sample in evaluation.samples)
    is_known = leaked > evaluation.trained_on or test.holds_training_of(model)
    return replace(evaluation, broken=test.broken, leaked=leaked if is_known else None)


def evaluate(model: Model, data: str | os.PathLike[str]) -> Metrics:
    """What `dht evaluate --json` prints."""
    return evaluate_data(model, data).to_dict()
