"""LabelMe, and the tools that write its format: a JSON file for each image."""

import base64
import math
from collections.abc import Iterator

from pydantic import BaseModel, Field, FiniteFloat

from dht.core.errors import ImageError
from dht.core.geometry import Polygon, Shape
from dht.core.sample import Annotation
from dht.data.decode import decode
from dht.data.names import is_good_name
from dht.data.outlines import ellipse, runs_of
from dht.data.readers.folder import Folder
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing

BACKGROUND, IGNORE = "_background_", "__ignore__"
STROKE = 10  # pixels; as wide as LabelMe's own converters draw lines and points


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    shape_type: str | None = None
    mask: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    image: str = Field("", alias="imagePath")
    width: FiniteFloat | None = Field(None, alias="imageWidth")
    height: FiniteFloat | None = Field(None, alias="imageHeight")


def read(folder: Folder) -> Iterator[Statement]:
    for path, content in folder.documents.items():
        if not (isinstance(content, dict) and _is_labelme(content)):
            continue
        with parsing(path, "LabelMe JSON"):
            document = _Document.model_validate(content)
            marks = _annotations(document)
        image = folder.image_beside(path, document.image)
        # Flags of which none is ticked are a question that nobody answered.
        is_open = document.flags or any(shape.label == IGNORE for shape in document.shapes)
        if marks or not is_open:
            yield Statement(image, path, marks)


def _is_labelme(content: dict[str, object]) -> bool:
    return "shapes" in content or {"imagePath", "imageHeight", "flags"} <= content.keys()


def _annotations(document: _Document) -> tuple[Annotation, ...]:
    size = (document.width, document.height) if document.width and document.height else None
    drawn = [
        Annotation(shape.label.strip(), _shape(shape, document), size)
        for shape in document.shapes
        if shape.label not in (BACKGROUND, IGNORE)
    ]
    ticked = [name for name, is_set in (document.flags or {}).items() if is_set and name != IGNORE]
    if any(not is_good_name(each.label) for each in drawn):  # then flags are remarks, as `checked`
        ticked = list(filter(is_good_name, ticked))
    return (*drawn, *map(Annotation, ticked))


def _shape(shape: _Shape, document: _Document) -> Shape:
    points, kind = tuple(shape.points), shape.shape_type or "polygon"
    if kind == "mask" and shape.mask and document.width and document.height:
        try:
            patch = decode(base64.b64decode(shape.mask)).max(2) > 0
        except ImageError as error:
            raise ValueError("a mask is damaged") from error
        x, y = (max(0, int(each)) for each in points[0])
        return runs_of(patch, int(document.height), int(document.width), (x, y))
    if kind in ("rectangle", "mask"):
        return Polygon(points).bounds
    if kind == "circle":
        centre, rim = points
        return ellipse(centre, math.dist(centre, rim), math.dist(centre, rim))
    is_line = kind in ("line", "linestrip", "point", "points") or len(points) < 3
    return Polygon(points, STROKE if is_line else None)
