"""Which of an image's values the eye gets as black and as white."""

import math

import numpy as np

OUTLIERS = 0.1  # percent of the pixels at each end, which do not set the contrast
SAMPLED = 250_000  # pixels that the contrast is worked out from


def stretched_levels(pixels: np.ndarray) -> tuple[float, float]:
    """Black and white for these pixels, whatever a few hot or dead ones hold."""
    step = max(1, math.isqrt(pixels.size // SAMPLED))
    sample = pixels[::step, ::step]
    low, high = np.percentile(sample, [OUTLIERS, 100 - OUTLIERS], method="nearest").tolist()
    if low == high:  # an even surface is grey, and whatever differs from it stands out
        margin = 1 if pixels.dtype.kind == "u" else abs(low) / 1000 or 1
        return low - margin, high + margin
    margin = (high - low) / 4  # so that a defect beyond the surface's range keeps some detail
    return max(low - margin, float(pixels.min())), min(high + margin, float(pixels.max()))


def usual_levels(pixels: np.ndarray) -> tuple[float, float]:
    return (0, 255) if pixels.dtype == np.uint8 else stretched_levels(pixels)


def eight_bit(pixels: np.ndarray, levels: tuple[float, float] | None = None) -> np.ndarray:
    low, high = levels or usual_levels(pixels)
    if pixels.dtype == np.uint8 and (low, high) == (0, 255):
        return pixels
    shares = (np.clip(pixels.astype(np.float32), low, high) - low) / max(high - low, 1e-30)
    return (shares * 255 + 0.5).astype(np.uint8)
