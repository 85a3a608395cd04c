"""Ordinary changes of a camera, simulated on decoded pixels. A model must not mind them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

LIGHT, BLUR, NOISE, QUALITY, SHIFT, TURN = 0.15, 0.7, 3 / 255, 75, 0.02, 3.0
SWING = 0.1  # of a long strip's width: the most that a turn moves its ends


def like(changed: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """`changed` in the shape and type of `pixels`, rounded and clipped as a sensor would."""
    if changed.dtype != pixels.dtype:
        changed = np.rint(changed).clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)
    return changed.reshape(pixels.shape)


def lit(pixels: np.ndarray, gain: float) -> np.ndarray:
    return cv2.addWeighted(pixels, gain, pixels, 0, 0).reshape(pixels.shape)


def blurred(pixels: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma).reshape(pixels.shape)


def noisy(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    height, width, channels = pixels.shape
    tile = min(height, 509), min(width, 521), channels  # repeated, since drawing it is slow
    grain: np.ndarray = sigma * rng.standard_normal(tile, np.float32)
    grain = cv2.copyMakeBorder(
        grain, 0, height - grain.shape[0], 0, width - grain.shape[1], cv2.BORDER_WRAP
    )
    depth = {"uint8": cv2.CV_8U, "uint16": cv2.CV_16U, "float32": cv2.CV_32F}[pixels.dtype.name]
    return cv2.add(pixels, grain, dtype=depth).reshape(pixels.shape)


def compressed(pixels: np.ndarray, quality: int) -> np.ndarray:
    """JPEG holds neither deeper images nor very long ones."""
    if pixels.dtype != np.uint8 or max(pixels.shape) > 65_500:
        return pixels
    saved = cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    read = np.asarray(cv2.imdecode(saved, cv2.IMREAD_UNCHANGED))
    return np.ascontiguousarray(read.reshape(pixels.shape)[..., ::-1])


def moved(
    pixels: np.ndarray, across: float, down: float, degrees: float, mirror: bool = False
) -> np.ndarray:
    """Shifts are shares of the sides. What comes into view repeats or mirrors the edge."""
    height, width = pixels.shape[:2]
    most = math.degrees(2 * SWING * min(height, width) / max(height, width))
    degrees = min(max(degrees, -most), most)
    matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), degrees, 1)
    matrix[:, 2] += round(across * width), round(down * height)
    border = cv2.BORDER_REFLECT if mirror else cv2.BORDER_REPLICATE
    return cv2.warpAffine(pixels, matrix, (width, height), borderMode=border).reshape(pixels.shape)


@dataclass(frozen=True)
class Change:
    """`apply` takes pixels, the width of their intensity range, and a random generator."""

    name: str
    kind: Literal["light", "optics", "compression", "position"]
    apply: Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


def _sign(rng: np.random.Generator) -> int:
    return int(rng.choice((-1, 1)))


CHANGES = (
    Change(f"{LIGHT:.0%} darker", "light", lambda x, span, rng: lit(x, 1 - LIGHT)),
    Change(f"{LIGHT:.0%} brighter", "light", lambda x, span, rng: lit(x, 1 + LIGHT)),
    Change(f"blur of sigma {BLUR}", "optics", lambda x, span, rng: blurred(x, BLUR)),
    Change(
        f"noise of sigma {255 * NOISE:g}",
        "optics",
        lambda x, span, rng: noisy(x, NOISE * span, rng),
    ),
    Change(
        f"JPEG at quality {QUALITY}", "compression", lambda x, span, rng: compressed(x, QUALITY)
    ),
    Change(
        f"a shift of {SHIFT:.0%}",
        "position",
        lambda x, span, rng: moved(x, SHIFT * _sign(rng), SHIFT * _sign(rng), 0, _sign(rng) > 0),
    ),
    Change(
        f"a turn of {TURN:g} degrees",
        "position",
        lambda x, span, rng: moved(x, 0, 0, TURN * _sign(rng), _sign(rng) > 0),
    ),
)
