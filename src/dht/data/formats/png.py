"""PNG. The decoder sees only the chunks that hold pixels, so no other can get a file refused."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import imagecodecs
import numpy as np
from PIL import Image

from dht.data.formats.common import check_single, check_size, from_opencv, orientation_in, upright

MAGIC = b"\x89PNG\r\n\x1a\n"
CRITICAL = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
TEXT = (b"tEXt", b"zTXt", b"iTXt")
ORIENTED_TEXTS = (b"XML:com.adobe.xmp", b"Raw profile type exif")
PLAIN_GREY = b"\x08\0\0\0\0"  # 8 bits, one channel, not interlaced
MAX_TEXT = 1_000_000


def decode(data: bytes) -> np.ndarray:
    width, height = struct.unpack_from(">II", data, 16)
    kept, metadata, frames = [memoryview(MAGIC)], dict[str, bytes | str](), 0
    for kind, chunk in _chunks(data):
        is_sound = zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        if not is_sound and (kind[:1].isupper() or kind == b"eXIf" or len(kept) == 1):
            raise EOFError
        if kind in CRITICAL:
            frames = max(frames, kind == b"IDAT")
            kept.append(chunk)
        elif kind == b"fcTL":
            frames += 1
        elif kind == b"eXIf":
            metadata["exif"] = bytes(chunk[8:-4])
        elif kind in TEXT:
            metadata |= _text(kind, bytes(chunk[8:-4]))
    check_size(height, width)
    check_single(frames > 1)
    return upright(_pixels(kept, data[24:29], width, height), orientation_in(metadata))


def _pixels(chunks: list[memoryview], kind: bytes, width: int, height: int) -> np.ndarray:
    if kind == PLAIN_GREY:  # Pillow is the faster on these, and libpng on the others
        stream = b"".join(chunk[8:-4] for chunk in chunks if chunk[4:8] == b"IDAT")
        pixels = np.asarray(Image.frombytes("L", (width, height), stream, "zip", "L"))
        size = height * (width + 1)  # it leaves the rows that a stream lacks black
        if not pixels[-1].any() and len(imagecodecs.deflate_decode(stream, out=size)) < size:
            raise EOFError
        return pixels
    if not kind[-1]:
        return imagecodecs.png_decode(b"".join(chunks))
    return from_opencv(b"".join(chunks))  # interlaced, on which imagecodecs logs a warning


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    view, start, kind = memoryview(data), len(MAGIC), b""
    while kind != b"IEND":
        length, kind = struct.unpack_from(">I4s", data, start)
        end = start + length + 12
        if end > len(data) or not kind.isalpha():
            raise EOFError
        yield kind, view[start:end]
        start = end
    check_single(data.find(MAGIC, start, start + 1024) >= 0)


def _text(kind: bytes, body: bytes) -> dict[str, str]:
    """The text, if it is of a kind that may state an orientation."""
    keyword, _, text = body.partition(b"\0")
    if keyword in ORIENTED_TEXTS:
        with suppress(zlib.error, IndexError):
            is_packed = kind == b"zTXt" or (kind == b"iTXt" and text[0])
            if kind != b"tEXt":
                text = text[1:] if kind == b"zTXt" else text[2:].split(b"\0", 2)[2]
            if is_packed:
                text = zlib.decompressobj().decompress(text, MAX_TEXT)
            return {keyword.decode(): text.decode("latin-1")}
    return {}
