"""From a data set to the pictures that are trained on and those that are tested on."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dht.core import progress
from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.data import copies, splits
from dht.data.audit import Finding, dead_frames, quick_checks
from dht.data.names import good_class, match
from dht.data.survey import Picture, survey
from dht.runtime.manifest import MAX_CLASSES
from dht.store.corrections import corrections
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


def _is_good(label: str, options: Options) -> bool:
    return bool(match(options.good, [label]) if options.good else good_class([label]))


def _spelling(label: str, classes: list[str], good: str | None) -> str:
    """An operator's label as the data spells it. Any usual word for good is the good class."""
    return match(label, classes) or (good if good and good_class([label]) else label)


def _with_corrections(pictures: list[Picture], log: Path, options: Options) -> list[Picture]:
    """An answer given in review replaces the label of the same picture, or adds the picture."""
    answered, broken = survey(corrections(log, options.products))
    if broken:
        raise DHTError(f"an image in {log} cannot be read: {broken[0]}")
    classes = sorted({picture.sample.label for picture in pictures})
    good = good_class(classes, options.good) if classes else None
    latest = {picture.digest: picture for picture in answered}
    known = {picture.digest for picture in pictures}
    added = [picture for digest, picture in latest.items() if digest not in known]
    relabelled, moved = [], 0
    for picture in [*pictures, *added]:
        if answer := latest.get(picture.digest):
            classes.append(label := _spelling(answer.sample.label, classes, good))
            moved += picture.digest in known and label != picture.sample.label
            kept = picture.sample.annotations if label == picture.sample.label else ()
            drawn = answer.sample.annotations or kept
            sample = replace(picture.sample, label=label, annotations=drawn)
            picture = replace(picture, sample=sample)
        relabelled.append(picture)
    progress.note(f"Answers given in review added {len(added):,} images, and relabelled {moved:,}.")
    return relabelled


def take_in(dataset: Dataset, options: Options) -> Intake:
    pictures, broken = survey(dataset.samples)
    if options.corrections:
        pictures = _with_corrections(pictures, options.corrections, options)
    pictures.sort(
        key=lambda p: (p.digest, p.sample.label)
    )  # so that names and order decide nothing
    train = [picture for picture in pictures if picture.sample.split != "test"]
    test = [picture for picture in pictures if picture.sample.split == "test"]
    split = "the data's own test split" if test else "no test split"
    seen = sorted(set(_labels(train).tolist()))
    # Good parts alone can be trained on. A test fraction asks for the test split's defects too.
    is_enough = len(seen) == 1 and _is_good(seen[0], options)
    is_enough &= options.good_only or not options.test_fraction
    if test and not is_enough and len(seen) < 2 <= len(set(_labels(pictures))):
        progress.note("Only the test split has several classes, so it is trained on too.")
        train, test, split = pictures, [], "no test split: the data's own was needed for training"
    if test and options.test_fraction:
        raise DHTError("the data has a test split already. Leave out --test-fraction.")

    classes = sorted(set(_labels(train).tolist()))
    cause = f" ({len(broken)} could not be read: {broken[0]})" if broken else ""
    if not classes:
        raise DHTError(f"there is no image to train on{cause}.")
    if len(classes) == 1 and not _is_good(classes[0], options):
        raise DHTError(
            f"only '{classes[0]}' has images{cause}. If those parts are good, say so with "
            "--good-only. If not, add good parts or another class."
        )
    if len(classes) > MAX_CLASSES:
        raise DHTError(
            f"there are {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Check the labels."
        )
    good = good_class(classes, options.good)

    dead, unlit = dead_frames([picture for picture in train if picture.sample.label == good])
    train = [each for each in train if each.digest not in dead or each.sample.label != good]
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
    if len(classes) == 1 and len(set(parts.tolist())) < 2:
        raise DHTError(f"one good part cannot show how good parts differ{cause}. Add more parts.")
    findings = quick_checks([*train, *test], parts, broken) + unlit
    if good and len(set(parts[labelled.is_good].tolist())) < 2:
        lone = "There is one good part only, so no model of good parts can stop an untaught defect."
        findings.append(Finding("unmeasured", f"{lone} Add more, or check the groups."))
    measured = Counter(_labels(train)[labelled.validated].tolist())
    findings += [
        Finding("unmeasured", f"'{name}' has one part only, so its accuracy could not be measured.")
        for name in classes
        if not measured[name]
    ]
    return Intake(labelled, test, findings, split)
