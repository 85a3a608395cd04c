"""Compares pictures by their finest texture, which only shots of one part share."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from scipy import fft

from dht.data.survey import Picture

SHIFT = 4  # pixels of the grain by which a part may move between shots
ENOUGH = 12  # pictures, from which their mean shows the sensor and the fixture, and no one part
RIVAL, LEAD = 4, 0.2  # a match stands out if it leads the fourth best by this much
BLOCK = 512


class Grains:
    def __init__(self, pictures: Sequence[Picture]) -> None:
        self.pictures = pictures
        some = pictures[:: -(-len(pictures) // 200)]
        self.shared = np.mean([p.grain for p in some], 0, np.float32) * (len(some) >= ENOUGH)
        self._spectrum = lru_cache(BLOCK)(lambda index: fft.rfft2(self._own(index)))

    def _own(self, index: int, step: int = 1) -> np.ndarray:
        own = (self.pictures[index].grain - self.shared)[::step, ::step]
        return own / (np.linalg.norm(own) + 1e-9)

    def alike(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Each pair's correlation, at the best small shift."""
        near = np.ix_(*[range(-SHIFT, SHIFT + 1)] * 2)
        pairs = zip(one.tolist(), other.tolist(), strict=True)
        products = (self._spectrum(a) * self._spectrum(b).conj() for a, b in pairs)
        return np.array([fft.irfft2(product)[near].max() for product in products])

    def outstanding(self, count: int) -> Iterator[tuple[int, int]]:
        """Pictures after the first `count`, numbered from 0, each with the one among those first
        that it matches far better than the rest."""
        rows = np.stack([self._own(index, step=2).ravel() for index in range(len(self.pictures))])
        for start in range(count, len(rows), BLOCK):
            alike = rows[start : start + BLOCK] @ rows[:count].T
            rival = np.partition(alike, -RIVAL)[:, -RIVAL] if count >= RIVAL else LEAD
            for row in np.flatnonzero(alike.max(1) > rival + LEAD).tolist():
                yield start - count + row, int(alike[row].argmax())
