"""Looks close about the regions, where their own warmth would hide a tail or a second defect."""

import cv2
import numpy as np

from dht.core.presets import PATCH
from dht.runtime.regions.blobs import HALO, Blob, grown, pieces, within
from dht.runtime.regions.contrast import less_surroundings, noise_of

RIM = 4  # pixels about a region that are its own
LENGTH, DIRECTIONS = 15, 8  # of the lines that are looked for
CLEAR = 5.5  # noise levels
PLAIN = 0.5  # of the surroundings, at least. A large defect must not count as their noise
NEAR = (HALO + 1) * PATCH


def _strokes() -> list[np.ndarray]:
    """Filters for a spot, and for a line in each direction."""
    down, across = np.indices((LENGTH, LENGTH)) - LENGTH // 2
    turns = np.exp(1j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS)
    lines = [(1.2 - np.abs(((across + 1j * down) / turn).imag)).clip(0) for turn in turns]
    spot = np.exp(-(down**2 + across**2) / 4)
    return [(each / each.sum()).astype(np.float32) for each in (spot, *lines)]


STROKES = _strokes()


def beside(canvas: np.ndarray, is_found: np.ndarray) -> list[Blob]:
    """What stands out near the pixels that are found, and is none of them."""
    found = []
    for window, is_near in pieces(grown(is_found, NEAR), PATCH):
        is_own = grown(np.ascontiguousarray(is_found[window]), RIM)
        if not (is_near := is_near & ~is_own).any():
            continue
        apart = less_surroundings(canvas[window], is_own) * ~is_own[..., None]
        contrast = np.zeros(is_own.shape, np.float32)
        for stroke in STROKES:
            strength = np.atleast_3d(np.abs(cv2.filter2D(apart, -1, stroke))).sum(2)
            noise = noise_of(strength[~is_own], PLAIN)
            np.maximum(contrast, strength / noise, out=contrast)
        for place, mask in pieces(is_near & (contrast > CLEAR)):
            found.append(Blob(within(place, window), mask - np.float32(0.5), mask, is_exact=True))
    return found
