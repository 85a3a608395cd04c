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

THUMBNAIL = 48  # pixels a side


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


def digest_of(pixels: np.ndarray) -> str:
    hashed = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode())
    hashed.update(pixels.data)
    return hashed.hexdigest()[:20]


def _look(sample: Sample) -> Picture | ImageError:
    try:
        pixels = decode(sample.path)
    except ImageError as error:
        return ImageError(str(error))  # without the traceback, which holds the file's bytes
    height, width, channels = pixels.shape
    values = np.sort(pixels[:: -(-height // 64), :: -(-width // 64)], axis=None, kind="stable")
    spare = len(values) // 500
    few = pixels[:: max(1, height // 512), :: max(1, width // 512)].astype(np.float32)
    small = cv2.resize(few, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    return Picture(
        *(sample, digest_of(pixels), height, width, channels, pixels.dtype.name),
        *(float(values[spare]), float(values[-1 - spare])),
        small.mean(2) if small.ndim == 3 else small,
    )


def survey(samples: Sequence[Sample]) -> tuple[list[Picture], list[str]]:
    """The pictures, and a message for each file that is broken."""
    looks = list(progress.track(ordered_map(_look, samples), len(samples), "Reading images"))
    pictures = [look for look in looks if isinstance(look, Picture)]
    return pictures, [str(look) for look in looks if isinstance(look, ImageError)]
