"""Generated sheet metal with scratches, pits and stains: the data of `dht demo`."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

KINDS = ("good", "scratch", "pit", "stain")


def _noise(
    rng: np.random.Generator, shape: tuple[int, int], across: float, down: float
) -> np.ndarray:
    field = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), across, sigmaY=down)
    return field / field.std()


def surface(kind: str, rng: np.random.Generator, shape: tuple[int, int] = (160, 160)) -> np.ndarray:
    """An 8-bit grey picture of brushed metal, with one flaw unless `kind` is good."""
    height, width = shape
    light = rng.uniform(115, 150) + rng.uniform(-12, 12) * np.linspace(-1, 1, width)
    image = light + 6 * _noise(rng, shape, 6, 0.6) + 3 * _noise(rng, shape, 0.5, 0.5)
    x, y = (int(rng.uniform(0.15, 0.85) * side) for side in (width, height))
    flaw, angle = np.zeros(shape, np.uint8), rng.uniform(0, 180)
    blur, depth = 0.7, 0.0
    if kind == "scratch":
        cv2.ellipse(
            flaw, (x, y), (int(rng.integers(25, 55)), 5), angle, 0, 170, 255, 1, cv2.LINE_AA
        )
        depth = rng.uniform(60, 110)
    elif kind == "pit":
        cv2.circle(flaw, (x, y), int(rng.integers(3, 6)), 255, -1, cv2.LINE_AA)
        depth = -rng.uniform(60, 100)
    elif kind == "stain":
        cv2.ellipse(flaw, (x, y), tuple(rng.integers(12, 28, 2).tolist()), angle, 0, 360, 255, -1)
        blur, depth = 3, -rng.uniform(30, 50)
    image += cv2.GaussianBlur(flaw.astype(np.float32) / 255, (0, 0), blur) * depth
    return image.clip(0, 255).astype(np.uint8)


def write_surfaces(folder: Path, count: int, seed: int, kinds: tuple[str, ...] = KINDS) -> None:
    """`count` images of each kind, in class folders."""
    rng = np.random.default_rng(seed)
    for kind in kinds:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            Image.fromarray(surface(kind, rng)).save(folder / kind / f"{kind}_{index:03}.png")
