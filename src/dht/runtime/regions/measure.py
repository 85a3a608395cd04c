"""A mask's outline, area, length and width."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from dht.core.regions import Region

SMOOTHING = 0.7  # pixels by which a polygon may leave the mask's edge
MOST_PIECES = 40  # more are a field of specks, which is outlined as a whole


class Placed(NamedTuple):
    """A mask, and where it lies in the image."""

    mask: np.ndarray
    corner: tuple[float, float] = (0, 0)  # x and y of its top left
    pixel: tuple[float, float] = (1, 1)  # the width and height of one of its pixels


class Size(NamedTuple):
    polygon: np.ndarray
    area: float
    length: float
    width: float


def _joined(mask: np.ndarray) -> np.ndarray:
    """With a line from each piece to the nearest larger one, so that one outline holds them."""
    pieces = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if len(pieces) == 1:
        return mask
    if len(pieces) > MOST_PIECES:
        return cv2.fillConvexPoly(mask, cv2.convexHull(np.concatenate(pieces)), 1)
    first, *others = (p[:: 1 + len(p) // 200, 0] for p in sorted(pieces, key=len, reverse=True))
    while others:
        rest = np.concatenate(others).astype(np.float32)
        apart, nearest = cv2.batchDistance(rest, first.astype(np.float32), cv2.CV_32F, K=1)
        at = int(apart.argmin())
        cv2.line(mask, first[nearest[at, 0]].tolist(), rest[at].astype(int).tolist(), 1)
        number = np.searchsorted(np.cumsum([len(each) for each in others]), at, "right")
        first = np.concatenate([first, others.pop(number)])
    return mask


def size_of(placed: Placed) -> Size:
    """Length is the greater of the widest span and the course, and width is at the widest place.

    Simplified by its own width, a scratch's edge runs along its course and back, however it bends.
    """
    mask = cv2.copyMakeBorder(placed.mask.view(np.uint8), 1, 2, 1, 2, cv2.BORDER_CONSTANT)
    pixel, scale = np.array(placed.pixel, np.float32), math.sqrt(math.prod(placed.pixel))
    area = cv2.countNonZero(mask) * scale**2
    width = (2 * float(cv2.distanceTransform(mask, cv2.DIST_L2, 5).max()) - 0.5) * scale
    mask = _joined(mask)
    edges = [
        edge[:, 0].astype(np.float32) * pixel
        for edge in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    ]
    hull = cv2.convexHull(np.concatenate(edges))[:, 0] @ np.array([1, 1j])
    span = float(np.abs(hull[:, None] - hull).max())
    course = sum(
        cv2.arcLength(cv2.approxPolyDP(edge, max(width, 2 * scale), True), True) / 2
        for edge in edges
        if np.ptp(edge, 0).max() > min(span / 2, 2 * width)  # a loop counts, and a pinhole not
    )
    length = max(span, course) + scale / 2
    corners = cv2.dilate(mask, np.ones((2, 2), np.uint8))
    outline = max(cv2.findContours(corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=len)
    simpler = cv2.approxPolyDP(outline, SMOOTHING, True)
    polygon = ((simpler if len(simpler) > 3 else outline)[:, 0] - 1) * placed.pixel + placed.corner
    return Size(polygon, area, length, min(width, length))


def region_of(
    label: str,
    score: float,
    size: Size,
    mm_per_px: float | None,
    length_error: float = 0,
    area_error: float = 0,
) -> Region:
    polygon = size.polygon.round(1)
    region: Region = {
        "label": label,
        "score": round(min(1.0, float(score)), 4),
        "polygon": polygon.tolist(),
        "box": [*polygon.min(0).tolist(), *polygon.max(0).tolist()],
        "area": round(float(size.area), 1),
        "length": round(float(size.length), 1),
        "width": round(float(size.width), 1),
        "area_error": round(float(area_error), 1),
        "length_error": round(float(length_error), 1),
    }
    if mm_per_px:
        region["area_mm2"] = float(f"{region['area'] * mm_per_px**2:.6g}")
        region["length_mm"] = float(f"{region['length'] * mm_per_px:.6g}")
        region["width_mm"] = float(f"{region['width'] * mm_per_px:.6g}")
    return region
