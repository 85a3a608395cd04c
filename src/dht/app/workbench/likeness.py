"""Groups of like images. A job works them out, and the service reads its file."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dht.app.workbench import features
from dht.app.workbench.features import Describer, Features
from dht.app.workbench.images import Images

WIDTH = 64  # of a point
MAX_GROUPS, FITTED = 48, 5000  # groups, and the images that they are found among
WAITING, BROKEN = -1, -2  # in place of a group


@dataclass(frozen=True)
class Likeness:
    """A row for each image."""

    ids: np.ndarray
    groups: np.ndarray  # numbered from the most unusual
    unusual: np.ndarray
    points: np.ndarray  # like images lie near each other
    sizes: np.ndarray

    @property
    def aspect(self) -> float:
        width, height = self.sizes[self.groups >= 0].T
        return float(np.median(width / height)) if len(width) else 1

    @classmethod
    def unknown(cls, images: Images) -> Likeness:
        count = len(images.ids)
        return cls(
            *(np.array(images.ids, "S20"), np.full(count, WAITING), np.zeros(count, np.float32)),
            *(np.zeros((count, WIDTH), np.float32), np.zeros((count, 2), np.int32)),
        )

    @classmethod
    def read(cls, images: Images) -> Likeness:
        """What the last job found, in the rows that the images have now."""
        likeness, stored = cls.unknown(images), features.read_arrays(file_of(images.root))
        if stored:
            _, ours, theirs = np.intersect1d(likeness.ids, stored["ids"], True, True)
            for name, array in vars(likeness).items():
                array[ours] = stored[name][theirs]
        return likeness


def file_of(root: Path) -> Path:
    return features.cache_of(root) / "groups.npz"


def arrange(images: Images, describer: Describer) -> None:
    for so_far in features.describe(images, describer):
        features.write_arrays(file_of(images.root), grouped(images, so_far))


def _centres(points: np.ndarray, count: int) -> np.ndarray:
    if count == 1:  # OpenCV would take a lone point for a column of numbers
        return points[:1]
    cv2.setRNGSeed(0)
    rounds = cv2.TERM_CRITERIA_MAX_ITER, 20, 0
    return cv2.kmeans(points, count, np.empty(0, np.int32), rounds, 3, cv2.KMEANS_PP_CENTERS)[2]


def grouped(images: Images, known: Features) -> Likeness:
    likeness, rows = Likeness.unknown(images), known.described
    likeness.groups[known.keys != b""] = BROKEN
    likeness.unusual[:], likeness.sizes[:] = known.unusual, known.sizes
    if not len(rows):
        return likeness
    vectors, unusual = known.vectors[rows].astype(np.float32), known.unusual[rows]
    vectors -= vectors.mean(0)
    # Rare defects must get groups of their own, so the most unusual images are always among these.
    some = np.random.default_rng(0).permutation(len(rows))[:FITTED]
    some = np.union1d(some, np.argsort(-unusual)[: FITTED // 5])
    axes = np.linalg.eigh(vectors[some].T @ vectors[some])[1][:, : -WIDTH - 1 : -1]
    points = likeness.points[rows] = vectors @ axes
    count = min(MAX_GROUPS, round(0.6 * len(rows) ** 0.5), len(np.unique(points[some], axis=0)))
    centres = _centres(points[some], count)
    nearest = (np.square(centres).sum(1) - 2 * points @ centres.T).argmin(1)
    _, groups = np.unique(nearest, return_inverse=True)
    typical = np.bincount(groups, unusual) / np.bincount(groups)
    likeness.groups[rows] = np.argsort(np.argsort(-typical))[groups]
    return likeness
