"""Outlines a defect that nobody drew, by how its pixels stand out from those about it."""

from statistics import NormalDist

import cv2
import numpy as np

from dht.core.presets import PATCH
from dht.runtime.regions.blobs import Blob, Window, around, bounds, grown, pieces, within

SHRINK = 4  # the surroundings are estimated on a smaller copy
CLEAR = ((0.7, 7.0), (2.5, 5.5))  # a smoothing, and the contrast in noise levels that is then clear
FAINT = 3.5  # noise levels, down to which a defect is followed
MARGIN = 2 * PATCH


def less_surroundings(pixels: np.ndarray, is_suspect: np.ndarray) -> np.ndarray:
    """Each pixel less what its surroundings would be without the suspect ones."""
    height, width = is_suspect.shape
    size = max(1, width // SHRINK), max(1, height // SHRINK)
    small = np.atleast_3d(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))
    hole = cv2.resize(is_suspect.view(np.uint8), size, interpolation=cv2.INTER_NEAREST)
    if (points := cv2.findNonZero(hole)) is not None:  # a large defect's edge is the most suspect
        cv2.fillConvexPoly(hole, cv2.convexHull(points), 1)
    weight = (1.0001 - hole[..., None]).astype(np.float32)
    depth = min(float(cv2.distanceTransform(hole, cv2.DIST_L1, 3).max()), max(size))
    reach = 2 * int(max(3, depth)) + 1
    summed: np.ndarray = np.concatenate([small * weight, weight], 2)
    summed = cv2.blur(cv2.blur(summed, (reach, reach)), (reach, reach))
    means: np.ndarray = summed[..., :-1] / summed[..., -1:]
    usual = cv2.resize(means, (width, height))
    return pixels - usual.reshape(pixels.shape)


def noise_of(strengths: np.ndarray, share: float = 0.9) -> np.floating:
    """A standard deviation, from absolute values of which at least that share are noise."""
    at, deviations = int(len(strengths) * share), NormalDist().inv_cdf((1 + share) / 2)
    return np.partition(strengths, at)[at] / deviations + 1e-3


def _contrast(apart: np.ndarray, is_suspect: np.ndarray) -> np.ndarray | None:
    """In noise levels, at the finest scale at which something stands out clearly."""
    for sigma, clear in CLEAR:
        smooth = np.abs(cv2.GaussianBlur(apart, (0, 0), sigma))
        strength = smooth if smooth.ndim == 2 else cv2.transform(smooth, np.ones((1, 3)))
        others = strength[::3, ::3][~is_suspect[::3, ::3]]
        if len(others) < 20:
            return None
        noise = noise_of(others)
        if cv2.minMaxLoc(strength, is_suspect.view(np.uint8))[1] > clear * noise:
            return strength / noise
    return None


def _blobs(contrast: np.ndarray, is_suspect: np.ndarray, window: Window) -> list[Blob]:
    """Each edge lies at half of the piece's own height, where blurring leaves it in place."""
    strongest = cv2.minMaxLoc(contrast, is_suspect.view(np.uint8))[1]
    faint, found = max(FAINT, strongest / 6), []
    least = min(strongest, max(CLEAR[0][1], 2 * faint))
    is_seen = contrast > faint
    numbers: np.ndarray = cv2.connectedComponents(is_seen.view(np.uint8))[1]
    is_kept = np.zeros(numbers.max() + 1, bool)
    is_kept[numbers[contrast >= least]] = True
    for place, outer in pieces(is_kept[numbers], 2, bridge=True):
        if (outer & is_suspect[place]).any():
            height = np.quantile(contrast[place][outer], 0.9)
            level = np.float32(max(faint, height / 2))
            field = np.where(grown(outer, 1), contrast[place] - level, -level)
            found.append(Blob(within(place, window), field, outer, is_exact=True))
    return found


def standing_out(canvas: np.ndarray, window: Window, mask: np.ndarray) -> list[Blob]:
    """What stands out within `mask`, which lies at `window`, followed as far as it goes."""
    place, margin = within(bounds(mask), window), MARGIN
    mask = mask[bounds(mask)]
    while True:
        seen = around(place, margin, canvas.shape)
        is_suspect = np.zeros(canvas[seen].shape[:2], bool)
        top, left = (a.start - b.start for a, b in zip(place, seen, strict=True))
        is_suspect[top : top + mask.shape[0], left : left + mask.shape[1]] = mask
        contrast = _contrast(less_surroundings(canvas[seen], is_suspect), is_suspect)
        found = [] if contrast is None else _blobs(contrast, is_suspect, seen)
        is_cut = any(
            (0 < edge.start >= side.start) or (most > edge.stop <= side.stop)
            for blob in found
            for side, edge, most in zip(blob.window, seen, canvas.shape, strict=False)
        )
        if not is_cut:
            return found
        margin *= 4
