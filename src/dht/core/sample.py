"""What a data set is, whichever way it lay on disk."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from dht.core.geometry import Shape

Split = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Annotation:
    """One thing that somebody marked in an image."""

    label: str
    shape: Shape | None = None  # None for a tag on the whole image
    # The width and height that the shape's coordinates span: the image's as the tool stated them,
    # or 1 by 1 for fractions. None where they are the upright image's own pixels.
    size: tuple[float, float] | None = None


@dataclass(frozen=True)
class Sample:
    path: Path
    label: str
    split: Split | None = None
    group: str | None = None  # images of one group show the same part
    annotations: tuple[Annotation, ...] = ()


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    layout: str  # in words, such as "class folders"
    notes: tuple[str, ...] = ()  # what the user should know about how it was read
    source: str | None = None  # the path that it was read from
