"""From a GenICam buffer to grey or RGB pixels. Values keep their scale: 12 bits stay 0 to 4,095."""

import re
from dataclasses import dataclass

import cv2
import imagecodecs
import numpy as np

FORMAT = re.compile(r"(Mono|Bayer(?:RG|GR|GB|BG)|RGB|BGR)([aA]?)(8|10|12|14|16)(p|Packed)?")
MOSAICS = {
    "BayerRG": cv2.COLOR_BayerRGGB2RGB,
    "BayerGR": cv2.COLOR_BayerGRBG2RGB,
    "BayerGB": cv2.COLOR_BayerGBRG2RGB,
    "BayerBG": cv2.COLOR_BayerBGGR2RGB,
}


@dataclass(frozen=True)
class Layout:
    kind: str  # Mono, RGB, BGR, or one of MOSAICS
    channels: int
    bits: int
    packing: str | None  # "p" is GenICam's stream of bits; "Packed" is GigE Vision's older pairs

    def bytes_for(self, pixels: int) -> int:
        if self.packing:
            return -(-pixels * (self.bits if self.packing == "p" else 12) // 8)
        return pixels * self.channels * (1 if self.bits == 8 else 2)

    def pixels(self, data: bytes, height: int, width: int, padding: int = 0) -> np.ndarray:
        """`padding` is the bytes after each row."""
        if padding:
            row = self.bytes_for(width)
            rows = np.frombuffer(data, np.uint8, height * (row + padding)).reshape(height, -1)
            image = np.stack([self._values(each[:row], width) for each in rows])
        else:
            raw = np.frombuffer(data, np.uint8, self.bytes_for(height * width))
            image = self._values(raw, height * width)
        image = image.reshape(height, width, self.channels)
        if self.kind in MOSAICS:
            return cv2.cvtColor(image, MOSAICS[self.kind])
        return image[..., 2::-1] if self.kind == "BGR" else image[..., :3]

    def _values(self, raw: np.ndarray, count: int) -> np.ndarray:
        if not self.packing:
            return raw if self.bits == 8 else raw.view("<u2")
        size = 5 if (self.packing, self.bits) == ("p", 10) else 3  # bytes that hold whole pixels
        groups = np.pad(raw, (0, -len(raw) % size)).reshape(-1, size).T.astype(np.uint16)
        if self.packing == "p":  # the lowest bit first
            step, mask = self.bits - 8, 2**self.bits - 1
            values = [
                (groups[n] | groups[n + 1] << 8) >> (n * step) & mask for n in range(size - 1)
            ]
        else:  # each pixel's high byte, and between them a nibble of low bits for each
            low = self.bits - 8
            values = [groups[2 * n] << low | groups[1] >> (4 * n) & (2**low - 1) for n in (0, 1)]
        return np.stack(values, 1).reshape(-1)[:count]


def layout_of(pixel_format: str) -> Layout | None:
    if not (found := FORMAT.fullmatch(pixel_format)):
        return None
    kind, alpha, bits, packing = found.groups()
    if kind in ("RGB", "BGR"):  # where "Packed" only means that the channels alternate
        return None if packing == "p" else Layout(kind, 4 if alpha else 3, int(bits), None)
    is_known = not alpha and (not packing or bits in ("10", "12"))
    return Layout(kind, 1, int(bits), packing) if is_known else None


def file_of(pixels: np.ndarray, *, compressed: bool) -> tuple[bytes, str]:
    """An image file that holds exactly these values, and its suffix."""
    pixels = np.ascontiguousarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    if pixels.dtype.kind != "u":
        return bytes(imagecodecs.tiff_encode(pixels)), ".tif"
    filtering = imagecodecs.PNG.FILTER.SUB if compressed else imagecodecs.PNG.FILTER.NONE
    return bytes(imagecodecs.png_encode(pixels, level=int(compressed), filter=filtering)), ".png"
