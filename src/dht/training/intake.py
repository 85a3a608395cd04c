"""From a data set to the pictures that are trained on and those that are tested on."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.data import copies, splits
from dht.data.audit import Finding, quick_checks
from dht.data.names import good_class
from dht.data.survey import Picture, survey
from dht.runtime.manifest import MAX_CLASSES
from dht.training.labelled import Labelled

FOLDS = 5


@dataclass(frozen=True)
class Intake:
    labelled: Labelled
    test: list[Picture]
    findings: list[Finding]
    split: str  # how, in words


def _labels(pictures: list[Picture]) -> np.ndarray:
    return np.array([picture.sample.label for picture in pictures])


def take_in(dataset: Dataset, options: Options) -> Intake:
    pictures, broken = survey(dataset.samples)
    pictures.sort(
        key=lambda p: (p.digest, p.sample.label)
    )  # so that names and order decide nothing
    train = [picture for picture in pictures if picture.sample.split != "test"]
    test = [picture for picture in pictures if picture.sample.split == "test"]
    split = "the data's own test split" if test else "no test split"
    if test and len(set(_labels(train))) < 2 <= len(set(_labels(pictures))):
        progress.note("Only the test split has several classes, so it is trained on too.")
        train, test, split = pictures, [], "no test split: the data's own was needed for training"
    if test and options.test_fraction:
        raise DHTError("the data has a test split already. Leave out --test-fraction.")

    classes = sorted(set(_labels(train).tolist()))
    if len(classes) < 2:
        found = f"only '{classes[0]}' has" if classes else "none has"
        cause = f" ({len(broken)} could not be read: {broken[0]})" if broken else ""
        raise DHTError(
            f"training needs two classes or more, and {found} images{cause}. Add another."
        )
    if len(classes) > MAX_CLASSES:
        raise DHTError(
            f"there are {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Check the labels."
        )
    good = good_class(classes, options.good)

    parts = copies.parts(train)
    if options.test_fraction:
        is_test = splits.hold_out(_labels(train), parts, options.test_fraction, options.seed)
        test, train = (
            [p for p, t in zip(train, is_test, strict=True) if t == side] for side in (True, False)
        )
        parts, split = (
            parts[~is_test],
            f"{options.test_fraction:.0%} held out for the test, by part",
        )
    held = splits.folds(_labels(train), parts, FOLDS, options.seed)
    labelled = Labelled(train, classes, good, parts, held)
    findings = quick_checks([*train, *test], parts, broken)
    measured = Counter(_labels(train)[labelled.validated].tolist())
    findings += [
        Finding("unmeasured", f"'{name}' has one part only, so its accuracy could not be measured.")
        for name in classes
        if not measured[name]
    ]
    return Intake(labelled, test, findings, split)
