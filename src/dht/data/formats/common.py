"""What the decoders share. Each raises `EOFError` for a file that is cut short or damaged."""

from collections.abc import Mapping
from contextlib import suppress

import cv2
import numpy as np
from PIL import Image

from dht.core.errors import ImageError

MAX_PIXELS = 170_000_000
UNFILLED = 8  # black pixels at the end of a file, from which it is looked at
ORIENTATION = 274  # the tag's number, in EXIF and in TIFF


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ImageError(f"has {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all.")


def check_single(has_more: object) -> None:
    if has_more:
        raise ImageError("holds several pages or frames. Save each as a file of its own.")


def filled(pixels: np.ndarray) -> np.ndarray:
    """For formats that store bare pixels, with the rows in the file's order.

    A file that was made at its full length and not filled in turns pure black in the middle of a
    row, and stays so. A black background also shows in the rows before, and a band fills its rows.
    """
    if pixels[-1, -UNFILLED:].any():
        return pixels
    rows = np.flatnonzero(pixels.reshape(len(pixels), -1).any(1))
    if len(rows) > 1:
        last = np.atleast_3d(pixels)[max(0, rows[-1] - 4) : rows[-1] + 1, :, :3].max(2)
        lit = np.count_nonzero(last)
        is_abrupt = lit < last.size and last.ravel()[:lit].all() and last[:-1].all()
        if is_abrupt and np.ptp(last[:-1].astype(float)):  # or else it is a mask's even paint
            raise EOFError
    return pixels


def orientation_in(metadata: Mapping[str, bytes | str]) -> object:
    """From EXIF or XMP, under Pillow's keys. Metadata that cannot be read turns nothing."""
    if metadata:
        carrier = Image.Image()
        carrier.info.update(metadata)
        with suppress(Exception):
            return carrier.getexif().get(ORIENTATION)
    return None


def upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def from_opencv(data: bytes) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise EOFError
    return pixels[..., 2::-1] if pixels.ndim == 3 else pixels


def from_pil(image: Image.Image) -> np.ndarray:
    check_size(image.height, image.width)
    image.load()
    orientation = None
    with suppress(Exception):
        orientation = image.getexif().get(ORIENTATION)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("L" if image.mode == "1" else "RGBA")
    return upright(np.asarray(image), orientation)
