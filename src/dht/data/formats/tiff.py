"""TIFF, in every depth and compression."""

import io
import json
import struct

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage, TiffPages

from dht.core.errors import ImageError
from dht.data.formats.common import ORIENTATION, check_single, check_size, filled, upright

MAX_PAGES = 64  # that are looked at; a pyramid of previews has fewer


def decode(data: bytes) -> np.ndarray:
    with TiffFile(io.BytesIO(data)) as tiff:
        page = _only_page(tiff, data)
        check_size(page.imagelength, page.imagewidth)
        check_size(page.tilelength * page.tiledepth, page.tilewidth)
        _check_whole(page, data)
        return upright(_pixels(page), page.tags.valueof(ORIENTATION))


def _only_page(tiff: TiffFile, data: bytes) -> TiffPage:
    pages = [page.aspage() for page in tiff.pages[:MAX_PAGES]]
    whole = [page for page in pages if not page.is_reduced]  # no previews
    first = (whole or pages)[0]
    nested = TiffPages(first)[:MAX_PAGES] if first.subifds else []
    check_single(len(whole) > 1 or any(page.aspage().shape == first.shape for page in nested))
    check_single(first.imagedepth > 1 or _is_stack(tiff, first))
    # tifffile passes over a link to a page that is not there.
    if link := tiff.pages.next_page_offset:
        (onward,) = struct.unpack(tiff.tiff.offsetformat, data[link:][: tiff.tiff.offsetsize])
        if onward:
            raise EOFError
    return first


def _is_stack(tiff: TiffFile, page: TiffPage) -> bool:
    """ImageJ, MetaMorph and tifffile can each store many planes under one directory."""
    if page.is_imagej:
        return (tiff.imagej_metadata or {}).get("images", 1) != 1
    if page.is_stk:
        return page.tags["UIC2tag"].count > 1
    if '"truncated"' in (description := page.shaped_description or ""):
        return bool(np.prod(json.loads(description)["shape"]) > page.size)
    return False


def _check_whole(page: TiffPage, data: bytes) -> None:
    spans = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(spans) < np.prod(page.chunked):
        raise EOFError
    # Both of these end on a code that is not zero, but their decoders do not ask for it.
    has_end_code = page.compression in (COMPRESSION.LZW, COMPRESSION.JPEG)
    for start, count in spans:
        end = start + count
        if not (start and count and end <= len(data)):
            raise EOFError
        if has_end_code and not any(data[max(start, end - 8) : end]):
            raise EOFError


def _unpadded(page: TiffPage) -> np.ndarray:
    """tifffile pads a strip or tile that is cut short. Only padding changes with `fillvalue`."""
    pixels = page.asarray(maxworkers=1, fillvalue=0)
    *_, height, width, _ = page.shaped
    down, across = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    )
    rows, cols = (
        np.r_[step - 1 : side : step, -1] for step, side in ((down, height), (across, width))
    )
    ends = pixels.reshape(page.shaped)[:, :, rows[:, None], cols, -1]
    if not ends.all() and pixels.tobytes() != page.asarray(maxworkers=1, fillvalue=1).tobytes():
        raise EOFError
    return pixels


def _pixels(page: TiffPage) -> np.ndarray:
    kind = PHOTOMETRIC(page.photometric).name
    is_jpeg = kind == "YCBCR" and page.compression == COMPRESSION.JPEG
    if kind not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") and not is_jpeg:
        raise ImageError(f"has the colour model {kind}. Save it as grey or RGB.")
    count = page.samplesperpixel
    too_many = ImageError(f"has {count} channels. Save the one or three that show defects.")
    if count > 4:
        raise too_many
    pixels = _unpadded(page)
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    if page.compression == COMPRESSION.NONE:
        filled(pixels)
    if count in (2, 4):
        # 0 marks a channel of data, such as infrared. OpenCV does not mark its alpha at all.
        is_alpha = any(page.extrasamples) or (kind == "RGB" and not page.extrasamples)
        if not is_alpha and pixels[..., -1].min() != pixels[..., -1].max():
            raise too_many
        pixels = pixels[..., 0] if count == 2 else pixels[..., :3]
    if kind == "PALETTE" and page.colormap is not None:
        colours = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
        return colours.take(pixels, axis=0)
    if pixels.dtype.kind in "ub" and isinstance(bits := page.bitspersample, int):
        white = 2**bits - 1
        if kind == "MINISWHITE":
            pixels = pixels ^ pixels.dtype.type(white)
        if 1 < bits < 8:
            pixels = np.linspace(0, 255, white + 1).round().astype(np.uint8)[pixels]
    return pixels
