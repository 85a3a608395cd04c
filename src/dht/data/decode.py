"""The one way from a file, bytes, a PIL image or an array to pixels."""

import io
import os
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from dht.core.errors import ImageError

Source: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 170_000_000
MAX_BYTES = 1_100_000_000
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "PPM", "GIF")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
ORIENTATION = 274  # the tag's number, in EXIF and in TIFF


def name_of(source: Source) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def decode(source: Source, name: str | None = None) -> np.ndarray:
    """Height x width x 1 or 3 (RGB), upright, as uint8, uint16 or float32. Values are not scaled.

    Alpha is dropped, and a picture whose three channels are equal is grey.
    """
    try:
        return _standard(_pixels(source))
    except ImageError as error:
        raise ImageError(f"{name or name_of(source) or 'the image'} {error}") from error


def read_file(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ImageError("is not a file. Name an image.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ImageError(f"has {size / 1e6:,.0f} MB; the limit is {MAX_BYTES / 1e6:,.0f} MB.")
        return path.read_bytes()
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
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError("does not fit in this machine's free memory.") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"has more than the limit of {MAX_PIXELS:,} pixels.") from error
    except UnidentifiedImageError as error:
        raise ImageError(
            "is not a PNG, JPEG, BMP, TIFF, WebP, GIF or PGM image, or its start is damaged. "
            "Copy it again, or remove it."
        ) from error
    except Exception as error:  # decoders raise all kinds on damaged data
        read = "" if isinstance(source, Image.Image) else f" ({len(source):,} bytes read)"
        raise ImageError(f"is cut short or damaged{read}. Copy it again, or remove it.") from error


def _from_bytes(data: bytes) -> np.ndarray:
    if not data:
        raise ImageError("is empty. Copy it again, or remove it.")
    if data.startswith(TIFF_MAGIC):
        return _from_tiff(data)
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    _check_size(image.height, image.width)
    if image.format != "MPO":  # a JPEG with a preview
        _check_pages(getattr(image, "n_frames", 1))
    # A JPEG that was made at its full length and never filled in decodes without complaint.
    is_padded = image.format in ("JPEG", "MPO") and data.endswith(bytes(16))
    if is_padded and b"\xff\xd9" not in data.rstrip(b"\0")[-64:]:
        raise EOFError
    if _is_too_deep_for_pillow(image, data):
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise EOFError
        pixels = pixels[..., 2::-1] if pixels.ndim == 3 else pixels
        return _upright(pixels, image.getexif().get(ORIENTATION))
    return _from_pil(image)


def _is_too_deep_for_pillow(image: Image.Image, data: bytes) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and rescales a PGM or PPM by its stated maximum."""
    if image.format == "PNG":
        return data[24] == 16 and image.mode != "I;16"
    if image.format == "PPM":
        arguments = image.tile[0].args  # type: ignore[attr-defined]
        return image.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)
    return False


def _from_pil(image: Image.Image) -> np.ndarray:
    _check_size(image.height, image.width)
    image.load()
    orientation = image.getexif().get(ORIENTATION)
    if image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("L" if image.mode == "1" else "RGBA")
    return _upright(np.asarray(image), orientation)


def _from_tiff(data: bytes) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        pages = [p for p in tiff.pages[:64] if not getattr(p, "is_reduced", False)]  # no previews
        _check_pages(len(pages))
        page = pages[0].aspage()
        _check_size(page.imagelength * page.imagedepth, page.imagewidth)
        _check_size(page.tilelength * page.tiledepth, page.tilewidth)
        spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
        if not all(start and count and start + count <= len(data) for start, count in spans):
            raise EOFError
        if len(spans) < np.prod(page.chunked):
            raise EOFError
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        is_jpeg = kind == "YCBCR" and page.compression == tifffile.COMPRESSION.JPEG
        if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") and not is_jpeg:
            raise ImageError(f"has the colour model {kind}. Save it as grey or RGB.")
        has_alpha = any(page.extrasamples)  # 0 marks a channel of data, such as infrared
        channels = page.samplesperpixel - has_alpha
        if channels not in (1, 3):
            raise ImageError(f"has {channels} channels. Save the one or three that show defects.")
        pixels = page.asarray(maxworkers=1)
        if page.axes.startswith("S"):
            pixels = np.moveaxis(pixels, 0, -1)
        if kind == "PALETTE" and page.colormap is not None:
            pixels = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)[pixels]
        elif kind == "MINISWHITE" and pixels.dtype.kind in "ub":
            pixels = pixels ^ pixels.dtype.type(2**page.bitspersample - 1)
        return _upright(pixels, page.tags.valueof(ORIENTATION))


def _upright(pixels: np.ndarray, orientation: object) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ImageError(f"has {width} x {height} pixels; the limit is {MAX_PIXELS:,} in all.")


def _check_pages(pages: int) -> None:
    if pages > 1:
        raise ImageError("holds several pages or frames. Save each as a file of its own.")


def _standard(pixels: np.ndarray) -> np.ndarray:
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > 4:
        raise ImageError(f"has the shape {shape}. Pass H x W, or H x W x C with 1 to 4 channels.")
    _check_size(*pixels.shape[:2])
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
