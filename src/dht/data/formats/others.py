"""BMP, PGM and PPM, WebP and GIF, through Pillow.

None has a checksum. Their lengths are checked here, since the program around us may have told
Pillow to accept files that are cut short.
"""

import io
import re
import struct

import numpy as np
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.WebPImagePlugin import WebPImageFile

from dht.data.formats.common import check_single, check_size, filled, from_opencv, from_pil

NETPBM = re.compile(rb"\s*P[1-6f]\s")
ZEROS = 32  # at the end of a WebP, from which they are suspect


def bmp(data: bytes) -> np.ndarray:
    image = BmpImageFile(io.BytesIO(data))
    check_size(image.height, image.width)
    codec, _, start, arguments = image.tile[0]
    if codec == "raw" and isinstance(arguments, tuple):
        end = start + abs(arguments[1]) * image.height
        if len(data) < end - 3:  # some writers do not pad the last row
            raise EOFError
        check_single(data.find(data[:6], end, end + 16) >= 0)
    elif not data.rstrip(b"\0").endswith(b"\0\1"):  # run lengths close with this code
        raise EOFError
    is_top_down = isinstance(arguments, tuple) and arguments[-1] == 1
    order = slice(None, None, 1 if is_top_down else -1)
    return filled(from_pil(image)[order])[order]


def netpbm(data: bytes) -> np.ndarray:
    image = PpmImageFile(io.BytesIO(data))
    check_size(image.height, image.width)
    codec, _, start, arguments = image.tile[0]
    # Pillow would cut 16-bit colour to 8 bits, and rescale grey by its stated maximum.
    is_deep = image.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)
    if codec == "ppm_plain":
        check_single(re.compile(rb"(?m)^P[1-6]\s").search(data, start))
    else:
        bits = {"1": 1, "F": 32, "RGB": 24}.get(image.mode, 8) * (1 + is_deep)
        end = start + -(-image.width * bits // 8) * image.height
        if len(data) < end:
            raise EOFError
        check_single(NETPBM.match(data, end))
    return filled(from_opencv(data) if is_deep else from_pil(image))


def webp(data: bytes) -> np.ndarray:
    image = WebPImageFile(io.BytesIO(data))
    total = 8 + int.from_bytes(data[4:8], "little")
    check_single(image.n_frames > 1 or data.startswith(b"RIFF", total))
    pixels, end = from_pil(image), 12
    while end < total:
        kind, length = struct.unpack_from("<4sI", data, end)
        start, end = end + 8, end + 8 + length + length % 2
        if not kind.strip().isalnum():
            raise EOFError
        if kind in (b"VP8 ", b"VP8L") and data.endswith(bytes(ZEROS), start, end):
            _check_zeros_are_pixels(data, end, pixels)
    return pixels


def _check_zeros_are_pixels(data: bytes, end: int, pixels: np.ndarray) -> None:
    """An encoder writes no bytes that the picture does not need; an unfilled file has such."""
    altered = data[: end - ZEROS // 2] + b"\xff" * (ZEROS // 2) + data[end:]
    try:
        other = from_pil(WebPImageFile(io.BytesIO(altered)))
    except OSError:
        return
    if np.array_equal(other, pixels):
        raise EOFError


def gif(data: bytes) -> np.ndarray:
    image = GifImageFile(io.BytesIO(data))
    check_size(image.height, image.width)
    check_single(image.is_animated or b"\0;GIF8" in data)
    if not data.rstrip(b"\0\r\n").endswith(b"\0;"):
        raise EOFError
    return from_pil(image)
