"""Images that the tests make, and ways to run the product."""

import io
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dht.data.synthetic import surface

SHAPE = (96, 96)
SHARED = Path(__file__).parents[2] / "shared"
FIXTURES = Path(__file__).parent / "fixtures"


def picture(kind="good", seed=0, shape=SHAPE):
    return surface(kind, np.random.default_rng([seed, len(kind)]), shape)


def stranger(seed=0):
    """A defect that no test model is trained on: a chequered imprint."""
    image = picture("good", 9000 + seed)
    y, x = np.indices(SHAPE)
    imprint = ((y // 4 + x // 4 + seed) % 2 == 0) & (abs(y - 48) < 30) & (abs(x - 48) < 30)
    return np.where(imprint, image // 2, image)


def encoded(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def save(path, pixels=None):
    """By default a small picture that depends on the path."""
    if pixels is None:
        pixels = np.random.default_rng(list(os.fsencode(path))).integers(0, 255, (16, 16), np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_set(folder, counts, make=picture, start=0, suffix=".png"):
    for label, count in counts.items():
        for index in range(start, start + count):
            save(folder / label / f"{index}{suffix}", make(label, index))
    return folder


def command(*words):
    return [sys.executable, "-m", "dht", *map(str, words)]


def run(*words, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=300, **options)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def damaged(data, count, seed=0):
    """Truncated and bit-flipped copies. Half of the flips fall near the ends, where headers are."""
    rng = np.random.default_rng(seed)
    for index in range(count):
        if index % 3 == 0:
            yield data[: rng.integers(len(data))]
            continue
        copy, near = bytearray(data), min(300, len(data))
        for _ in range(rng.integers(1, 4)):
            place = rng.integers(-near, near) if index % 2 else rng.integers(len(data))
            copy[place] ^= 1 << rng.integers(8)
        yield bytes(copy)
