"""Label Studio's JSON export. Its YOLO, COCO and VOC exports are read as those formats."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, TypeAdapter

from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon, Shape
from dht.core.sample import Annotation
from dht.data.decode import MAX_PIXELS
from dht.data.files import is_image
from dht.data.names import DEFECT
from dht.data.outlines import ellipse, runs_of, turned
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing

REGIONS = ("rectangle", "polygon", "ellipse", "brush", "keypoint", "bitmask", "vector")
PERCENT = (100.0, 100.0)


class _Value(BaseModel, extra="allow"):
    """Lengths are in percent of the image's sides."""

    x: FiniteFloat | None = None
    y: FiniteFloat | None = None
    width: FiniteFloat = 0
    height: FiniteFloat | None = None
    radius_x: FiniteFloat | None = Field(default=None, alias="radiusX")
    radius_y: FiniteFloat = Field(default=0, alias="radiusY")
    rotation: FiniteFloat = 0
    points: list[tuple[FiniteFloat, FiniteFloat]] = []
    rle: list[int] = []


class _Result(BaseModel):
    id: str | int | None = None
    type: str
    value: _Value = _Value()
    original_width: FiniteFloat | None = None
    original_height: FiniteFloat | None = None

    @property
    def labels(self) -> list[str]:
        if not self.type.endswith(("labels", "choices", "taxonomy")):
            return []
        given = (self.value.model_extra or {}).get(self.type) or []
        return [str(each[-1] if isinstance(each, list) else each).strip() for each in given]


class _Answer(BaseModel):
    result: list[_Result]
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(BaseModel):
    data: dict[str, object]
    answers: list[_Answer] = Field(validation_alias=AliasChoices("annotations", "completions"))


def read(folder: Folder) -> Iterator[Statement]:
    for path, content in folder.documents.items():
        items = content if isinstance(content, list) else [content]
        keys = {name for item in items if isinstance(item, dict) for name in item}
        if {"annotation_id", "annotator"} <= keys:
            raise DHTError(f"{path} is Label Studio's JSON-MIN. Export the project as JSON.")
        if "data" in keys and keys & {"annotations", "completions"}:
            with parsing(path, "Label Studio JSON"):
                for task in TypeAdapter(list[_Task]).validate_python(items):
                    yield from _statements(folder, path, task)


def _statements(folder: Folder, path: Path, task: _Task) -> Iterator[Statement]:
    """One for each person who submitted the task. Skips and predictions say nothing."""
    answers = [each for each in task.answers if not each.was_cancelled]
    for answer in [each for each in answers if each.ground_truth] or answers:
        marks = tuple(_annotations(answer.result))
        if marks or not answer.result:  # a remark alone does not say that the part is good
            yield Statement(folder.image_named(_image_name(task), path), path, marks)


def _image_name(task: _Task) -> str:
    names = []
    for value in task.data.values():
        if isinstance(value, str):
            local = re.search(r"[?&]d=([^&]+)", value)
            names.append(unquote(local[1] if local else urlsplit(value).path))
    images = set(filter(is_image, names))
    if len(images) != 1:
        raise ValueError(f"a task has {len(images)} images, not one")
    return images.pop()


def _annotations(results: list[_Result]) -> Iterator[Annotation]:
    """A region and its labels may be separate results, which then share an id."""
    regions: dict[object, list[_Result]] = {}
    for number, result in enumerate(results):
        regions.setdefault(result.id or (number,), []).append(result)
    for parts in regions.values():
        drawn = next((each for each in parts if each.type.startswith(REGIONS)), None)
        named = [each for each in parts if each.type.endswith("labels") and each.labels]
        labels = [label for each in named or parts for label in each.labels]
        if drawn is None:
            yield from map(Annotation, labels)
            continue
        width, height = drawn.original_width, drawn.original_height
        size = (width, height) if width and height else PERCENT
        yield from (
            Annotation(name, _shape(drawn.value, *size), size) for name in labels or [DEFECT]
        )


def _shape(value: _Value, width: float, height: float) -> Shape | None:
    across, down = width / 100, height / 100
    if value.rle:
        mask = _brushed(value.rle, int(height), int(width))
        return runs_of(mask, *mask.shape)
    if value.points:
        return Polygon(tuple((x * across, y * down) for x, y in value.points))
    if value.x is None or value.y is None:
        return None
    x, y = value.x * across, value.y * down
    if value.radius_x is not None:
        outline = ellipse((x, y), value.radius_x * across, value.radius_y * down)
        return turned(outline, (x, y), value.rotation)
    if value.height is None:
        return Polygon(((x, y),), stroke=max(1, 2 * value.width * across))
    box = Box.between(x, y, x + value.width * across, y + value.height * down)
    return turned(box.outline, (x, y), value.rotation) if value.rotation else box


def _brushed(packed: list[int], height: int, width: int) -> np.ndarray:
    """A stream of bits: the number of RGBA values, their width, four widths for lengths, and then
    runs that either repeat one value or spell out each."""
    bits, at = "".join(f"{byte:08b}" for byte in bytes(packed)), 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    total, depth, widths = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * height * width or total > 4 * MAX_PIXELS:
        raise ValueError("a brush stroke does not fit its image")
    values, done = np.zeros(total, bool), 0
    while done < total:
        is_repeated, length = take(1), take(widths[take(2)]) + 1
        run = [take(depth) for _ in range(1 if is_repeated else length)]
        values[done : done + length] = run
        done += length
    return values.reshape(height, width, 4)[..., 3]
