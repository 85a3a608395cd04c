"""The training images, with their classes, parts and validation folds."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dht.data.survey import Picture


@dataclass(frozen=True)
class Labelled:
    pictures: list[Picture]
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
    def validated(self) -> np.ndarray:
        """The rows that some fold validates on."""
        return np.flatnonzero(self.held.any(1))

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

    def take(self, rows: np.ndarray) -> "Labelled":
        pictures = [self.pictures[row] for row in rows]
        return replace(self, pictures=pictures, parts=self.parts[rows], held=self.held[rows])

    def first_fold(self) -> "Labelled":
        return replace(self, held=self.held[:, :1])

    def at_most(self, count: int) -> np.ndarray:
        """Rows of up to `count` pictures, thinning the largest classes first.

        Pictures are in the order of their digests, so the first of a class are a random few.
        """
        labels = self.labels.numpy()
        rank = np.empty(len(labels), int)
        for label in np.unique(labels):
            rank[labels == label] = np.arange((labels == label).sum())
        return np.sort(np.argsort(rank, kind="stable")[:count])
