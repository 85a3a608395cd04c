"""The images that the decoder learns from, and random crops of their features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dht.core.parallel import ordered_map
from dht.data.survey import Picture
from dht.training.drawings import DrawnAs, Targets
from dht.training.features import Features
from dht.training.labelled import ChangedPicture, Labelled, WarpedPicture

COPIES, COPIED_PIXELS = 12, 400e6  # warped copies of each drawn image; and canvas pixels in all
SIDE = 7  # cells
ON_DEFECT = 0.45  # of the crops


@dataclass(frozen=True)
class Example:
    picture: Picture
    row: int  # its own, or its original's
    targets: Targets


class Batch(NamedTuple):
    cells: Tensor
    patches: Tensor
    marks: Tensor
    boxes: Tensor


def examples_of(
    features: Features, labelled: Labelled, kinds: DrawnAs, anomalies: Tensor | None
) -> list[Example]:
    canvas, pictures = features.preprocessing, labelled.pictures

    def example(job: tuple[Picture, int]) -> Example:
        picture, row = job
        hint = (
            anomalies[row].numpy() if anomalies is not None and picture is pictures[row] else None
        )
        return Example(picture, row, Targets.of(picture, labelled, kinds, canvas, hint))

    def is_moved(picture: Picture) -> bool:
        """Its drawing no longer fits it."""
        return isinstance(picture, ChangedPicture) and picture.change.kind == "position"

    jobs: list[tuple[Picture, int]] = [
        (pictures[r], r)
        for r in np.flatnonzero(~labelled.is_good).tolist()
        if not is_moved(pictures[r])
    ]
    found = [e for e in ordered_map(example, jobs) if not np.isnan(e.targets.marks).all()]
    drawn = [e.row for e in found if not labelled.is_copy[e.row] and e.targets.is_whole]
    jobs = [(WarpedPicture.of(pictures[row], n), row) for n in range(COPIES) for row in drawn]
    found += ordered_map(example, jobs[: int(COPIED_PIXELS / canvas.height / canvas.width)])
    if goods := np.flatnonzero(labelled.is_good).tolist():
        blank = example((pictures[goods[0]], goods[0])).targets
        found += (Example(pictures[row], row, blank) for row in goods)
    return found


class Crops:
    """Some lie on a defect, of each class equally often. The others lie anywhere."""

    def __init__(self, features: Features, examples: list[Example]) -> None:
        self.features, self.examples, self.rng = features, examples, np.random.default_rng(0)
        self.grid = np.array(features.preprocessing.grid)
        self.size = np.minimum(self.grid, SIDE)
        by_class: dict[int, list[tuple[Example, np.ndarray]]] = {}
        for example in examples:
            for number, is_in in enumerate(example.targets.positives):
                if is_in.any():
                    by_class.setdefault(number, []).append((example, np.argwhere(is_in) // 2))
        self.by_class = list(by_class.values())

    def _place(self) -> tuple[Example, np.ndarray]:
        rng = self.rng
        if self.by_class and rng.random() < ON_DEFECT:
            among = self.by_class[rng.integers(len(self.by_class))]
            example, cells = among[rng.integers(len(among))]
            cell = cells[rng.integers(len(cells))]
        else:
            example, cell = self.examples[rng.integers(len(self.examples))], rng.integers(self.grid)
        return example, (cell - rng.integers(self.size)).clip(0, self.grid - self.size)

    def batch(self, count: int) -> tuple[Batch, np.ndarray]:
        """And each crop's row."""
        stored, marks, boxes, rows = [], [], [], []
        for example, corner in (self._place() for _ in range(count)):
            (top, left), (bottom, right) = corner, corner + self.size
            stored.append(self.features.band(example.picture, top, bottom)[:, left:right])
            marks.append(example.targets.marks[:, 2 * top : 2 * bottom, 2 * left : 2 * right])
            boxes.append(example.targets.boxes[2 * top : 2 * bottom, 2 * left : 2 * right])
            rows.append(example.row)
        wanted = (torch.from_numpy(np.stack(each)) for each in (marks, boxes))
        return Batch(*self.features.unpacked(stored), *wanted), np.array(rows)
