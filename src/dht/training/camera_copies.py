"""Copies of training images under ordinary camera changes, which the heads learn not to mind."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dht.data.camera import CHANGES, LIGHT, Change
from dht.data.preprocess import Preprocessing
from dht.training.labelled import ChangedPicture, Labelled

MOST, PIXELS = 32, 16e6  # for each change: good copies, and canvas pixels in them
# With fewer, no fold learns a change from the others. Its copies would push the edge of the good
# parts far out, and real defects inside it.
LEAST = 4


def ordinary_changes(preprocessing: Preprocessing) -> list[Change]:
    """Where the images use a narrow band of levels, the level is a measurement, and not light."""
    low, high = preprocessing.low, preprocessing.high
    is_band = LIGHT * max(abs(low), abs(high)) > (high - low) / 2
    return [
        change
        for change in CHANGES
        if not (change.kind == "light" and is_band)
        and not (change.kind == "compression" and preprocessing.depth != "uint8")
    ]


def with_copies(
    labelled: Labelled, changes: Sequence[Change], preprocessing: Preprocessing
) -> Labelled:
    """Defective images get copies too, so that a change tells nothing about the class."""
    goods = int(labelled.is_good.sum())
    affordable = max(PIXELS / (preprocessing.height * preprocessing.width), goods / 28)
    if (each := min(MOST, affordable, goods / 2)) < LEAST:
        return labelled
    everything, pairs = np.arange(len(labelled.pictures)), set()
    for side, share in ((everything[labelled.is_good], 1), (everything[~labelled.is_good], 0.5)):
        count = min(len(side), max(1, round(min(share * each, len(side) / 2))))
        side = side[labelled.take(side).at_most(count * len(changes))]
        for number in range(len(changes)):
            turns = np.arange(number * count, (number + 1) * count)
            pairs |= {(number, row) for row in side.take(turns, mode="wrap").tolist()}
    chosen = sorted(pairs)
    copies = [ChangedPicture.of(labelled.pictures[row], changes[number]) for number, row in chosen]
    whole = labelled.take(np.array([*everything, *(row for _, row in chosen)], int))
    return replace(whole, pictures=[*labelled.pictures, *copies])
