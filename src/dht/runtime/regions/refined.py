"""Outlines the classes that were drawn as outlines, with the refiner."""

from collections.abc import Iterator

import cv2
import numpy as np

from dht.core.presets import PATCH
from dht.runtime.engines import Engine
from dht.runtime.regions.blobs import (
    Blob,
    Window,
    bounds,
    enlarged,
    grown,
    in_pixels,
    pieces,
    within,
)

SIDE = 10  # patches that the refiner sees at once; it draws all but the outermost
MARKED = 0.1  # the decoder's probability from which it looks
DOUBT = 1.5  # logits below the edge, to which a defect may reach
LEAST_PIXELS = 4
NOTHING = np.float32(-20)


def view_of(grid: tuple[int, int]) -> tuple[int, int]:
    return min(SIDE, grid[0]), min(SIDE, grid[1])


def refiner_input(pixels: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """From (height, width, channels), and (classes, rows, columns) of the same place."""
    return np.stack([*pixels.transpose(2, 0, 1), *map(enlarged, marks)])


def _views(is_marked: np.ndarray) -> Iterator[tuple[Window, Window]]:
    """Few that cover the marked patches: where each lies, and the part of it that is kept."""
    left, grid = is_marked.copy(), is_marked.shape
    view = view_of((grid[0], grid[1]))

    def span(first: int, axis: int) -> tuple[slice, slice]:
        start = min(max(0, first - 1), grid[axis] - view[axis])
        stop = start + view[axis]
        return slice(start, stop), slice(int(start > 0), view[axis] - (stop < grid[axis]))

    while left.any():
        rows, kept_rows = span(int(left.any(1).argmax()), 0)
        cols, kept_cols = span(int(left[rows][kept_rows].any(0).argmax()), 1)
        left[rows, cols][kept_rows, kept_cols] = False
        yield (rows, cols), (kept_rows, kept_cols)


def outlined(
    canvas: np.ndarray, marks: np.ndarray, refiner: Engine, *, at_least_one: bool
) -> Iterator[tuple[int, Blob]]:
    """Each with its class's number in `marks`."""
    total = marks.sum(0)
    is_marked = grown(total > min(MARKED, total.max() / 2 if at_least_one else 1), 1)
    if not is_marked.any():
        return
    logits = np.full(canvas.shape[:2], NOTHING)
    for view, kept in _views(is_marked):
        drawn = refiner(refiner_input(canvas[in_pixels(view)], marks[:, *view])[None])[0][0, 0]
        logits[in_pixels(view)][in_pixels(kept)] = drawn[in_pixels(kept)]
    window = in_pixels(bounds(is_marked))
    logits.reshape(total.shape[0], PATCH, -1, PATCH).swapaxes(1, 2)[~is_marked] = NOTHING
    logits = logits[window]
    if at_least_one and (highest := cv2.minMaxLoc(logits)[1]) < DOUBT:
        logits += np.float32(DOUBT - highest)

    by_class: dict[int, np.ndarray] = {}
    for place, outer in pieces(logits > -DOUBT):
        blob = Blob(within(place, window), np.where(outer, logits[place], NOTHING), outer, True)
        if (counts := blob.patches(total.shape)).sum() >= LEAST_PIXELS:
            number = int((marks * counts).sum((1, 2)).argmax())
            by_class.setdefault(number, np.zeros(logits.shape, bool))[place] |= outer
    for number, mask in by_class.items():
        for place, outer in pieces(mask, bridge=True):
            field = np.where(outer, logits[place], np.float32(-DOUBT))
            yield number, Blob(within(place, window), field, outer, is_exact=True)
