"""Roboflow's own forms. Its COCO, VOC and YOLO exports are read as those formats."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, TypeAdapter

from dht.core.errors import DHTError
from dht.core.geometry import Box, MaskFile
from dht.core.sample import Annotation, Sample
from dht.data.names import is_unlabelled_name, key
from dht.data.outlines import read_mask
from dht.data.readers import masks, table
from dht.data.readers.folder import Folder
from dht.data.readers.sheets import Row, delimited
from dht.data.readers.statements import Statement
from dht.data.readers.text import parsing, read_lines, read_text

BOXES, CLASSES = TABLES = "_annotations.csv", "_classes.csv"
COPY = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]{20,}")


class _Centred(BaseModel):
    x: FiniteFloat
    y: FiniteFloat
    width: FiniteFloat
    height: FiniteFloat


class _Mark(BaseModel):
    label: str
    coordinates: _Centred


class _CreateML(BaseModel):
    image: str
    annotations: list[_Mark]


def read(folder: Folder) -> Iterator[Statement]:
    for path in folder.files:
        if path.name == BOXES:
            for sample in table.read(path, folder.allows):
                marks = sample.annotations or (Annotation(sample.label),)
                yield Statement(sample.path, path, marks, sample.split)
        elif path.name == "_annotations.txt":
            yield from _keras(folder, path)
        elif path.name == CLASSES:
            with parsing(path, "Roboflow CSV"):
                header, *rows = _filled(path)
                is_legend = key(header[0]) == "pixel value"
                yield from (_segmented if is_legend else _ticked)(folder, path, header, rows)
    for path, content in folder.documents.items():
        first = content[0] if isinstance(content, list) and content else None
        if isinstance(first, dict) and {"image", "annotations"} <= first.keys():
            yield from _create_ml(folder, path, content)


def _filled(path: Path) -> list[Row]:
    """The rows and columns that hold something, since a spreadsheet may have saved the file."""
    delimiter = max(",;\t", key=read_text(path).count)
    rows = [[cell.strip() for cell in row] for row in delimited(path, delimiter)]
    columns = [column for column in zip_longest(*rows, fillvalue="") if any(column)]
    if not columns:
        raise ValueError("it is empty")
    return [list(row) for row in zip(*columns, strict=True) if any(row)]


def _ticked(folder: Folder, path: Path, header: Row, rows: list[Row]) -> Iterator[Statement]:
    """A 0 or 1 for each class. A row of zeros names none, and so does not say "good"."""
    at = next((at for at, name in enumerate(header) if key(name) == "filename"), 0)
    classes = header[:at] + header[at + 1 :]
    for row in rows:
        name, ticks = row[at], [key(cell) for cell in row[:at] + row[at + 1 :]]
        if not {*ticks} <= {"0", "1"}:
            raise ValueError(f"the row of {name} does not have a 0 or 1 for each class")
        image = folder.image_named(name, path)
        labels = [each for each, tick in zip(classes, ticks, strict=True) if tick == "1"]
        if marks := tuple(Annotation(each) for each in labels if not is_unlabelled_name(each)):
            yield Statement(image, path, marks)


def _segmented(folder: Folder, path: Path, _: Row, rows: list[Row]) -> Iterator[Statement]:
    """Masks whose pixel values are classes."""
    names = {int(value): name.strip() for value, name in rows}
    for mask in (each for each in folder.masks if each.parent == path.parent):
        values = [int(value) for value in np.unique(read_mask(mask)) if value]
        if unknown := set(values) - names.keys():
            raise DHTError(f"{mask} has the value {min(unknown)}, which {path} lacks. Add it.")
        marks = tuple(Annotation(names[value], MaskFile(mask, value)) for value in values)
        yield Statement(masks.image_of(folder, mask), mask, marks)


def _keras(folder: Folder, path: Path) -> Iterator[Statement]:
    """`image x0,y0,x1,y1,class ...`, with the names in `_classes.txt`."""
    names = dict(enumerate(read_lines(path.with_name("_classes.txt"))))
    with parsing(path, "Roboflow text"):
        for name, *boxes in filter(None, map(str.split, read_lines(path))):
            marks = []
            for box in boxes:
                x0, y0, x1, y1, index = map(float, box.split(","))
                marks.append(Annotation(names[int(index)], Box.between(x0, y0, x1, y1)))
            image = folder.image_named(name, path)
            if marks:  # a bare name may as well be a line that was cut short
                yield Statement(image, path, tuple(marks))


def _create_ml(folder: Folder, path: Path, content: object) -> Iterator[Statement]:
    with parsing(path, "CreateML JSON"):
        for item in TypeAdapter(list[_CreateML]).validate_python(content):
            marks = tuple(
                Annotation(mark.label.strip(), Box.around(**mark.coordinates.model_dump()))
                for mark in item.annotations
            )
            yield Statement(folder.image_named(item.image, path), path, marks)


def grouped(samples: list[Sample]) -> list[Sample]:
    """Roboflow names each flipped, turned or cropped copy `ORIGINAL.rf.HASH`: they are one part.

    Originals of one name in different classes' folders were different files.
    """
    copies = defaultdict(list)
    for index, sample in enumerate(samples):
        if sample.group is None and (named := COPY.fullmatch(sample.path.stem)):
            is_sorted = key(sample.path.parent.name) == key(sample.label)
            copies[f"{sample.label}/" * is_sorted + named[1]].append(index)
    groups = {index: name for name, each in copies.items() if len(each) > 1 for index in each}
    return [replace(s, group=groups[n]) if n in groups else s for n, s in enumerate(samples)]
