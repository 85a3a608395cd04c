"""Flaws implanted in good images: some kinds to learn from, and others to test with."""

import cv2
import numpy as np

from dht.data.camera import like

COARSE = 64  # pixels a side of the map from which places are drawn
FITTING_AREA = 160 * 160  # canvas pixels for each flaw
FRACTURES = 0.25  # the share of those flaws


def places(image: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 2) of y and x, drawn by detail: so on the part more than on a plain background."""
    height, width = image.shape[:2]
    few = image[:: max(1, height // 256), :: max(1, width // 256)].mean(2, dtype=np.float32)
    small = cv2.resize(few, (COARSE, COARSE), interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(np.abs(cv2.Laplacian(small, -1)), (0, 0), 1.5).ravel().astype(float)
    detail += 0.05 * detail.mean() + 1e-9
    drawn = np.stack(np.divmod(rng.choice(detail.size, count, p=detail / detail.sum()), COARSE), 1)
    return ((drawn + rng.random((count, 2))) * (height, width) / COARSE).astype(int)


def _square(image: np.ndarray, y: int, x: int, radius: int) -> tuple[slice, slice]:
    """About that place, moved as far as it takes to lie within the image."""
    top, left = (
        int(np.clip(at - radius, 0, side - 2 * radius))
        for at, side in zip((y, x), image.shape[:2], strict=True)
    )
    return slice(top, top + 2 * radius), slice(left, left + 2 * radius)


def _irregular(radius: int, rng: np.random.Generator, *, is_crack: bool) -> np.ndarray:
    """The opacity of a blot, or of winding cracks."""
    field: np.ndarray = rng.standard_normal(rng.integers(3, 8, 2), np.float32)
    field = cv2.resize(field, (2 * radius, 2 * radius), interpolation=cv2.INTER_CUBIC)
    y, x = np.mgrid[-radius:radius, -radius:radius] / radius
    inside = (1 - y * y - x * x).clip(0)
    if is_crack:
        opacity = 1 - np.abs(field) * radius / rng.uniform(4, 16)
    else:
        opacity = (field / 4 + inside - 0.5) * rng.uniform(4, 20)
    return (opacity.clip(0, 1) * (inside > 0)).astype(np.float32)[..., None]


def _fracture(canvas: np.ndarray, y: int, x: int, rng: np.random.Generator) -> None:
    """A long, thin and jagged line through that place, mostly dark, which may leave the image."""
    steps = int(rng.integers(6, 24))
    angles = (
        rng.uniform(0, np.pi) + rng.normal(0, 0.12, steps).cumsum() + rng.normal(0, 0.25, steps)
    )
    path = 6 * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
    line = np.zeros(canvas.shape[:2], np.uint8)
    points = ((path - path[steps // 2] + (x, y)) * 4).astype(np.int32)
    cv2.polylines(line, [points], False, 255, int(rng.choice((1, 1, 2))), cv2.LINE_AA, 2)
    on = line > 0
    change = -canvas[on] * rng.uniform(0.25, 0.7) if rng.random() < 0.75 else rng.uniform(0.1, 0.3)
    canvas[on] += line[on, None] / 255 * change


def implant_for_fitting(
    canvas: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The canvas with cracks, blots and turned, foreign, dulled or roughened material, and how far
    each pixel changed."""
    flawed, (height, width) = canvas.copy(), canvas.shape[:2]
    for y, x in places(canvas, max(1, round(height * width / FITTING_AREA)), rng):
        if rng.random() < FRACTURES:
            _fracture(flawed, y, x, rng)
            continue
        radius = min(int(np.exp(rng.uniform(np.log(5), np.log(48)))), min(height, width) // 3)
        patch, kind = flawed[_square(canvas, y, x, radius)], rng.integers(5)
        if kind <= 1:
            is_dark = rng.random() < 0.6
            other = patch * rng.uniform(0.3, 0.8) if is_dark else patch + rng.uniform(0.08, 0.3)
        elif kind == 2:
            other = np.rot90(patch, int(rng.integers(1, 4)))
        elif kind == 3:
            down, across = rng.integers((height, width)).tolist()
            other = canvas[_square(canvas, down, across, radius)]
        else:
            mean = patch.mean((0, 1))
            other = mean + (patch - mean) * rng.choice((0.2, 2.2))
        patch += _irregular(radius, rng, is_crack=kind == 0) * (other - patch)
    return flawed, np.abs(flawed - canvas).mean(2)


def implant_for_testing(
    pixels: np.ndarray, y: int, x: int, size: int, depth: float, rng: np.random.Generator
) -> None:
    """Draws a rimmed pit, a straight scratch or speckle, `size` across and `depth` levels deep."""
    radius = min(size // 2 + 2, min(pixels.shape[:2]) // 2)
    square = _square(pixels, y, x, radius)
    down, across = np.mgrid[-radius:radius, -radius:radius] + 0.5
    out, angle, kind = np.hypot(down, across), rng.uniform(0, np.pi), rng.integers(3)
    inside = (size / 2 + 0.5 - out).clip(0, 1)
    if kind == 0:
        relief = inside * (1.5 * (0.38 * size + 0.5 - out).clip(0, 1) - 0.5)
    elif kind == 1:
        aside = np.abs(down * np.cos(angle) - across * np.sin(angle))
        relief = inside * (max(1, size / 8) / 2 + 0.5 - aside).clip(0, 1)
    else:
        grains = rng.choice((-1.0, 1.0), (6, 6))
        relief = inside * cv2.resize(grains, out.shape, interpolation=cv2.INTER_NEAREST)
    patch = pixels[square]
    if patch.mean() > depth:  # dark, wherever there is room for it
        relief = -relief
    patch[:] = like(patch + (depth * relief[..., None]).astype(np.float32), patch)
