"""The one way from a file, bytes, a PIL image or an array to pixels."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageSequence

from dht.core.errors import ImageError
from dht.data.formats import jpeg, others, png
from dht.data.formats.common import MAX_PIXELS as MAX_PIXELS
from dht.data.formats.common import check_size, from_pil

type Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_BYTES = 1_100_000_000
FORMATS = ("PNG", "JPEG", "MPO", "BMP", "WEBP", "PPM", "GIF", "TIFF")  # by Pillow's names
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MP_ENTRIES = 0xB002
NO_MEMORY = "does not fit in this machine's free memory. Free some, or use smaller images."


def name_of(source: Source) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def decode(source: Source, name: str | None = None) -> np.ndarray:
    """Height x width x 1 or 3 (RGB), upright, as uint8, uint16 or float32.

    Values of 8 bits or more are not scaled. Alpha is dropped, and a picture whose three channels
    are equal is grey.
    """
    name = name or name_of(source) or "the image"
    with within_memory(name):
        try:
            return _standard(_pixels(source))
        except ImageError as error:
            raise ImageError(f"{name} {error}") from error


@contextmanager
def within_memory(name: str | None) -> Iterator[None]:
    """Makes a failed allocation, in NumPy, OpenCV or a codec, the image's error."""
    try:
        yield
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        raise ImageError(f"{name or 'the image'} {NO_MEMORY}") from error


def _is_out_of_memory(error: Exception) -> bool:
    if isinstance(error, ImageError):
        return False
    signs = ("out of memory", "insufficient memory", "bad_alloc", "bad allocation")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def read_file(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ImageError("is not a file. Name an image.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ImageError(f"has {size / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:,.0f} MB.")
        return path.read_bytes()
    except MemoryError as error:
        raise ImageError(NO_MEMORY) from error
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ImageError(f"could not be opened ({cause}). Check the path.") from error


def _pixels(source: Source) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source))
    if not isinstance(source, bytes | bytearray | memoryview | Image.Image):
        raise ImageError(f"is a {type(source).__name__}. Pass a path, bytes, PIL image or array.")
    try:
        return _from_pil(source) if isinstance(source, Image.Image) else _from_bytes(bytes(source))
    except Exception as error:  # decoders raise all kinds on damaged data
        if isinstance(error, ImageError) or _is_out_of_memory(error):
            raise
        read = "" if isinstance(source, Image.Image) else f" ({len(source):,} bytes read)"
        raise ImageError(f"is cut short or damaged{read}. Copy it again, or remove it.") from error


def _from_bytes(data: bytes) -> np.ndarray:
    if not data:
        raise ImageError("is empty. Copy it again, or remove it.")
    if data.startswith(png.MAGIC):
        return png.decode(data)
    if data.startswith(jpeg.MAGIC):
        return jpeg.decode(data)
    if data.startswith(TIFF_MAGIC):
        from dht.data.formats import tiff  # slow to import

        return tiff.decode(data)
    if data.startswith(b"BM"):
        return others.bmp(data)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return others.webp(data)
    if data.startswith(b"GIF8"):
        return others.gif(data)
    if others.NETPBM.match(data):
        return others.netpbm(data)
    raise ImageError(
        "is not a PNG, JPEG, BMP, TIFF, WebP, GIF or PGM image, or its start is damaged. "
        "Copy it again, or remove it."
    )


def _from_pil(image: Image.Image) -> np.ndarray:
    """An image that was only opened is read from its file, and so is checked as files are."""
    if not isinstance(image, ImageFile.ImageFile) or _is_chosen_page(image):
        return from_pil(image)
    is_unread = image.tile or image.format == "WEBP"
    if is_unread and image.fp and not image.decoderconfig and image.format in FORMATS:
        place = image.fp.tell()
        image.fp.seek(0)
        data = image.fp.read()
        image.fp.seek(place)
        return _from_bytes(data)
    if getattr(image, "is_animated", False) and not _has_only_previews(image):
        raise ImageError("holds several pages or frames. Pass ImageSequence.Iterator(image).")
    return from_pil(image)


def _has_only_previews(image: Image.Image) -> bool:
    """A camera's JPEG may list previews, which Pillow counts as frames."""
    entries = getattr(image, "mpinfo", {}).get(MP_ENTRIES, [])
    return bool(entries) and all("Thumbnail" in e["Attribute"]["MPType"] for e in entries[1:])


def _is_chosen_page(image: Image.Image) -> bool:
    """Pillow's first page is the same object, in the same state, as the whole file. Only the
    iterator that holds it shows that the other pages will follow."""
    if not getattr(image, "is_animated", False):
        return False
    return image.tell() > 0 or any(
        type(each) is ImageSequence.Iterator and each.im is image for each in gc.get_objects()
    )


def _standard(pixels: np.ndarray) -> np.ndarray:
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise ImageError(f"has the shape {shape}. Pass H x W, or H x W x C with 1 to 4 channels.")
    check_size(*pixels.shape[:2])
    pixels = _standard_depth(pixels[..., : 3 if pixels.shape[2] >= 3 else 1])
    if pixels.shape[2] == 3 and _is_grey(pixels[::16, ::16]) and _is_grey(pixels):
        pixels = pixels[..., :1]
    return np.ascontiguousarray(pixels)


def _is_grey(pixels: np.ndarray) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))


def _standard_depth(pixels: np.ndarray) -> np.ndarray:
    kind, size = pixels.dtype.kind, pixels.dtype.itemsize
    if kind == "b":
        return (pixels.view(np.uint8) > 0) * np.uint8(255)
    if kind == "u" and size <= 2:
        return pixels.astype(f"u{size}", copy=False)
    if kind not in "iuf":
        raise ImageError(f"holds values of type {pixels.dtype}. Pass integers or floats.")
    pixels = pixels.astype(np.float32, copy=False)
    if not np.isfinite(pixels).all():
        raise ImageError("holds NaN or infinite values. Fill them in first.")
    return pixels
