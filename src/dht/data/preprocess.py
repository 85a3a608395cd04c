"""From decoded pixels to what the network sees. Training, prediction and export all follow it."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from dht.core.errors import ImageError
from dht.core.frozen import Frozen
from dht.core.geometry import Roi
from dht.core.presets import CELL
from dht.data.decode import MAX_PIXELS, within_memory

Depth = Literal["uint8", "uint16", "float32"]
Side = Annotated[int, Field(gt=0, multiple_of=CELL)]
DEPTH_WORDS = {"uint8": "8-bit", "uint16": "16-bit", "float32": "floating-point"}
LUMA = (0.299, 0.587, 0.114)
CLIP = (-1.0, 2.0)  # a whole training range to each side of it
MAX_TILE = 21  # cells a side; whole windows in every stage
OVERLAP = 2  # cells, so that each is taken from a tile that shows its neighbours too
SIZE_SLACK, SHAPE_SLACK = 1.5, 1.3  # how far beyond the training images another may be


class Sizes(Frozen):
    """The least and the greatest among the training images."""

    height: tuple[int, int]
    width: tuple[int, int]
    aspect: tuple[float, float]  # width over height

    def limits(self) -> dict[str, tuple[float, float]]:
        slacks = {"height": SIZE_SLACK, "width": SIZE_SLACK, "aspect": SHAPE_SLACK}
        return {
            name: (getattr(self, name)[0] / slack, getattr(self, name)[1] * slack)
            for name, slack in slacks.items()
        }


def measures(height: int, width: int, colour: float) -> dict[str, float]:
    """What the decision rule asks of an image itself."""
    return {"height": height, "width": width, "aspect": width / height, "colour": colour}


class Preprocessing(Frozen):
    depth: Depth
    channels: Literal[1, 3]
    low: float  # the value that becomes 0
    high: float  # the value that becomes 1
    height: Side  # of the canvas, to which the whole image is resized
    width: Side
    oversample: tuple[int, int] = (1, 1)  # samples down and across that make one canvas pixel
    region: Roi | None = None

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        down, across = self.oversample
        if (
            self.high <= self.low
            or not 0 < self.height * down * self.width * across <= 2 * MAX_PIXELS
        ):
            raise ValueError("the range or the canvas is impossible")
        return self

    def canvas(self, pixels: np.ndarray, name: str | None = None) -> np.ndarray:
        """float32 (height, width, channels), with the training range mapped to 0..1."""
        name = name or "the image"
        if pixels.dtype != self.depth:
            raise ImageError(
                f"{name} is {DEPTH_WORDS[pixels.dtype.name]}, but the model was trained on "
                f"{DEPTH_WORDS[self.depth]} images. Save it as those were saved."
            )
        if region := self.region:
            if not region.fits(*pixels.shape[:2]):
                raise ImageError(f"{name} is too small to hold the model's region of interest.")
            pixels = pixels[region.slices]
        with within_memory(name):
            return self._resized(pixels)

    def changed(self, pixels: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Only what the canvas shows. A turn of the whole image would empty a small region."""
        if not self.region:
            return change(pixels)
        pixels = pixels.copy()
        pixels[self.region.slices] = change(pixels[self.region.slices].copy())
        return pixels

    def _resized(self, pixels: np.ndarray) -> np.ndarray:
        x: np.ndarray = pixels.astype(np.float32)
        if x.shape[2] > self.channels:
            x = cv2.transform(x, np.array([LUMA], np.float32))
        # Bilinear, then box averages: no pixel is skipped, and every ONNX engine can do the same.
        down, across = self.oversample
        if x.shape[:2] != (self.height * down, self.width * across):
            x = cv2.resize(x, (self.width * across, self.height * down))
        if down * across > 1:
            x = cv2.resize(x, (self.width, self.height), interpolation=cv2.INTER_AREA)
        x = x.reshape(self.height, self.width, -1)
        x -= np.float32(self.low)
        x *= np.float32(1 / (self.high - self.low))
        x.clip(*CLIP, out=x)
        return x.repeat(self.channels, 2) if x.shape[2] < self.channels else x

    def colour(self, pixels: np.ndarray) -> float:
        """The most that one pixel's channels differ, as a share of the intensity range.

        `decode` leaves three channels only where they differ, which is all that a model in
        colour needs to know.
        """
        if pixels.shape[2] == 1 or self.channels == 3:
            return float(pixels.shape[2] == 3)
        red, green, blue = cv2.split(pixels)
        apart = max(cv2.norm(green, other, cv2.NORM_INF) for other in (red, blue))
        return apart / (self.high - self.low)

    @property
    def black(self) -> float:
        """Where no light at all lies on a canvas."""
        return -self.low / (self.high - self.low)

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, as OpenCV takes them."""
        return self.width, self.height

    @property
    def grid(self) -> tuple[int, int]:
        return self.height // CELL, self.width // CELL

    @property
    def tile_shape(self) -> tuple[int, int, int]:
        rows, cols = (spans(cells)[0][0].stop * CELL for cells in self.grid)
        return rows, cols, self.channels

    def tiles(self) -> Iterator[tuple[tuple[slice, slice], ...]]:
        """For each tile, in cells: where it lies, the part that is kept, and where that goes."""
        for down in spans(self.grid[0]):
            for across in spans(self.grid[1]):
                yield tuple(zip(down, across, strict=True))

    def area(self, height: int, width: int) -> Roi:
        """The part of an image of this size that the canvas shows."""
        return self.region or Roi(x=0, y=0, width=width, height=height)


def spans(cells: int) -> list[tuple[slice, slice, slice]]:
    """One axis of `Preprocessing.tiles`: equal tiles that overlap, each cell kept exactly once."""
    count = max(1, -(-(cells - OVERLAP) // (MAX_TILE - OVERLAP)))
    length = -(-(cells + OVERLAP * (count - 1)) // count)
    starts = [index * (cells - length) // max(1, count - 1) for index in range(count)]
    seams = [0, *((a + length + b) // 2 for a, b in pairwise(starts)), cells]
    return [
        (slice(start, start + length), slice(begin - start, end - start), slice(begin, end))
        for start, begin, end in zip(starts, seams, seams[1:], strict=False)
    ]
