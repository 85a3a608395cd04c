"""A new model beside the one that it would replace, on images that neither was trained on."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, TypedDict

import numpy as np
from scipy.special import bdtr

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.metrics import Metrics
from dht.data.audit import Finding
from dht.data.survey import survey
from dht.evaluation.evaluation import Evaluation, TestData, evaluate_pictures
from dht.evaluation.leaks import leaked_in, seen_among
from dht.evaluation.tables import Table
from dht.evaluation.wording import counted, percent
from dht.runtime.model import Model

SCOPE = "images that neither model was trained on"
CHANCE = 0.05  # a change less likely than this, by the sign test, counts
LARGE = 0.2  # so does one of this share of the parts, in classes too small for the test
Change = Literal["worse", "better", "same"]
Fault = Literal["escaped", "rejected", "not passed", "not rejected", "mislabelled"]


class Difference(TypedDict):
    """How many parts had one fault, in any of their images, under each model."""

    label: str | None  # None: all classes together
    fault: Fault
    parts: int
    old: int
    new: int
    change: Change


class Summary(TypedDict):
    """What `dht compare --json` prints."""

    verdict: Change
    causes: list[str]
    images: int
    left_out: int
    differences: list[Difference]
    old: Metrics
    new: Metrics


def _change(old: np.ndarray, new: np.ndarray, parts: int, fault: Fault) -> Change:
    """`old` and `new` are the parts with the fault. Any change in escapes counts."""
    lost, gained = len(np.setdiff1d(new, old)), len(np.setdiff1d(old, new))
    net = abs(lost - gained)
    is_large = net >= max(min(2, parts), LARGE * parts)
    is_sure = net > 0 and bdtr(min(lost, gained), lost + gained, 0.5) < CHANCE
    if not (net and (fault == "escaped" or is_large or is_sure)):
        return "same"
    return "worse" if lost > gained else "better"


@dataclass(frozen=True)
class Comparison:
    old: Evaluation  # both of the same samples
    new: Evaluation
    left_out: int  # images that a model was trained on, or whose part it was
    legend: ClassVar[str] = (
        "Counts of parts, from the old model to the new. "
        "Not sorted: a good part that did not pass, or a defect that was not rejected."
    )

    def _faults(self, side: Evaluation) -> dict[Fault, tuple[np.ndarray, np.ndarray]]:
        """For each fault, the images that could have it, and those that do. The gravest is first.

        A class that a model lacks counts against it, as does an image that it cannot score.
        """
        judge = self.new if self.new.model.good is not None else self.old
        is_good = np.array([truth == judge.good for truth in judge.truth], bool)
        is_named = np.any([np.isin(e.truth, e.model.classes) for e in (self.old, self.new)], 0)
        decisions = np.array([result.decision for result in side.predictions], str)
        labels = np.array([result.label or "" for result in side.predictions], str)
        right = [side.model.good if truth == side.good else truth for truth in side.truth]
        return {
            "escaped": (~judge.is_acceptable & (judge.model.good is not None), decisions == "pass"),
            "rejected": (is_good, decisions == "reject"),
            "not passed": (is_good, decisions != "pass"),
            "mislabelled": (is_named | is_good, labels != np.array(right, str)),
            "not rejected": (~judge.is_acceptable, decisions != "reject"),
        }

    @cached_property
    def differences(self) -> list[Difference]:
        truth, parts = np.array(self.new.truth, str), self.new.parts
        before, after = self._faults(self.old), self._faults(self.new)
        found = []
        for fault, (could, _) in after.items():
            for label in [*np.unique(truth[could]).tolist(), None]:
                among = could if label is None else could & (truth == label)
                old, new = (np.unique(parts[among & each[fault][1]]) for each in (before, after))
                if count := len(np.unique(parts[among])):
                    change = _change(old, new, count, fault)
                    found.append(
                        Difference(
                            label=label,
                            fault=fault,
                            parts=count,
                            old=len(old),
                            new=len(new),
                            change=change,
                        )
                    )
        return found

    @cached_property
    def verdict(self) -> Change:
        return _overall(self.differences)

    @property
    def headline(self) -> str:
        if self.verdict == "same":
            return "These images show no clear difference between the models."
        return f"The new model is {self.verdict}."

    def causes(self) -> Iterator[str]:
        """The changes behind the verdict. One over all classes is given if no class explains it."""
        explained = set()
        for each in self.differences:
            if each["change"] != self.verdict or self.verdict == "same":
                continue
            if each["label"] is not None or each["fault"] not in explained:
                noun = "part" if each["label"] is None else f"'{each['label']}' part"
                yield (
                    f"{each['fault'].capitalize()}: {each['new']:,} of "
                    f"{counted(each['parts'], noun)}, against {each['old']:,} with the old model."
                )
            explained.add(each["fault"])

    @property
    def basis(self) -> str:
        images, parts = len(self.new.samples), len(np.unique(self.new.parts))
        said = f"Compared on {counted(images, 'image')} of {counted(parts, 'part')}"
        left_out = f"; {self.left_out:,} more were left out" if self.left_out else ""
        unread = f" {counted(len(self.new.broken), 'file')} could not be read."
        said = f"{said} that neither model was trained on{left_out}."
        return said + unread if self.new.broken else said

    def totals(self) -> Table:
        counts = {each["fault"]: each for each in self.differences if each["label"] is None}
        rows = [["model", "accuracy", "parts escaped", "parts in overkill", "images to review"]]
        for name, side in (("old", self.old), ("new", self.new)):
            is_named, is_wrong = self._faults(side)["mislabelled"]
            accuracy = 1 - float(is_wrong[is_named].mean()) if is_named.any() else None
            cells = [
                "n/a" if each is None else f"{each['old'] if name == 'old' else each['new']:,}"
                for each in (counts.get("escaped"), counts.get("rejected"))
            ]
            review = f"{side.metrics['decisions']['review']:,}"
            rows.append([f"{name} ({side.model.hash[:8]})", percent(accuracy), *cells, review])
        return rows

    def by_class(self) -> Table:
        """Parts with each fault, under the old model and the new."""
        columns: list[tuple[Fault, ...]] = [
            ("escaped", "rejected"),
            ("not rejected", "not passed"),
            ("mislabelled",),
        ]
        rows = [["class", "parts", "escaped or overkill", "not sorted", "wrong label", "change"]]
        for label in sorted(set(self.new.truth)):
            ours = [each for each in self.differences if each["label"] == label]
            cells = [
                next((f"{e['old']:,} -> {e['new']:,}" for e in ours if e["fault"] in faults), "n/a")
                for faults in columns
            ]
            parts = len(np.unique(self.new.parts[np.equal(self.new.truth, label)]))
            rows.append([label, f"{parts:,}", *cells, _overall(ours)])
        return rows

    def to_dict(self) -> Summary:
        return {
            "verdict": self.verdict,
            "causes": list(self.causes()),
            "images": len(self.new.samples),
            "left_out": self.left_out,
            "differences": self.differences,
            "old": self.old.to_dict(),
            "new": self.new.to_dict(),
        }


def _overall(differences: Sequence[Difference]) -> Change:
    """No gain makes up for a loss."""
    changes = {each["change"] for each in differences}
    return "worse" if "worse" in changes else "better" if "better" in changes else "same"


def _beside(old: Model, new: Evaluation, left_out: int) -> Comparison:
    results = old.stream(sample.path for sample in new.samples)
    predictions = list(progress.track(results, len(new.samples), "Scoring with the old model"))
    return Comparison(replace(new, model=old, predictions=predictions), new, left_out)


def compare_on_data(
    old: Model, new: Model, data: str | os.PathLike[str], good_only: bool = False
) -> Comparison:
    """On the data's test split where it has one, else on all of it."""
    test = TestData.read(data, new, None, good_only)
    seen = test.seen_by(old) | test.seen_by(new)
    if not (fresh := [picture for picture in test.pictures if picture.sample.path not in seen]):
        raise DHTError(
            f"a model was trained on every part in {test.scope} of {data}. Compare on new parts."
        )
    evaluation = evaluate_pictures(new, fresh, SCOPE)
    is_known = test.holds_training_of(old) and test.holds_training_of(new)
    evaluation = replace(evaluation, broken=test.broken, leaked=0 if is_known else None)
    comparison = _beside(old, evaluation, len(test.pictures) - len(fresh))
    if all(each.error for side in (comparison.old, evaluation) for each in side.predictions):
        raise DHTError(f"no image could be scored: {evaluation.predictions[0].error}")
    return comparison


def compare_held_out(
    old: Model, validation: Evaluation, test: Evaluation | None, findings: Sequence[Finding]
) -> Comparison | None:
    """On a training's held-out images. None if the old model was trained on all their parts."""
    sides = [validation, test] if test else [validation]
    samples = [sample for side in sides for sample in side.samples]
    predictions = [result for side in sides for result in side.predictions]
    drawn = [each for side in sides for each in side.drawn or [[]] * len(side.samples)]
    # Each side numbers its parts from 0.
    parts = np.concatenate([len(sides) * side.parts + place for place, side in enumerate(sides)])
    seen = leaked_in(findings) | seen_among(survey(samples)[0], old.manifest.trained_on)
    is_seen = np.isin(parts, parts[[sample.path in seen for sample in samples]])
    if not len(rows := np.flatnonzero(~is_seen)):
        return None
    new = Evaluation(
        validation.model,
        SCOPE,
        [samples[row] for row in rows],
        [predictions[row] for row in rows],
        parts[rows],
        drawn=[drawn[row] for row in rows],
    )
    return _beside(old, new, int(is_seen.sum()))
