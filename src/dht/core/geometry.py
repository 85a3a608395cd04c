"""Places in an image, in its upright pixels."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from dht.core.frozen import Frozen

type Point = tuple[float, float]  # x, y


class Roi(Frozen):
    """A region of interest."""

    x: int = Field(ge=0)
    y: int = Field(ge=0)
    width: int = Field(gt=0)
    height: int = Field(gt=0)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    def fits(self, height: int, width: int) -> bool:
        return self.x + self.width <= width and self.y + self.height <= height


def _check_finite(numbers: Iterable[float]) -> None:
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a coordinate is not a finite number")


@dataclass(frozen=True)
class Box:
    """Edges, not pixel centres: the first pixel is 0, 0, 1, 1."""

    x0: float
    y0: float
    x1: float
    y1: float

    @classmethod
    def between(cls, x0: float, y0: float, x1: float, y1: float) -> Box:
        """From any two opposite corners."""
        _check_finite((x0, y0, x1, y1))
        return cls(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))

    @classmethod
    def around(cls, x: float, y: float, width: float, height: float) -> Box:
        return cls.between(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    @property
    def area(self) -> float:
        return (self.x1 - self.x0) * (self.y1 - self.y0)

    @property
    def outline(self) -> Polygon:
        return Polygon.of([self.x0, self.y0, self.x1, self.y0, self.x1, self.y1, self.x0, self.y1])


@dataclass(frozen=True)
class Polygon:
    """An outline, or with a `stroke` an open line of that thickness, such as a crack's course."""

    points: tuple[Point, ...]
    stroke: float | None = None

    @classmethod
    def of(cls, numbers: Sequence[float]) -> Polygon:
        """From x, y, x, y and so on."""
        _check_finite(numbers)
        return cls(tuple(zip(numbers[::2], numbers[1::2], strict=True)))

    @property
    def bounds(self) -> Box:
        xs, ys = zip(*self.points, strict=True)
        half = (self.stroke or 0) / 2
        return Box(min(xs) - half, min(ys) - half, max(xs) + half, max(ys) + half)


@dataclass(frozen=True)
class Runs:
    """A mask as COCO packs it: lengths of unmarked and marked runs in turn, down the columns."""

    height: int
    width: int
    counts: tuple[int, ...]


@dataclass(frozen=True)
class MaskFile:
    """An image whose marked pixels show the defect. It is read when it is needed."""

    path: Path
    value: int | None = None  # that marks this class; None for any but zero


type Shape = Box | Polygon | Runs | MaskFile
