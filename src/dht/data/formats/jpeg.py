"""JPEG and MPO. Most decoders fill in what a damaged scan lacks; here that is an error."""

import io
import re
import struct
from contextlib import suppress
from dataclasses import dataclass

import imagecodecs
import numpy as np
import simplejpeg
from PIL.JpegImagePlugin import JpegImageFile

from dht.data.formats.common import check_single, check_size, from_pil, orientation_in, upright

MAGIC, END = b"\xff\xd8\xff", b"\xff\xd9"
MARKER = re.compile(rb"\xff([^\x00\xff\x01\xd0-\xd7])")
SCAN, JFIF, EXIF, ADOBE = 0xDA, 0xE0, 0xE1, 0xEE
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
LOSSLESS = {0xC3, 0xCB}
METADATA = {b"Exif\0\0": "exif", b"http://ns.adobe.com/xap/1.0/\0": "xmp"}
AUXILIARY = re.compile(rb"(?i)gain-?map|iso:ts:21496|depthdata")  # phones append such pictures
DAMAGE = re.compile(r"(?i)premature|bad \w+ code|instead of RST|progression")
SURPLUS = re.compile(r"(\d+) extraneous bytes")
PADDING = 16  # bytes that cameras leave after a scan
MAX_APPENDED, MAX_HEADER = 64, 1_000_000


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    channels: int
    is_ordinary: bool  # 8 bits, and not lossless
    segments: bytes  # those that the decoder needs
    metadata: dict[str, bytes]
    scan: int  # where the first starts


def decode(data: bytes) -> np.ndarray:
    header = _header(data)
    check_size(header.height, header.width)
    end = _end(data, header)
    check_single(_has_another_frame(data, end, header))
    bare = b"".join((header.segments, memoryview(data)[header.scan : end]))
    return upright(_pixels(bare, header), orientation_in(header.metadata))


def _header(data: bytes) -> Header:
    kept, metadata, frame, at = [MAGIC[:2]], dict[str, bytes](), None, 2
    while (found := MARKER.search(data, at)) and (marker := found[1][0]) != SCAN:
        at = found.end() + struct.unpack_from(">H", data, found.end())[0]
        body = data[found.end() + 2 : at]
        if marker in FRAMES:
            frame = marker, *struct.unpack_from(">BHHB", body)
        if marker == EXIF:
            for prefix, key in METADATA.items():
                if body.startswith(prefix):
                    metadata.setdefault(key, body[len(prefix) :])
        elif marker in (JFIF, ADOBE) or marker < JFIF:  # these two may name the colour space
            kept.append(data[found.start() : at])
    if not (found and frame):
        raise EOFError
    kind, bits, height, width, channels = frame
    is_ordinary = bits == 8 and kind not in LOSSLESS
    return Header(height, width, channels, is_ordinary, b"".join(kept), metadata, found.start())


def _end(data: bytes, header: Header) -> int:
    scan = np.frombuffer(data, np.uint8, offset=header.scan)
    escapes = np.flatnonzero(scan[:-1] == END[0])  # several times as fast as `data.find`
    ends = escapes[scan[escapes + 1] == END[1]]
    if not len(ends):
        raise EOFError
    return header.scan + int(ends[0]) + len(END)


def _has_another_frame(data: bytes, at: int, first: Header) -> bool:
    """A smaller picture after the first is a preview."""
    for _ in range(MAX_APPENDED):
        if (start := data.find(MAGIC, at)) < 0:
            break
        at = start + len(MAGIC)
        with suppress(EOFError, struct.error):  # not a picture after all
            other = _header(data[start : start + MAX_HEADER])
            is_as_large = other.height * other.width >= first.height * first.width
            is_picture = other.channels in (1, 3) and other.is_ordinary == first.is_ordinary
            if is_as_large and is_picture and not AUXILIARY.search(data, at, start + other.scan):
                return True
    return False


def _pixels(data: bytes, header: Header) -> np.ndarray:
    if not header.is_ordinary:
        return imagecodecs.jpeg8_decode(data)
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if header.channels == 1 else "RGB")
        if header.channels != 4:
            return pixels
    except ValueError as complaint:
        if _is_damage(str(complaint), data):
            raise EOFError from complaint
    return from_pil(JpegImageFile(io.BytesIO(data)))  # CMYK, rare samplings and harmless quirks


def _is_damage(complaint: str, data: bytes) -> bool:
    """Bytes left over after a scan mean that it lost its way, unless they are only padding."""
    if surplus := SURPLUS.search(complaint):
        scan = data[: -len(END)]
        return abs(int(surplus[1]) - (len(scan) - len(scan.rstrip(b"\0")))) > PADDING
    return bool(DAMAGE.search(complaint))
