"""The light, contrast and focus within which an image counts as taken like the training images."""

import numpy as np

from dht.runtime.rule import CAMERA
from dht.training.estimators.anomaly import may_be_bad
from dht.training.labelled import Labelled

BEYOND_ORDINARY = 1.25  # times an ordinary change's effect, from which the camera is blamed
SLACK = {"highlights": 1.03, "shadows": 1.08, "contrast": 2.0, "sharpness": 1.08}


def _span(labelled: Labelled, camera: np.ndarray, spare: int) -> np.ndarray:
    """The lows and the highs, less `spare` images at each end, and widened by a little more than
    ordinary changes do."""
    plain = camera[~labelled.is_copy]
    lows, highs = np.sort(plain, 0)[[spare, -1 - spare]]
    moved = camera[labelled.is_copy] - camera[labelled.original_rows()]
    shares = np.r_[moved / (np.abs(camera[labelled.original_rows()]) + 1e-4), 0 * camera[:1]]
    downs, ups = np.quantile(shares, (0.02, 0.98), axis=0) * BEYOND_ORDINARY
    slack = np.array([SLACK[name] for name in CAMERA]) * (1 + 1 / len(plain))
    lows = lows - abs(lows) * (1 - (1 + downs.clip(-0.9, 0)) / slack)
    highs = highs + abs(highs) * ((1 + ups.clip(0)) * slack - 1)
    return np.stack([lows - 1e-4, highs + 1e-4])


def camera_ranges(labelled: Labelled, camera: np.ndarray) -> dict[str, tuple[float, float]]:
    """`camera` has each image's measures. One that is outside the others' ranges, as when
    a lamp was failing, must not open them."""
    given = int((~labelled.is_copy).sum())
    lows, highs = _span(labelled, camera, may_be_bad(given))
    is_outside = ((camera < lows) | (camera > highs)).any(1)
    is_outside[labelled.is_copy] = is_outside[labelled.original_rows()]
    rows = np.flatnonzero(~is_outside)
    spans = _span(labelled.take(rows), camera[rows], given // 200)
    return {name: (low, high) for name, (low, high) in zip(CAMERA, spans.T.tolist(), strict=True)}
