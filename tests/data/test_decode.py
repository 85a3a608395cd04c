import io
import struct
import zlib
from contextlib import suppress

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import damaged, encoded, picture
from PIL import Image, ImageFile, ImageOps, ImageSequence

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


def pages(format):
    frames = [Image.fromarray(each) for each in (GREY, 255 - GREY, GREY // 2)]
    return encoded(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)


STACK = np.stack([GREY, GREY // 2])
PLAIN_PGM = b"P2 2 1 255\n7 9\n"
SEVERAL = {
    **{format: pages(format) for format in ("PNG", "MPO", "GIF", "WEBP", "TIFF")},
    **{f"two {f}": encoded(GREY, f) * 2 for f in ("PNG", "JPEG", "BMP", "PPM", "GIF", "WEBP")},
    "two deep PGM": encoded(RAMP, "PPM") * 2,
    "two plain PGM": PLAIN_PGM * 2,
    "ImageJ": tiff(STACK, imagej=True, truncate=True),
    "truncated": tiff(STACK, truncate=True),
    "volume": tiff(STACK, volumetric=True, tile=(16, 16)),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_later_frames_are_never_passed_over(name):
    for source in (SEVERAL[name], Image.open(io.BytesIO(SEVERAL[name]))):
        with pytest.raises(ImageError, match="several pages or frames"):
            decode(source)


@pytest.mark.parametrize("format", ["PNG", "GIF", "WEBP", "TIFF"])
def test_pages_are_read_one_by_one_but_not_as_one(format):
    burst = Image.open(io.BytesIO(pages(format)))
    read = [decode(page)[..., 0] for page in ImageSequence.Iterator(burst)]
    np.testing.assert_array_equal(read, [GREY, 255 - GREY, GREY // 2])
    burst.seek(0)
    burst.load()
    with pytest.raises(ImageError, match="several"):
        decode(burst)


def test_a_tiff_that_is_cut_before_its_second_page_is_not_its_first():
    data = pages("TIFF")
    with pytest.raises(ImageError, match="cut short"):
        decode(data[: tifffile.TiffFile(io.BytesIO(data)).pages[1].offset])


def test_a_jpegs_preview_is_no_second_frame():
    preview = [Image.fromarray(GREY[::2, ::2])]
    both = encoded(GREY, "MPO", save_all=True, append_images=preview)
    np.testing.assert_array_equal(decode(both), decode(encoded(GREY, "JPEG")))
    segment = both.index(b"MPF\0") - 2
    at = segment + int.from_bytes(both[segment : segment + 2]) - 16  # the last entry's type
    at -= len(both[: at + 16]) - len(both[: at + 16].rstrip(b" "))  # Pillow pads the segment
    loaded = Image.open(io.BytesIO(both[:at] + b"\1\0\1\0" + both[at + 4 :]))
    assert loaded.n_frames == 2
    loaded.load()
    np.testing.assert_array_equal(decode(loaded), decode(both))


TWELVE_BIT_JPEG = bytes(imagecodecs.jpeg8_encode(RAMP, level=95, bitspersample=12))
UNCHECKED = {format: encoded(COLOUR, format) for format in ("BMP", "PPM", "TIFF")}
COMPRESSED = {
    **{format: encoded(COLOUR, format) for format in ("PNG", "JPEG", "GIF", "WEBP")},
    "lossless WebP": encoded(COLOUR, "WEBP", lossless=True),
    "progressive": encoded(COLOUR, "JPEG", progressive=True),
    "12-bit JPEG": TWELVE_BIT_JPEG,
    **{each: tiff(COLOUR, compression=each) for each in ("lzw", "zlib", "jpeg", "packbits")},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*COMPRESSED, *UNCHECKED])
def test_a_half_written_file_is_an_error_whatever_pillow_was_told(name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    whole = (COMPRESSED | UNCHECKED)[name]
    decode(whole)
    for lost in range(48, len(whole) // 2, COLOUR[0].size if name in UNCHECKED else 37):
        for source in (whole[:-lost], whole[:-lost] + bytes(lost)):
            with pytest.raises(ImageError, match="cut short or damaged"):
                decode(source)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 16}, {"tile": (16, 32)}], ids=str)
def test_a_tiff_with_any_strip_or_tile_cut_short_is_an_error(layout):
    pixels, file = np.where(np.indices(GREY.shape)[1] > 30, 0, GREY), io.BytesIO()
    tifffile.imwrite(file, pixels, compression="packbits", **layout)
    np.testing.assert_array_equal(decode(whole := file.getvalue())[..., 0], pixels)
    with tifffile.TiffFile(io.BytesIO(whole)) as tiff:
        counts = tiff.pages.first.tags["TileByteCounts" if "tile" in layout else "StripByteCounts"]
    for short in range(len(counts.value)):
        with tifffile.TiffFile(file := io.BytesIO(whole)) as tiff:
            lengths = [2 if at == short else count for at, count in enumerate(counts.value)]
            tiff.pages.first.tags[counts.code].overwrite(lengths)
        with pytest.raises(ImageError, match="cut short or damaged"):
            decode(file.getvalue())


@pytest.mark.parametrize("format", UNCHECKED)
def test_black_backgrounds_and_bands_are_no_unfilled_file(format):
    y, x = np.indices(GREY.shape)
    areas = (y > 30, y < 9, x > 40, x + 2 * y > 90, x - 2 * y > 9, x >= 0)
    crack = (abs(y + x / 100 - 20.3) < 5) * np.uint8(255)  # a mask, right across the part
    for pixels in (*(np.where(area, 0, GREY) for area in areas), crack, crack[::-1]):
        np.testing.assert_array_equal(decode(encoded(pixels, format))[..., 0], pixels)


def test_an_opened_image_is_checked_as_its_file_is(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(ImageError, match="cut short"):
        decode(Image.open(io.BytesIO(JPEG[:-100])))


def test_a_jpeg_with_a_hole_or_an_early_end_is_an_error():
    for data in (JPEG[:-300] + JPEG[-2:], JPEG[:-700] + bytes(400) + JPEG[-300:]):
        with pytest.raises(ImageError, match="damaged"):
            decode(data)


def test_no_flipped_bit_changes_a_pngs_pixels():
    for copy in damaged(encoded(COLOUR), 150):
        with suppress(ImageError):
            np.testing.assert_array_equal(decode(copy), COLOUR)


@pytest.mark.parametrize("pixels", [GREY, COLOUR])
def test_a_png_that_was_closed_before_its_last_rows_is_an_error(pixels):
    with pytest.raises(ImageError, match="cut short"):
        decode(encoded(pixels)[:33] + encoded(pixels[:30])[33:])


def png_with(kind, body):
    png, chunk = encoded(GREY), kind + body
    return png[:33] + len(body).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + png[33:]


WIPED = b"Exif\0\0" + bytes(64)
OPAQUE = np.full((64, 64, 1), 65535, np.uint16)
SAME = {
    "long text": (png_with(b"zTXt", b"Log\0\0" + zlib.compress(bytes(3_000_000))), GREY),
    "unknown packing": (png_with(b"zTXt", b"Log\0\7abc"), GREY),
    "bad profile": (png_with(b"iCCP", b"x\0\0abc"), GREY),
    "bad PNG EXIF": (png_with(b"eXIf", bytes(9)), GREY),
    "XMP": (
        png_with(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0tiff:Orientation="3"'),
        GREY[::-1, ::-1],
    ),
    "bad JPEG EXIF": (encoded(picture(), "JPEG", dpi=(72, 72), exif=WIPED), JPEG),
    "bad WebP EXIF": (encoded(GREY, "WEBP", lossless=True, exif=WIPED), GREY),
    "padded scan": (JPEG[:-2] + bytes(200) + JPEG[-2:], JPEG),
    "padded file": (JPEG + bytes(500), JPEG),
    "OpenCV's alpha": (cv2.imencode(".tif", np.dstack([GREY] * 4))[1].tobytes(), GREY),
    "OpenCV's deep alpha": (
        cv2.imencode(".tif", np.dstack([DEEP_COLOUR[..., ::-1], OPAQUE]))[1].tobytes(),
        DEEP_COLOUR,
    ),
    "RGBX": (encoded(Image.fromarray(COLOUR).convert("RGBX"), "TIFF"), COLOUR),
    "2 bits": (tiff(GREY // 85, bitspersample=2), GREY // 85 * 85),
    "4 bits": (tiff(GREY // 17, bitspersample=4), GREY // 17 * 17),
    "4 bits, white is 0": (
        tiff(15 - GREY // 17, bitspersample=4, photometric="miniswhite"),
        GREY // 17 * 17,
    ),
    "1 bit": (encoded(GREY > 128), GREY > 128),
    "12-bit JPEG": (TWELVE_BIT_JPEG, imagecodecs.jpeg8_decode(TWELVE_BIT_JPEG)),
    "lossless JPEG": (bytes(imagecodecs.jpeg8_encode(GREY, lossless=True)), GREY),
    "blank WebP": (encoded(GREY * 0, "WEBP", lossless=True), GREY * 0),
    "plain PGM": (PLAIN_PGM, np.array([[7, 9]], np.uint8)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_whole_picture_is_read_whatever_comes_with_it(name):
    np.testing.assert_array_equal(*map(decode, SAME[name]), strict=True)


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", [{"subsampling": n} for n in range(3)] + [{"progressive": 1}])
def test_a_jpeg_has_the_pixels_that_pillow_gives(mode, options):
    data = encoded(Image.fromarray(COLOUR[:37, :51]).convert(mode), "JPEG", **options)
    np.testing.assert_array_equal(decode(data), decode(Image.open(io.BytesIO(data)).copy()))


def test_a_failed_allocation_is_the_images_error():
    with pytest.raises(ImageError, match=r"a\.png does not fit"), module.within_memory("a.png"):
        cv2.resize(GREY, (2**30, 2**30))
