"""Defects on the canvas, before they are measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dht.core.geometry import Roi
from dht.core.presets import PATCH
from dht.runtime.regions.measure import Placed

type Window = tuple[slice, slice]
GAP = np.ones((9, 9), np.uint8)  # pieces that lie nearer than this are one defect
HALO = 2  # patches about a defect that it warms too
MEASURED_PIXELS = 192 * 192  # a mask is enlarged towards the image's own pixels up to this
MOST = 100  # regions in one image


@dataclass(frozen=True)
class Blob:
    window: Window  # of the canvas
    field: np.ndarray  # above 0 within the defect, and smooth, so that it can be enlarged
    outer: np.ndarray  # True as far as the defect may reach
    is_exact: bool  # or else it is only as fine as the patches

    def patches(self, grid: tuple[int, ...]) -> np.ndarray:
        """How many of its pixels lie in each patch."""
        (rows, cols), counts = self.window, np.zeros(grid, int)
        top, left = rows.start // PATCH, cols.start // PATCH
        margins = rows.start % PATCH, -rows.stop % PATCH, cols.start % PATCH, -cols.stop % PATCH
        mask = cv2.copyMakeBorder((self.field > 0).view(np.uint8), *margins, cv2.BORDER_CONSTANT)
        running = cv2.integral(mask)[::PATCH, ::PATCH]
        sums = running[1:, 1:] - running[:-1, 1:] - running[1:, :-1] + running[:-1, :-1]
        counts[top : top + sums.shape[0], left : left + sums.shape[1]] = sums
        return counts

    def reaching(self, others: Sequence[Blob]) -> Blob:
        """The same defect, which may reach as far as these do."""
        rows, cols = (
            slice(min(side.start for side in sides), max(side.stop for side in sides))
            for sides in zip(*(blob.window for blob in (self, *others)), strict=True)
        )
        outer = np.zeros((rows.stop - rows.start, cols.stop - cols.start), bool)
        field, back = outer - np.float32(1), (slice(-rows.start, 0), slice(-cols.start, 0))
        field[within(self.window, back)] = self.field
        for blob in (self, *others):
            outer[within(blob.window, back)] |= blob.outer
        return Blob((rows, cols), field, outer, self.is_exact)

    def placed(self, area: Roi, zoom: np.ndarray) -> Placed:
        """In an image whose `area` the canvas shows."""
        corner = (area.x, area.y) + zoom * (self.window[1].start, self.window[0].start)
        extent, scale = zoom * self.field.shape[::-1], math.sqrt(zoom.prod())
        pixel = min(scale, max(1, math.sqrt(extent.prod() / MEASURED_PIXELS)))
        shape = np.maximum(1, (extent / pixel).round()).astype(int)
        resized = cv2.resize(self.field, shape.tolist())
        return Placed(resized >= min(1e-6, resized.max()), tuple(corner), tuple(extent / shape))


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
    edges, nesting = cv2.findContours(linked, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer = [(cv2.boundingRect(e), e[0, 0]) for at, e in enumerate(edges) if nesting[0, at, 3] < 0]
    outer.sort(key=lambda each: -each[0][2] * each[0][3])
    for (x, y, width, height), (across, down) in outer[: 4 * MOST]:
        window = around((slice(y, y + height), slice(x, x + width)), margin, mask.shape)
        filled = linked[window].copy()
        seed = int(across - window[1].start), int(down - window[0].start)
        cv2.floodFill(filled, None, seed, 2, flags=8)
        yield window, (filled == 2) & mask[window]
