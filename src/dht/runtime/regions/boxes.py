"""Finds the classes that were drawn as boxes."""

from collections.abc import Iterator

import cv2
import numpy as np

from dht.core.presets import PATCH
from dht.runtime.regions.blobs import MOST

LEAST, SAME, AGREEING = 0.08, 0.4, 0.7  # a probability; and two overlaps, as IoU
CANDIDATES = 3000


def boxed(
    marks: np.ndarray, reach: np.ndarray, *, at_least_one: bool
) -> Iterator[tuple[int, float, np.ndarray]]:
    """Each box's class number, its score, and x0, y0, x1, y1 on the canvas; the surest first.

    A box is the mean of all that agree with the best of them.
    """
    found = np.flatnonzero(marks >= min(LEAST, marks.max() if at_least_one else 1))
    found = found[np.argsort(-marks.ravel()[found], kind="stable")[:CANDIDATES]]
    classes, rows, cols = np.unravel_index(found, marks.shape)
    scores, centres = marks[classes, rows, cols], np.stack([cols, rows, cols, rows], 1) + 0.5
    corners = centres + reach[:, rows, cols].T * (-1, -1, 1, 1)
    corners = corners.clip(0, np.tile(marks.shape[:0:-1], 2)) * PATCH
    sides = corners[:, 2:] - corners[:, :2]
    rectangles = np.c_[corners[:, :2], sides]
    kept = cv2.dnn.NMSBoxesBatched(rectangles.tolist(), scores.tolist(), classes.tolist(), 0, SAME)
    for best in list(kept)[:MOST]:
        low, high = np.maximum(corners, corners[best]), np.minimum(corners, corners[best])
        common = (high[:, 2:] - low[:, :2]).clip(0).prod(1)
        agrees = common >= AGREEING * (sides.prod(1) + sides[best].prod() - common)
        weights = agrees * (classes == classes[best]) * scores.astype(float) ** 2 + 1e-60
        yield int(classes[best]), float(scores[best]), weights @ corners / weights.sum()
