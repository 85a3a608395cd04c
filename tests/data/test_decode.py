import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from helpers import damaged, encoded, picture
from PIL import Image, ImageOps

from dht.core.errors import ImageError
from dht.data import decode as module
from dht.data.decode import decode

GREY = picture("scratch", shape=(40, 56))
COLOUR = np.dstack([GREY, GREY // 2, 255 - GREY])
RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)
DEEP_COLOUR = np.dstack([RAMP, RAMP.T, RAMP + 8])


def tiff(pixels, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, pixels, **options)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("mode", "format"),
    [(m, "PNG") for m in ("L", "LA", "RGB", "RGBA", "P")]
    + [(m, "TIFF") for m in ("L", "LA", "RGB", "RGBA", "P")]
    + [("L", "BMP"), ("RGB", "BMP"), ("P", "BMP"), ("L", "PPM"), ("RGB", "WEBP"), ("L", "GIF")],
)
def test_one_picture_is_the_same_in_every_mode_and_format(mode, format):
    image = Image.fromarray(GREY).convert(mode)
    for source in (encoded(image, format, lossless=True), image):
        np.testing.assert_array_equal(decode(source), GREY[..., None], strict=True)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (encoded(RAMP), RAMP),
        (tiff(RAMP, compression="lzw"), RAMP),
        (tiff(RAMP, byteorder=">"), RAMP),
        (tiff(RAMP, bitspersample=12), RAMP),
        (tiff(65535 - RAMP, photometric="miniswhite"), RAMP),
        (b"P5 64 64 4095\n" + RAMP.astype(">u2").tobytes(), RAMP),
        (b"P6 64 64 65535\n" + DEEP_COLOUR.astype(">u2").tobytes(), DEEP_COLOUR),
        (cv2.imencode(".png", DEEP_COLOUR[..., ::-1])[1].tobytes(), DEEP_COLOUR),
        (
            tiff(DEEP_COLOUR.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
            DEEP_COLOUR,
        ),
        (tiff(RAMP.astype(np.float32) / 7), RAMP.astype(np.float32) / 7),
        (tiff(-RAMP.astype(np.int16)), -RAMP.astype(np.float32)),
    ],
    ids=range(11),
)
def test_depth_is_kept(data, expected):
    np.testing.assert_array_equal(decode(data), np.atleast_3d(expected), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF"])
def test_orientation_is_applied(orientation, format):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(COLOUR, format, exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    np.testing.assert_array_equal(decode(data), upright)
    np.testing.assert_array_equal(decode(Image.open(io.BytesIO(data))), upright)


def test_a_tiffs_preview_is_no_second_page():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(RAMP)
        writer.write(GREY, subfiletype=1)
    np.testing.assert_array_equal(decode(buffer.getvalue())[..., 0], RAMP)


JPEG = encoded(picture(), "JPEG")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "is empty"),
        (JPEG[: len(JPEG) // 2], "cut short"),
        (JPEG[: len(JPEG) // 2].ljust(len(JPEG), b"\0"), "cut short"),
        (encoded(GREY)[:-200], "cut short"),
        (encoded(GREY, "BMP")[:-200], "cut short"),
        (tiff(RAMP)[:-200], "cut short"),
        (b"<html>", "is not a PNG"),
        (tiff(np.stack([RAMP] * 5), photometric="minisblack"), "several pages"),
        (
            tiff(np.dstack([RAMP] * 6), photometric="minisblack", planarconfig="contig"),
            "6 channels",
        ),
        (tiff(np.dstack([RAMP] * 4), photometric="rgb", extrasamples=[0]), "4 channels"),
        (np.full((20, 20), np.nan), "NaN"),
        (np.zeros((3, 20, 20), np.uint8), "shape"),
        (42, "is a int"),
        ("absent.png", "absent.png could not be opened"),
    ],
    ids=range(14),
)
def test_a_bad_image_names_its_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        decode(source)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_100, 2**31 - 1])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(encoded(GREY))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(ImageError, match="limit"):
        decode(data)


def test_too_large_a_file_is_not_read(tmp_path):
    with (tmp_path / "big.png").open("wb") as file:
        file.truncate(module.MAX_BYTES + 1)
    with pytest.raises(ImageError, match="limit is 1,100 MB"):
        decode(tmp_path / "big.png")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "data",
    [encoded(COLOUR, format) for format in ("PNG", "JPEG", "BMP", "WEBP", "PPM", "TIFF")]
    + [
        encoded(RAMP),
        tiff(RAMP, compression="lzw"),
        tiff(DEEP_COLOUR, tile=(32, 32), compression="zlib"),
    ]
    + [cv2.imencode(".png", DEEP_COLOUR)[1].tobytes()],
    ids=range(10),
)
def test_a_damaged_image_gives_an_error_or_pixels(data):
    errors = 0
    for copy in damaged(data, 100):
        try:
            assert decode(copy).ndim == 3
        except ImageError:
            errors += 1
    assert errors >= 30  # a third are cut short
