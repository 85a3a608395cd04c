"""The labels that `dht app` saves: a table of classes, and COCO JSON for what was drawn.

The table says which images are labelled. The COCO file lists those with shapes and the good ones,
so that no other tool takes a defect that nobody outlined for a good part.
"""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon
from dht.core.sample import Annotation
from dht.core.spreadsheets import as_text
from dht.data.names import is_good_name, key
from dht.data.outlines import draw
from dht.data.readers import coco, table
from dht.data.readers.text import parsing, read_text

FILES = TABLE, SHAPES = "dht-labels.csv", "dht-labels.coco.json"


@dataclass(frozen=True)
class Entry:
    """What a person said of one image."""

    label: str | None  # None takes away the label that the folder's layout gives it
    shapes: tuple[Annotation, ...] = ()  # boxes and polygons, in the pixels of `size`
    size: coco.Size | None = None
    cells: dict[str, str] = field(default_factory=dict)  # who, when, and the user's own columns


def read(folder: Path) -> dict[str, Entry]:
    """By the image's path from `folder`, with forward slashes."""
    path, drawn = folder / TABLE, dict(_drawn(folder / SHAPES))
    entries: dict[str, Entry] = {}
    for number, cells in table.rows_of(path) if path.exists() else ():
        name = cells.pop("image").replace("\\", "/").removeprefix("./")
        cells = {column: unquoted(cell) for column, cell in cells.items()}
        said = cells.pop("label")
        label = None if key(said) in table.NO_VALUE else said
        size, shapes = drawn.get(name, (None, ()))
        first = entries.setdefault(name, Entry(label, shapes, size, cells))
        if key(first.label or "") != key(label or ""):
            raise DHTError(f"{path}, row {number} gives {name} a second label. Keep one row.")
    for name, (_, shapes) in drawn.items():
        label = entries[name].label if name in entries else None
        if shapes and (label is None or is_good_name(label)):
            raise DHTError(
                f"{folder / SHAPES} marks a defect in {name}, but {TABLE} gives it no defect's "
                f"class. Label it '{shapes[0].label}' there, and change it in the app."
            )
    return entries


def _drawn(path: Path) -> Iterator[tuple[str, tuple[coco.Size | None, tuple[Annotation, ...]]]]:
    if path.exists():
        with parsing(path, "COCO JSON"):
            for name, size, marks in coco.listed(path, json.loads(read_text(path))):
                if marks and size is None:
                    raise ValueError(f"{name} has no width and height")
                yield name, (size, as_outlines(marks, size) if size else ())


def unquoted(cell: str) -> str:
    return cell[1:] if as_text(cell[1:]) == cell else cell


def as_outlines(annotations: tuple[Annotation, ...], size: coco.Size) -> tuple[Annotation, ...]:
    """Boxes and closed polygons in an image of `size`. A mask becomes its outer contours."""
    found: list[Annotation] = []
    for each in annotations:
        shape, (across, down) = each.shape, np.divide(size, each.size or size).tolist()
        shapes: list[Box | Polygon] = []
        if isinstance(shape, Box):
            shapes = [Box(shape.x0 * across, shape.y0 * down, shape.x1 * across, shape.y1 * down)]
        elif isinstance(shape, Polygon) and shape.stroke is None:
            shapes = [Polygon(tuple((x * across, y * down) for x, y in shape.points))]
        elif shape is not None:
            shapes = list(_contours(draw(each, int(size[1]), int(size[0]))))
        found += (Annotation(each.label, outline, size) for outline in shapes)
    return tuple(found)


def _contours(mask: np.ndarray) -> Iterator[Box | Polygon]:
    found, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    for contour in found:
        x, y, width, height = cv2.boundingRect(contour)
        is_flat = len(contour) < 3
        points = contour.ravel() + 0.5  # pixels' centres
        yield Box(x, y, x + width, y + height) if is_flat else Polygon.of(points.tolist())


def as_table(entries: Mapping[str, Entry]) -> bytes:
    columns = list(dict.fromkeys(column for entry in entries.values() for column in entry.cells))
    said = [(entry.label or "", *map(entry.cells.get, columns)) for entry in entries.values()]
    quoted = {row: list(map(as_text, row)) for row in set(said)}
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["image", "label", *columns])
    writer.writerows(
        [name if name[0].isalnum() else f"./{name}", *quoted[row]]
        for name, row in zip(entries, said, strict=True)
    )
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel takes it for ANSI


def as_coco(entries: Mapping[str, Entry]) -> bytes:
    images: list[dict[str, object]] = []
    annotations: list[dict[str, object]] = []
    categories: dict[str, int] = {}
    for name, entry in entries.items():
        if entry.size and (entry.shapes or is_good_name(entry.label or "")):
            width, height = map(int, entry.size)
            images.append(
                {"id": len(images) + 1, "file_name": name, "width": width, "height": height}
            )
            for each in entry.shapes:
                category = categories.setdefault(each.label, len(categories) + 1)
                ids = {"id": len(annotations) + 1, "image_id": len(images), "category_id": category}
                annotations.append({**ids, **_geometry(each), "iscrowd": 0})
    named = [{"id": id, "name": name} for name, id in categories.items()]
    document = {"images": images, "annotations": annotations, "categories": named}
    return json.dumps({"info": {}, "licenses": [], **document}).encode()


def _geometry(annotation: Annotation) -> dict[str, object]:
    shape = annotation.shape
    assert isinstance(shape, Box | Polygon)
    box, rings, area = shape, [], None
    if isinstance(shape, Polygon):
        box, rings = shape.bounds, [[number for point in shape.points for number in point]]
        area = cv2.contourArea(np.array(shape.points, np.float32))
    assert isinstance(box, Box)
    return {
        "bbox": [box.x0, box.y0, box.x1 - box.x0, box.y1 - box.y0],
        "segmentation": rings,
        "area": box.area if area is None else area,
    }
