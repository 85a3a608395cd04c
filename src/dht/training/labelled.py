"""The training images, with their classes, parts and validation folds."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch import Tensor

from dht.core.presets import PATCH
from dht.data.camera import Change
from dht.data.survey import Picture

ZOOM, GAIN = 1.3, 1.3  # the most, either way


@dataclass(frozen=True, kw_only=True)
class ChangedPicture(Picture):
    """A picture under a camera change. Its digest names both, and its other facts are unchanged."""

    original: str  # a digest
    change: Change

    @classmethod
    def of(cls, picture: Picture, change: Change) -> ChangedPicture:
        digest = f"{picture.digest}-{zlib.crc32(change.name.encode()):08x}"
        return cls(**vars(replace(picture, digest=digest)), original=picture.digest, change=change)


@dataclass(frozen=True, kw_only=True)
class WarpedPicture(Picture):
    """A picture whose canvas is mirrored, stretched, moved and lit otherwise, by lot."""

    original: Picture
    number: int  # among that picture's copies

    @classmethod
    def of(cls, picture: Picture, number: int) -> WarpedPicture:
        digest = f"{picture.digest}-warp{number}-{ZOOM}-{GAIN}"
        return cls(**vars(replace(picture, digest=digest)), original=picture, number=number)

    def warp(self, layer: np.ndarray, *, is_lit: bool = False) -> np.ndarray:
        """The same for the canvas and for a mask on it."""
        rng = np.random.default_rng(list(self.digest.encode()))
        size, gain = np.array(layer.shape[1::-1]), GAIN ** rng.uniform(-1, 1)
        zoom = ZOOM ** (rng.uniform(-0.7, 0.7) + rng.uniform(-0.3, 0.3, 2))
        shift = rng.uniform(-0.5, 0.5, 2) * (np.abs(zoom - 1) * size + PATCH / 2)
        zoom *= 1 - 2 * ((self.number + 1) >> np.arange(2) & 1)
        matrix = np.c_[np.diag(zoom), (size - 1) / 2 * (1 - zoom) + shift]
        moved = cv2.warpAffine(layer, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)
        return moved.reshape(layer.shape) * np.float32(gain) if is_lit else moved


def evenly(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `rows`, from end to end."""
    return rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).round().astype(int)]


@dataclass(frozen=True)
class Labelled:
    pictures: list[Picture]  # any changed ones come last
    classes: list[str]
    good: str | None
    parts: np.ndarray
    held: np.ndarray  # (pictures, folds): True where the fold validates on the picture

    @cached_property
    def labels(self) -> Tensor:
        index = {name: number for number, name in enumerate(self.classes)}
        return torch.tensor(
            [index[picture.sample.label] for picture in self.pictures], dtype=torch.long
        )

    @cached_property
    def is_good(self) -> np.ndarray:
        return np.array([picture.sample.label == self.good for picture in self.pictures], bool)

    @cached_property
    def is_copy(self) -> np.ndarray:
        return np.array([isinstance(picture, ChangedPicture) for picture in self.pictures], bool)

    @cached_property
    def good_mask(self) -> Tensor:
        """For each class, 1 or 0."""
        return torch.tensor([float(name == self.good) for name in self.classes])

    @cached_property
    def validated(self) -> np.ndarray:
        """The rows that some fold validates on."""
        return np.flatnonzero(self.held.any(1))

    @cached_property
    def can_validate(self) -> bool:
        """Whether the held-out images can show how well classes are told apart."""
        return len(self.labels[self.validated].unique()) > 1

    @cached_property
    def unseen_by(self) -> np.ndarray:
        """Each picture's fold. One in no fold gets the number of the final fit, which is last."""
        return np.c_[self.held, np.ones(len(self.held), bool)].argmax(1)

    @cached_property
    def parts_per_class(self) -> Tensor:
        pairs = np.unique(np.stack([self.labels.numpy(), self.parts]), axis=1)
        return torch.from_numpy(np.bincount(pairs[0], minlength=len(self.classes))).float()

    @cached_property
    def shares(self) -> Tensor:
        """Each picture's weight when every class weighs the same. They sum to 1."""
        shares = 1 / self.labels.bincount()[self.labels]
        return shares / shares.sum()

    def fit_weights(self) -> Tensor:
        """(pictures, folds + 1): `shares` within each fold's training rows, then within all."""
        trains = torch.from_numpy(np.c_[~self.held, np.ones(len(self.held))]).float()
        sizes = torch.zeros(len(self.classes), trains.shape[1]).index_add_(0, self.labels, trains)
        return trains / sizes[self.labels].clamp_min(1) / len(self.classes)

    def take(self, rows: np.ndarray) -> Labelled:
        pictures = [self.pictures[row] for row in rows]
        return replace(self, pictures=pictures, parts=self.parts[rows], held=self.held[rows])

    def originals(self) -> Labelled:
        return self.take(np.flatnonzero(~self.is_copy))

    def original_rows(self) -> np.ndarray:
        """For each changed picture, the row of its original."""
        row_of = {picture.digest: row for row, picture in enumerate(self.pictures)}
        changed = (each for each in self.pictures if isinstance(each, ChangedPicture))
        return np.array([row_of[picture.original] for picture in changed], int)

    def rows_by_change(self) -> dict[str, np.ndarray]:
        found: dict[str, list[int]] = {}
        for row, picture in enumerate(self.pictures):
            if isinstance(picture, ChangedPicture):
                found.setdefault(picture.change.name, []).append(row)
        return {name: np.array(rows) for name, rows in found.items()}

    def only_fold(self, fold: int) -> Labelled:
        return replace(self, held=self.held[:, fold : fold + 1])

    def at_most(self, count: int) -> np.ndarray:
        """Rows of up to `count` pictures, thinning the largest classes first.

        Pictures are in the order of their digests, so the first of a class are a random few.
        """
        labels = self.labels.numpy()
        rank = np.empty(len(labels), int)
        for label in np.unique(labels):
            rank[labels == label] = np.arange((labels == label).sum())
        return np.sort(np.argsort(rank, kind="stable")[:count])
