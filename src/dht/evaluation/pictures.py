"""Small copies of images for the report, as data URLs."""

import base64
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dht.core.errors import ImageError
from dht.core.result import Peak, Prediction
from dht.data.decode import decode
from dht.runtime import heatmaps
from dht.runtime.model import Model

SMALL, LARGE = 144, 320  # pixels a side
CLOSE_UP = 192  # pixels a side of the model's input
STRIP = 3  # an image this many times as long as it is wide is cut into lengths
GAP = 4  # pixels between them


@dataclass(frozen=True)
class Shot:
    whole: str | None = None  # None where the file cannot be read
    close_up: str | None = None


def _url(picture: np.ndarray) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(heatmaps.encode(picture)).decode()


def _lengths(pixels: np.ndarray) -> int:
    """How many pieces of a strip, side by side, make about a square."""
    ratio = max(pixels.shape[:2]) / min(pixels.shape[:2])
    return round(ratio**0.5) if ratio >= STRIP else 1


def _folded(picture: np.ndarray, lengths: int) -> np.ndarray:
    if lengths == 1:
        return picture
    if picture.shape[0] > picture.shape[1]:
        return np.ascontiguousarray(_folded(picture.swapaxes(0, 1), lengths).swapaxes(0, 1))
    padding = (0, GAP), (0, -picture.shape[1] % lengths), (0, 0)
    return np.vstack(np.hsplit(np.pad(picture, padding, constant_values=255), lengths))[:-GAP]


def _around(pixels: np.ndarray, peak: Peak, side: int) -> np.ndarray:
    top, left = (
        min(max(0, centre - side // 2), extent - side)
        for centre, extent in zip((peak["y"], peak["x"]), pixels.shape, strict=False)
    )
    crop = heatmaps.viewable(pixels[top : top + side, left : left + side], LARGE)
    return cv2.resize(crop, (LARGE, LARGE), interpolation=cv2.INTER_CUBIC)


def thumbnail(path: Path) -> Shot:
    try:
        pixels = decode(path)
    except ImageError:
        return Shot()
    lengths = _lengths(pixels)
    return Shot(_url(_folded(heatmaps.viewable(pixels, SMALL * lengths), lengths)))


def explained(path: Path, model: Model, result: Prediction | None = None) -> Shot:
    """The image under its heatmap and, where that is too small to judge, the hottest place bare."""
    try:
        pixels = decode(path)
        if result is None or result.heatmap is None:
            result = model.score(pixels, str(path), "throughput")
    except ImageError:
        return thumbnail(path)
    if result.heatmap is None or result.peak is None:
        return thumbnail(path)
    canvas, lengths = model.manifest.preprocessing, _lengths(pixels)
    whole = heatmaps.overlay(pixels, result.heatmap, canvas.region, LARGE * lengths, result.regions)
    height, width = pixels.shape[:2]
    side = min(height, width, max(1, CLOSE_UP * canvas.area(height, width).width // canvas.width))
    is_small = lengths > 1 or max(height, width) > max(LARGE, 1.5 * side)
    close_up = _url(_around(pixels, result.peak, side)) if is_small else None
    return Shot(_url(_folded(whole, lengths)), close_up)
