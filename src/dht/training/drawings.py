"""The boxes and outlines of the training images, on the canvas."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from dht.core.geometry import Box
from dht.core.presets import PATCH
from dht.core.sample import Annotation
from dht.data.names import match
from dht.data.outlines import draw
from dht.data.preprocess import Preprocessing
from dht.data.survey import Picture
from dht.training.labelled import Labelled, WarpedPicture

DrawnAs = dict[str, Literal["outlines", "boxes"]]
LEAST_OUTLINES = 5  # from which a class is learnt as outlines, though it has more boxes
CENTRAL = 0.3  # of a box's side, to either side of its middle
MARKED = 0.25  # the share of a patch from which a defect surely lies in it


def shapes_of(picture: Picture, labelled: Labelled) -> list[tuple[str, Annotation]]:
    """Each drawn defect's class. A class that is the label of no image is drawn all the same."""
    if picture.sample.label == labelled.good:
        return []
    drawn = (each for each in picture.sample.annotations if each.shape)
    named = ((match(each.label, labelled.classes) or each.label, each) for each in drawn)
    return [(name, each) for name, each in named if name != labelled.good]


def has_shapes(labelled: Labelled) -> bool:
    return any(shapes_of(picture, labelled) for picture in labelled.pictures)


def drawn_as(labelled: Labelled, preprocessing: Preprocessing) -> DrawnAs:
    """A blank mask draws nothing, and neither does a shape outside the region of interest."""
    counts = Counter[tuple[str, bool]]()
    for picture in labelled.originals().pictures:
        for name, annotation in shapes_of(picture, labelled):
            kind = name, isinstance(annotation.shape, Box)
            if counts[kind] < LEAST_OUTLINES and coverage(annotation, picture, preprocessing).any():
                counts[kind] += 1
    return {
        name: "outlines" if counts[name, False] >= counts[name, True] else "boxes"
        for name in sorted({name for name, _ in counts})
    }


def coverage(annotation: Annotation, picture: Picture, preprocessing: Preprocessing) -> np.ndarray:
    """The share of each canvas pixel that it covers, in 255ths."""
    area, size = preprocessing.area(picture.height, picture.width), preprocessing.size
    mask: np.ndarray = (
        draw(annotation, picture.height, picture.width)[area.slices].view(np.uint8) * 255
    )
    how = (
        cv2.INTER_AREA
        if mask.shape[0] >= size[1] and mask.shape[1] >= size[0]
        else cv2.INTER_LINEAR
    )
    mask = cv2.resize(mask, size, interpolation=how)
    return picture.warp(mask) if isinstance(picture, WarpedPicture) else mask


@dataclass(frozen=True)
class Targets:
    """What the decoder should say of one image, on the grid of patches."""

    marks: np.ndarray  # (drawn classes, rows, columns): 0 to 1, and NaN where nobody has said
    boxes: np.ndarray  # (rows, columns, 5): the class, or -1; and the reach to the box's sides

    @property
    def is_whole(self) -> bool:
        """Whether everything in the image was drawn as exactly as its class is learnt."""
        return not np.isnan(self.marks).any()

    @property
    def positives(self) -> np.ndarray:
        """(drawn classes, rows, columns)."""
        numbers = np.arange(len(self.marks))[:, None, None]
        return (self.marks > 0.5) | (self.boxes[..., 0] == numbers)

    @classmethod
    def of(
        cls,
        picture: Picture,
        labelled: Labelled,
        kinds: DrawnAs,
        preprocessing: Preprocessing,
        anomalies: np.ndarray | None,
    ) -> Targets:
        """Where a defect is only known to lie somewhere, it is taken to be the most anomalous."""
        rows, cols = preprocessing.height // PATCH, preprocessing.width // PATCH
        marks, names = np.zeros((len(kinds), rows, cols), np.float32), list(kinds)
        boxes, shapes = np.full((rows, cols, 5), -1, np.float32), shapes_of(picture, labelled)

        def somewhere(name: str, place: np.ndarray) -> None:
            marks[:, place & ~marks.any(0) & (boxes[..., 0] < 0)] = np.nan
            if anomalies is not None and place.any() and anomalies[place].max() > 1:
                hottest = place & (anomalies == anomalies[place].max())
                marks[:, hottest] = np.array([each == name for each in names])[:, None]

        vague, rectangles = [], []
        for name, annotation in shapes:
            covered = coverage(annotation, picture, preprocessing)
            share = covered.reshape(rows, PATCH, cols, PATCH).mean((1, 3)) / 255
            if not share.any():
                continue
            if kinds[name] == "boxes":
                pieces = cv2.connectedComponentsWithStats(
                    (covered > covered.max() // 2).view(np.uint8)
                )[2][1:, :4]
                rectangles += [(names.index(name), piece) for piece in pieces]
            elif isinstance(annotation.shape, Box):
                vague.append((name, share > 0))
            else:
                sure = min(MARKED, np.median(share[share > 0]))
                marks[names.index(name)] = np.fmax(
                    marks[names.index(name)], (share / sure).clip(0, 1)
                )
        for number, rectangle in sorted(rectangles, key=lambda each: -each[1][2] * each[1][3]):
            _assign(boxes, number, np.array(rectangle) / PATCH)
        is_drawn = marks.any() or vague or rectangles
        if not is_drawn and picture.sample.label != labelled.good:
            vague.append((picture.sample.label, np.ones((rows, cols), bool)))
        for name, place in vague:
            somewhere(name, place)
        return cls(marks, boxes)


def _assign(boxes: np.ndarray, number: int, rectangle: np.ndarray) -> None:
    """The patches about a box's middle answer for it; at least one does."""
    x, y, width, height = rectangle
    down, across = np.indices(boxes.shape[:2]) + 0.5
    is_central = np.abs(across - x - width / 2) <= max(0.5, CENTRAL * width)
    is_central &= np.abs(down - y - height / 2) <= max(0.5, CENTRAL * height)
    reach = across - x, down - y, x + width - across, y + height - down
    boxes[is_central] = np.stack([np.full_like(down, number), *reach], -1)[is_central]
