"""Places in an image, in its upright pixels."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from pydantic import Field

from dht.core.frozen import Frozen

Point: TypeAlias = tuple[float, float]  # x, y


class Roi(Frozen):
    """A region of interest."""

    x: int = Field(ge=0)
    y: int = Field(ge=0)
    width: int = Field(gt=0)
    height: int = Field(gt=0)

    def fits(self, height: int, width: int) -> bool:
        return self.x + self.width <= width and self.y + self.height <= height


@dataclass(frozen=True)
class Box:
    """Edges, not pixel centres: the first pixel is 0, 0, 1, 1."""

    x0: float
    y0: float
    x1: float
    y1: float

    @property
    def area(self) -> float:
        return (self.x1 - self.x0) * (self.y1 - self.y0)


@dataclass(frozen=True)
class Polygon:
    """An outline, or with a `stroke` an open line of that thickness, such as a crack's course."""

    points: tuple[Point, ...]
    stroke: float | None = None

    @property
    def area(self) -> float:
        corners = [complex(*point) for point in self.points]
        sides = list(zip(corners, corners[1:] + corners[:1], strict=True))
        if self.stroke is not None:
            return self.stroke * sum(abs(end - start) for start, end in sides[:-1])
        return abs(sum((start.conjugate() * end).imag for start, end in sides)) / 2


@dataclass(frozen=True)
class Runs:
    """A mask as COCO packs it: lengths of unmarked and marked runs in turn, down the columns."""

    height: int
    width: int
    counts: tuple[int, ...]

    @property
    def area(self) -> float:
        return sum(self.counts[1::2])


@dataclass(frozen=True)
class MaskFile:
    """An image whose marked pixels show the defect. It is read when it is needed."""

    path: Path


Shape: TypeAlias = Box | Polygon | Runs | MaskFile
