"""One pass over a data set's files, which learns all that is needed before training."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dht.core import progress
from dht.core.errors import ImageError
from dht.core.parallel import ordered_map
from dht.core.sample import Sample
from dht.data.decode import decode

THUMBNAIL, GRAIN = 48, 96  # pixels a side


@dataclass(frozen=True)
class Picture:
    """A sample that decodes, and facts about it."""

    sample: Sample
    digest: str  # of the pixels, so that a copy in another format is still a copy
    height: int
    width: int
    channels: int
    depth: str  # NumPy's name for the type
    low: float  # the values' range, less a few hot and dead pixels
    high: float
    thumbnail: np.ndarray
    grain: np.ndarray  # its finest texture, which no other part shares


def digest_of(pixels: np.ndarray) -> str:
    hashed = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    hashed.update(pixels.data)
    return hashed.hexdigest()[:20]


def _grain(small: np.ndarray) -> np.ndarray:
    """Without shading and straight lines, and evened out so that edges do not outweigh it."""
    fine = (small - small.mean()) / (small.std() + 1e-20)
    fine -= cv2.GaussianBlur(fine, (0, 0), 1.2)
    for axis in (0, 1):
        fine -= np.median(fine, axis, keepdims=True)
    energy = cv2.GaussianBlur(fine * fine, (0, 0), 2)
    even = fine / np.sqrt(energy + 0.1 * np.median(energy) + 1e-10)
    return (32 * even).round().clip(-127, 127).astype(np.int8)


def _look(sample: Sample) -> Picture | ImageError:
    try:
        pixels = decode(sample.path)
    except ImageError as error:
        return ImageError(str(error))  # without the traceback, which holds the file's bytes
    height, width, channels = pixels.shape
    values = np.sort(pixels[:: -(-height // 64), :: -(-width // 64)], axis=None, kind="stable")
    spare = len(values) // 500
    few = pixels[:: max(1, height // 512), :: max(1, width // 512)].astype(np.float32)
    small, fine = (
        np.atleast_3d(cv2.resize(few, (side, side), interpolation=cv2.INTER_AREA)).mean(2)
        for side in (THUMBNAIL, GRAIN)
    )
    return Picture(
        *(sample, digest_of(pixels), height, width, channels, pixels.dtype.name),
        *(float(values[spare]), float(values[-1 - spare])),
        *(small, _grain(fine)),
    )


def survey(samples: Sequence[Sample]) -> tuple[list[Picture], list[str]]:
    """The pictures, and a message for each file that is broken."""
    looks = list(progress.track(ordered_map(_look, samples), len(samples), "Reading images"))
    pictures = [look for look in looks if isinstance(look, Picture)]
    return pictures, [str(look) for look in looks if isinstance(look, ImageError)]
