"""Where the head found its evidence, in the image's own pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from dht.core.geometry import Roi
from dht.core.regions import Region, size_in_words
from dht.core.result import Peak
from dht.runtime.contrast import eight_bit

MAX_OVERLAY = 2048  # pixels a side
LINE_COLOUR = 255, 230, 0
HEAT_COLOUR, WHITE = np.array([255, 40, 0]), np.full(3, 255)


def peak_of(heatmap: np.ndarray, area: Roi) -> Peak:
    """The hottest cell's centre, drawn towards its warmer neighbours."""
    rows, cols = heatmap.shape
    row, col = divmod(int(heatmap.argmax()), cols)
    top, left = max(row - 1, 0), max(col - 1, 0)
    total = y = x = 0.0
    for down, line in enumerate(heatmap[top : row + 2, left : col + 2].tolist(), top):
        for across, heat in enumerate(line, left):
            weight = heat + 1e-30
            total, y, x = total + weight, y + weight * (down + 0.5), x + weight * (across + 0.5)
    return {
        "x": area.x + int(x / total / cols * area.width),
        "y": area.y + int(y / total / rows * area.height),
    }


def viewable(pixels: np.ndarray, longest: int = MAX_OVERLAY) -> np.ndarray:
    """8-bit RGB for the eye: deeper images are stretched to their own range."""
    height, width = pixels.shape[:2]
    if (scale := longest / max(height, width)) < 1:
        size = max(1, round(width * scale)), max(1, round(height * scale))
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    pixels = eight_bit(pixels)
    is_grey = pixels.size == pixels.shape[0] * pixels.shape[1]
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if is_grey else pixels.copy()


def _outline(picture: np.ndarray, region: Region, scale: float) -> None:
    points = (np.array(region["polygon"]) * scale - 0.5).round().astype(np.int32)
    zoom = max(1, min(picture.shape[:2]) / 500)
    cv2.polylines(picture, [points], True, LINE_COLOUR, round(zoom), cv2.LINE_AA)
    name = region["label"] if region["label"].isascii() else ""  # OpenCV's font has no others
    words, font = f"{name} {size_in_words(region)}".strip(), (cv2.FONT_HERSHEY_SIMPLEX, 0.4 * zoom)
    (width, height), _ = cv2.getTextSize(words, *font, 1)
    (left, top), bottom = points.min(0).tolist(), int(points[:, 1].max())
    y = top - 4 if top > height + 4 else min(bottom + height + 4, picture.shape[0] - 4)
    x = max(0, min(left, picture.shape[1] - width))
    cv2.rectangle(picture, (x, y - height), (x + width, y + 2), (0, 0, 0), cv2.FILLED)
    cv2.putText(picture, words, (x, y), *font, LINE_COLOUR, 1, cv2.LINE_AA)


def overlay(
    pixels: np.ndarray,
    heatmap: np.ndarray,
    region: Roi | None,
    longest: int = MAX_OVERLAY,
    regions: Sequence[Region] = (),
) -> np.ndarray:
    """The image, reddened where the evidence for a defect lies, with each region outlined.

    Without regions, a ring marks the peak.
    """
    picture = viewable(pixels, longest)
    scale = picture.shape[1] / pixels.shape[1]
    shown = picture
    if region:
        top, left = int(region.y * scale), int(region.x * scale)
        shown = picture[top:, left:][
            : int(region.height * scale) + 1, : int(region.width * scale) + 1
        ]
    height, width = shown.shape[:2]
    # The colour and its share are worked out on the small map, and applied in 8 bits.
    share = 0.45 * np.sqrt(heatmap)[..., None]
    left_over, added = (
        cv2.resize(layer.astype(np.uint8), (width, height))
        for layer in ((1 - share) * WHITE, share * HEAT_COLOUR)
    )
    shown[:] = cv2.add(cv2.multiply(shown, left_over, scale=1 / 255), added)
    for each in reversed(regions):
        _outline(picture, each, scale)
    if not regions and heatmap.max() > 0.25:
        peak = peak_of(heatmap, Roi(x=0, y=0, width=width, height=height))
        radius = max(10, int(0.8 * max(height / heatmap.shape[0], width / heatmap.shape[1])))
        cv2.circle(
            shown, (peak["x"], peak["y"]), radius, LINE_COLOUR, 1 + width // 600, cv2.LINE_AA
        )
    return picture


def encode(picture: np.ndarray, suffix: str = ".jpg") -> bytes:
    return cv2.imencode(suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()
