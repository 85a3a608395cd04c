"""Defects on the canvas, before they are measured."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from dht.core.presets import PATCH

Window = tuple[slice, slice]
GAP = np.ones((9, 9), np.uint8)  # pieces that lie nearer than this are one defect
MOST = 100  # regions in one image


@dataclass(frozen=True)
class Blob:
    window: Window  # of the canvas
    field: np.ndarray  # above 0 within the defect, and smooth, so that it can be enlarged
    outer: np.ndarray  # True as far as the defect may reach
    is_exact: bool  # or else it is only as fine as the patches

    def patches(self, grid: tuple[int, ...]) -> np.ndarray:
        """How many of its pixels lie in each patch."""
        rows, cols = (
            (at + side.start) // PATCH
            for at, side in zip(np.nonzero(self.field > 0), self.window, strict=True)
        )
        return np.bincount(rows * grid[1] + cols, minlength=grid[0] * grid[1]).reshape(grid)


def around(window: Window, margin: int, shape: tuple[int, ...]) -> Window:
    rows, cols = (
        slice(max(0, side.start - margin), min(most, side.stop + margin))
        for side, most in zip(window, shape, strict=False)
    )
    return rows, cols


def within(inner: Window, outer: Window) -> Window:
    """`inner`, which is counted from the corner of `outer`, as `outer` itself is counted."""
    rows, cols = (
        slice(a.start + b.start, a.stop + b.start) for a, b in zip(inner, outer, strict=True)
    )
    return rows, cols


def in_pixels(window: Window) -> Window:
    rows, cols = (slice(side.start * PATCH, side.stop * PATCH) for side in window)
    return rows, cols


def bounds(mask: np.ndarray) -> Window:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(y, y + height), slice(x, x + width)


def enlarged(patches: np.ndarray) -> np.ndarray:
    return cv2.resize(patches, None, fx=PATCH, fy=PATCH)


def grown(mask: np.ndarray, steps: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * steps + 1,) * 2, np.uint8)).view(bool)


def pieces(
    mask: np.ndarray, margin: int = 0, *, bridge: bool = False
) -> Iterator[tuple[Window, np.ndarray]]:
    """The connected ones, largest first: each one's window, and its mask in that window."""
    linked = cv2.dilate(mask.view(np.uint8), GAP) if bridge else mask.view(np.uint8)
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats(linked)
    for number in (1 + np.argsort(-boxes[1:, 4], kind="stable")[: 4 * MOST]).tolist():
        x, y, width, height = boxes[number, :4].tolist()
        window = around((slice(y, y + height), slice(x, x + width)), margin, mask.shape)
        yield window, (numbers[window] == number) & mask[window]
