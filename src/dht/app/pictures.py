"""Turns an image of any size and depth into what a browser shows: a thumbnail, a preview of the
whole, or a sharp picture of one part."""

import base64
import json
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import cv2
import numpy as np
from fastapi import HTTPException, Query, Response
from pydantic import BaseModel, Field

from dht.app.schemas import problems
from dht.core.geometry import Roi
from dht.runtime.contrast import eight_bit, stretched_levels, usual_levels

LARGEST_THUMBNAIL = 512
LONGEST = 8  # times its size, for the long side of a strip
CACHE_BYTES = 200_000_000
AT_ONCE = 2  # so that a page of thumbnails leaves the line its cores
PICTURE_ROUTE: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/png": {}, "image/jpeg": {}}}}
    | problems(404, 409, 422, 503),
}

Level = Annotated[float, Field(ge=-1e38, le=1e38)]


class Look(BaseModel):
    """How to show an image."""

    size: int = Field(1400, ge=16, le=3000, description="It has at most size x size pixels.")
    box: list[int] = Field([], max_length=4, description="The part to show: x0, y0, x1, y1.")
    low: Level | None = Field(None, description="The value that is shown as black.")
    high: Level | None = Field(None, description="The value that is shown as white.")
    depth: int | None = Field(None, description="Low and high hold only at this many bits.")
    stretch: bool = Field(False, description="Takes black and white from the part that is shown.")


LookQuery = Annotated[Look, Query()]  # it must be its route's only query parameter


class Heat(TypedDict):
    url: str  # of a small transparent picture, as a data URL
    box: list[int] | None  # that it covers; None for the whole image


@dataclass(frozen=True)
class _Decoded:
    pixels: np.ndarray
    levels: tuple[float, float]
    extremes: tuple[float, float]


def heat_of(heatmap: np.ndarray, roi: Roi | None) -> Heat:
    """From amber to red, and clear where the model saw nothing."""
    heat = np.clip(np.nan_to_num(heatmap), 0, 1)
    channels = 0 * heat, 190 - 160 * heat, 255 + 0 * heat, 130 * heat**0.7  # BGRA
    content = cv2.imencode(".png", np.dstack(channels).astype(np.uint8))[1].tobytes()
    return {
        "url": f"data:image/png;base64,{base64.b64encode(content).decode()}",
        "box": [roi.x, roi.y, roi.x + roi.width, roi.y + roi.height] if roi else None,
    }


class Pictures:
    """Keeps the images last looked at decoded, since zooming asks for one many times."""

    def __init__(self) -> None:
        self._decoded: OrderedDict[Hashable, _Decoded] = OrderedDict()
        self._lock, self._turns = threading.Lock(), threading.Semaphore(AT_ONCE)

    def respond(self, key: Hashable, load: Callable[[], np.ndarray], look: Look) -> Response:
        """`key` names the image's content, and `load` decodes it. The header `Picture-Info` has
        the image's size and depth, and the levels that were used."""
        with self._turns:
            return _render(self._get(key, load, keep=look.size > LARGEST_THUMBNAIL), look)

    def _get(self, key: Hashable, load: Callable[[], np.ndarray], *, keep: bool) -> _Decoded:
        with self._lock:
            if key in self._decoded:
                self._decoded.move_to_end(key)
                return self._decoded[key]
        pixels = load()
        image = _Decoded(pixels, usual_levels(pixels), (float(pixels.min()), float(pixels.max())))
        if keep:
            with self._lock:
                self._decoded[key] = image
                held = sum(each.pixels.nbytes for each in self._decoded.values())
                while len(self._decoded) > 1 and (held > CACHE_BYTES or len(self._decoded) > 64):
                    held -= self._decoded.popitem(last=False)[1].pixels.nbytes
        return image


def _render(image: _Decoded, look: Look) -> Response:
    height, width = image.pixels.shape[:2]
    box = look.box or [0, 0, width, height]
    if len(box) != 4 or not (0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height):
        raise HTTPException(422, f"box must be x0, y0, x1, y1 within {width} x {height}.")
    part = image.pixels[box[1] : box[3], box[0] : box[2]]
    low, high = stretched_levels(part) if look.stretch else image.levels
    is_same_depth = look.depth in (None, 8 * part.itemsize)
    if is_same_depth and look.low is not None and look.high is not None and look.low < look.high:
        low, high = look.low, look.high
    info = {
        "width": width,
        "height": height,
        "depth": 8 * part.itemsize,
        "low": low,
        "high": high,
        "least": image.extremes[0],
        "most": image.extremes[1],
        "pixel": part[0, 0].tolist(),  # the first one's values
    }
    rows, cols = part.shape[:2]
    scale = look.size / max(math.sqrt(rows * cols), max(rows, cols) / LONGEST)
    if scale < 1:
        size = max(1, round(cols * scale)), max(1, round(rows * scale))
        part = cv2.resize(part, size, interpolation=cv2.INTER_AREA).reshape(*size[::-1], -1)
    is_exact = scale >= 1 and look.size > LARGEST_THUMBNAIL
    kind, options = ("png", []) if is_exact else ("jpeg", [cv2.IMWRITE_JPEG_QUALITY, 90])
    content = cv2.imencode(f".{kind}", eight_bit(part, (low, high))[..., ::-1], options)[1]
    return Response(content.tobytes(), 200, {"Picture-Info": json.dumps(info)}, f"image/{kind}")
