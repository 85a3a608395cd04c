"""Keeps images with their targets, since making them costs more than learning from them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

REUSE = 5  # times that an image is drawn, on average


class Pool:
    """`make(turn)` gives a new batch, as tensors with a row for each image.

    One is added at each draw until the pool is full. From then on, every fifth draw replaces the
    oldest. The pool holds `batches` of them, or as many as fit in `room` bytes, in 16 bits.
    """

    def __init__(self, make: Callable[[int], Sequence[Tensor]], batches: int, room: float) -> None:
        self.make, self.batches, self.room = make, batches, room
        self.stored: list[Tensor] = []  # each is (batches, rows, ...)
        self.made = self.drawn = 0

    def draw(self) -> list[Tensor]:
        """A batch of random rows, none of them twice."""
        if self.made < self.batches or self.drawn % REUSE == 0:
            self._add(self.make(self.made))
        self.drawn += 1
        rows, filled = self.stored[0].shape[1], min(self.made, self.batches)
        chosen = torch.randperm(filled * rows)[:rows]
        return [each.flatten(0, 1)[chosen].float() for each in self.stored]

    def _add(self, batch: Sequence[Tensor]) -> None:
        batch = [each.half() for each in batch]
        if not self.stored:
            fitting = int(self.room / sum(each.nbytes for each in batch))
            self.batches = max(1, min(self.batches, fitting))
            self.stored = [each.new_empty(self.batches, *each.shape) for each in batch]
        for stored, new in zip(self.stored, batch, strict=True):
            stored[self.made % self.batches] = new
        self.made += 1
