"""COCO JSON: boxes, polygons and run lengths."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, NonNegativeInt

from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon, Runs, Shape
from dht.core.sample import Annotation
from dht.data.decode import MAX_PIXELS
from dht.data.readers.folder import Folder, split_in_name
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing

Id = int | str
type Size = tuple[float, float]  # width and height
type Listing = tuple[str, Size | None, tuple[Annotation, ...]]  # of one image, which it names first


class _Image(BaseModel):
    id: Id
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None

    @property
    def size(self) -> Size | None:
        return (self.width, self.height) if self.width and self.height else None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str


class _Runs(BaseModel):
    size: tuple[int, int]
    counts: list[NonNegativeInt] | str


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id
    bbox: list[FiniteFloat] | None = None
    segmentation: list[list[FiniteFloat]] | list[FiniteFloat] | _Runs | None = None


class _Document(BaseModel):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def read(folder: Folder) -> list[Statement]:
    found: list[Statement] = []
    for path, document in folder.documents.items():
        if isinstance(document, dict) and len(_Document.model_fields.keys() & document.keys()) > 1:
            with parsing(path, "COCO JSON"):
                found += (
                    Statement(folder.image_named(name, path), path, marks, split_in_name(path))
                    for name, _, marks in listed(path, document)
                )
    # A project that was exported before anyone drew in it lists its images just the same.
    return found if any(each.annotations for each in found) else []


def listed(path: Path, content: object) -> Iterator[Listing]:
    document = _Document.model_validate(content)
    images = _by_id(path, "image", document.images)
    categories = _by_id(path, "category", document.categories)
    marks: dict[str, list[Annotation]] = {id: [] for id in images}
    for item in document.annotations:
        image, category = images.get(str(item.image_id)), categories.get(str(item.category_id))
        if image is None or category is None:
            what = f"category {item.category_id}" if image else f"image {item.image_id}"
            raise DHTError(f"{path} has an annotation of {what}, and lists none such. Mend it.")
        name = category.name.strip()
        marks[str(image.id)] += (Annotation(name, shape, image.size) for shape in _shapes(item))
    for id, image in images.items():
        yield image.file_name, image.size, tuple(marks[id])


def _by_id[Listed: (_Image, _Category)](
    path: Path, kind: str, items: list[Listed]
) -> dict[str, Listed]:
    found: dict[str, Listed] = {}
    for item in items:
        if found.setdefault(str(item.id), item) != item:
            raise DHTError(f"{path} gives the {kind} id {item.id} twice. Give each its own.")
    return found


def _shapes(item: _Annotation) -> list[Shape | None]:
    if isinstance(runs := item.segmentation, _Runs):
        counts = _unpacked(runs.counts) if isinstance(runs.counts, str) else runs.counts
        if runs.size[0] * runs.size[1] > MAX_PIXELS:
            raise ValueError("a mask is larger than any image may be")
        if sum(counts) != runs.size[0] * runs.size[1] or min(counts) < 0:
            raise ValueError("a mask's runs do not add up to its size")
        return [Runs(*runs.size, tuple(counts))]
    nested = [each for each in runs or () if isinstance(each, list)]
    outlines = nested or [[each for each in runs or () if isinstance(each, float)]]
    if whole := [each for each in outlines if len(each) >= 6]:
        return [Polygon.of(each) for each in whole]
    if item.bbox:
        x, y, width, height = item.bbox
        return [Box.between(x, y, x + width, y + height)]
    return [None]


def _unpacked(text: str) -> list[int]:
    """Five bits to a character, with a sixth for "more". From the fourth on, a count is stored
    as its difference from the last but one."""
    counts, value, shift = list[int](), 0, 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            value -= (1 << shift) * bool(code & 16)
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value, shift = 0, 0
    return counts
