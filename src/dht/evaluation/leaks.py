"""Which images cannot test a model, because it was trained on them or on their part."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dht.data.audit import Finding, quick_checks
from dht.data.survey import Picture


def leaked_in(findings: Iterable[Finding]) -> set[Path]:
    """The test images that the checks on the data found in training too."""
    return {Path(files[-1]) for each in findings if each.kind == "leak" for files in each.files}


def seen_among(pictures: Sequence[Picture], trained_on: Iterable[str]) -> set[Path]:
    """The training images among `pictures`, their re-saved copies and other shots of their parts.

    A model holds only digests, so a likeness is found only where its original is in `pictures`.
    """
    digests = set(trained_on)
    trained = [picture for picture in pictures if picture.digest in digests]
    others = [picture for picture in pictures if picture.digest not in digests]
    seen = {picture.sample.path for picture in trained}
    if trained and others:
        seen |= leaked_in(quick_checks([*trained, *others], np.arange(len(trained)), []))
    return seen
