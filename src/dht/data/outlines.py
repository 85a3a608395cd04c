"""Annotations as pixels, and the shapes that drawing tools offer as polygons."""

import cmath
import math
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dht.core.errors import DHTError
from dht.core.geometry import Box, MaskFile, Point, Polygon, Runs
from dht.core.sample import Annotation
from dht.data.decode import MAX_PIXELS, decode

CORNERS = 32  # of the polygon that stands for an ellipse
FRACTION_BITS = 4
SOFT_EDGE = np.ones((7, 7), np.uint8)  # a brush's fading rim lies this near to its stroke


def draw(annotation: Annotation, height: int, width: int) -> np.ndarray:
    """True where the annotation lies in an upright image of this size. A tag lies nowhere."""
    shape, canvas = annotation.shape, np.zeros((height, width), np.uint8)
    if isinstance(shape, MaskFile | Runs):
        marked = _marked(shape)
        _check_upright(marked.shape[::-1], height, width)
        stretched = cv2.resize(
            marked.astype(np.float32), (width, height), None, 0, 0, cv2.INTER_AREA
        )
        return stretched > 0
    stated = annotation.size or (width, height)
    _check_upright(stated, height, width)
    scale = np.divide((width, height), stated)
    if isinstance(shape, Box):
        (x0, y0), (x1, y1) = (
            np.array([(shape.x0, shape.y0), (shape.x1, shape.y1)]) * scale
        ).round()
        if x1 >= 0 and y1 >= 0:
            left, top = int(max(x0, 0)), int(max(y0, 0))
            canvas[top : max(int(y1), top + 1), left : max(int(x1), left + 1)] = 1
    elif shape is not None:
        centres = (np.array(shape.points) * scale - 0.5).clip(-1e6, 1e6)
        points = (centres * 2**FRACTION_BITS).round().astype(np.int32)
        if shape.stroke is None:
            cv2.fillPoly(canvas, [points], 1, shift=FRACTION_BITS)
        else:
            line, thickness = points.repeat(2, 0), max(1, round(shape.stroke * scale.mean()))
            cv2.polylines(canvas, [line], False, 1, thickness, shift=FRACTION_BITS)
    return canvas.view(bool)


def _check_upright(stated: tuple[float, ...], height: int, width: int) -> None:
    if height != width and stated == (height, width):
        raise DHTError(
            f"an annotation was drawn on {height} x {width} pixels, but its image is {width} x "
            f"{height} when upright. Draw it with a tool that applies the EXIF orientation."
        )


def _marked(shape: MaskFile | Runs) -> np.ndarray:
    if isinstance(shape, Runs):
        marks = np.arange(len(shape.counts)) % 2 == 1
        return marks.repeat(shape.counts).reshape(shape.width, shape.height).T
    values = read_mask(shape.path)
    if shape.value is not None:
        return values == shape.value
    is_lossy = shape.path.suffix.lower() in (".jpg", ".jpeg")  # its edges ring
    is_strong = values > values.max() / 2
    if is_lossy:
        return is_strong
    is_fringe = (values.max() == 255) & cv2.dilate(is_strong.view(np.uint8), SOFT_EDGE).view(bool)
    return is_strong | ((values > 0) & ~is_fringe)


def read_mask(path: Path) -> np.ndarray:
    """Height x width, and zero where nothing is marked."""
    values = decode(path).max(2)
    if not values.any() and path.suffix.lower() == ".png":  # black paint on a clear sheet
        try:
            with Image.open(path) as image:
                if image.has_transparency_data:
                    alpha = np.asarray(image.convert("RGBA"))[..., 3]
                    return alpha - alpha.min()
        except (OSError, SyntaxError, ValueError) as error:
            raise DHTError(f"the mask {path} is damaged. Copy it again.") from error
    return values


def extent(annotation: Annotation) -> float:
    """The area of its bounding box, as a share of the image where the size is stated."""
    shape = annotation.shape
    if isinstance(shape, MaskFile):
        return float(_marked(shape).mean())
    if isinstance(shape, Runs):
        *_, width, height = cv2.boundingRect(_marked(shape).astype(np.uint8, order="C"))
        return width * height / (shape.width * shape.height)
    box = shape.bounds if isinstance(shape, Polygon) else shape
    return box.area / math.prod(annotation.size or (1, 1)) if box else 0


def runs_of(patch: np.ndarray, height: int, width: int, corner: tuple[int, int] = (0, 0)) -> Runs:
    """The runs of an image that holds the mask `patch` with its top left at `corner`."""
    if height * width > MAX_PIXELS:
        raise ValueError("a mask is larger than any image may be")
    mask = np.zeros((height, width), bool)
    place = mask[corner[1] :, corner[0] :][: patch.shape[0], : patch.shape[1]]
    place[:] = patch[: place.shape[0], : place.shape[1]]
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return Runs(height, width, tuple(np.diff([0, *changes, mask.size]).tolist()))


def ellipse(centre: Point, across: float, down: float) -> Polygon:
    angles = [2 * math.pi * step / CORNERS for step in range(CORNERS)]
    x, y = centre
    return Polygon(tuple((x + across * math.cos(a), y + down * math.sin(a)) for a in angles))


def turned(polygon: Polygon, pivot: Point, degrees: float) -> Polygon:
    """Clockwise on the screen."""
    origin, turn = complex(*pivot), cmath.rect(1, math.radians(degrees))
    points = (origin + (complex(*point) - origin) * turn for point in polygon.points)
    return Polygon(tuple((point.real, point.imag) for point in points))
