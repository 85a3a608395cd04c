"""Every annotation format: a written set reads back the same, and damage makes no defect good."""

import json
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from helpers import encoded
from hypothesis import given, settings
from hypothesis import strategies as st

from dht import DHTError
from dht.data.layouts import find_samples
from dht.data.outlines import draw

HEIGHT, WIDTH = 20, 40
CLASSES = ["pit", "Kratzer ä", "划痕"]
PHOTO = encoded(np.random.default_rng(0).integers(1, 255, (HEIGHT, WIDTH), np.uint8))


class Mark(NamedTuple):
    label: str
    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def corners(self):
        return [(self.x0, self.y0), (self.x1, self.y0), (self.x1, self.y1), (self.x0, self.y1)]

    @property
    def sides(self):
        return self.x1 - self.x0, self.y1 - self.y0

    @property
    def centred(self):
        return (self.x0 + self.x1) / 2, (self.y0 + self.y1) / 2, *self.sides


class Part(NamedTuple):
    id: int
    split: str
    marks: list

    @property
    def name(self):
        return f"p{self.id}.png"

    @property
    def path(self):
        return f"{self.split}/{self.name}"

    def beside(self, suffix):
        return self.path.replace(".png", suffix)

    @property
    def label(self):
        return max(self.marks, key=lambda m: np.prod(m.sides)).label if self.marks else "good"


def painted(marks):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    for mark in marks:
        mask[mark.y0 : mark.y1, mark.x0 : mark.x1] = True
    return mask


@st.composite
def sets(draw):
    """The first part is defective and the second good. An image's marks differ in class and area,
    and ids in every digit: one that turned into another's would be a true statement."""
    parts = []
    for number in range(draw(st.integers(2, 4))):
        count = 0 if number == 1 else draw(st.integers(number == 0, 2))
        marks = []
        for index, label in enumerate(draw(st.permutations(CLASSES))[:count]):
            x, y = 20 * index + draw(st.integers(0, 8)), draw(st.integers(0, 10))
            marks.append(Mark(label, x, y, x + 4 + 6 * index, y + draw(st.integers(4, 8))))
        parts.append(Part(111 * (number + 1), draw(st.sampled_from(["train", "test"])), marks))
    return parts


def by_split(parts):
    splits = sorted({part.split for part in parts})
    return {split: [part for part in parts if part.split == split] for split in splits}


def lengths(values):
    """Of the runs of equal values, starting with false ones."""
    changes = np.flatnonzero(np.diff(values, prepend=False))
    return np.diff([0, *changes, len(values)]).tolist()


def coco(parts, outline=lambda mark: []):
    def document(some):
        images = [{"id": p.id, "file_name": p.name, "width": WIDTH, "height": HEIGHT} for p in some]
        annotations = [
            {"image_id": p.id, "category_id": CLASSES.index(m.label), "segmentation": outline(m)}
            | {"bbox": [m.x0, m.y0, *m.sides]}
            for p in some
            for m in p.marks
        ]
        categories = [{"id": n, "name": name} for n, name in enumerate(CLASSES)]
        return {"images": images, "annotations": annotations, "categories": categories}

    return {f"annotations/instances_{s}.json": document(p) for s, p in by_split(parts).items()}


def coco_polygons(parts):
    return coco(parts, lambda mark: [np.ravel(mark.corners).tolist()])


def coco_runs(parts):
    return coco(
        parts, lambda m: {"size": [HEIGHT, WIDTH], "counts": lengths(painted([m]).T.ravel())}
    )


def voc(parts):
    box = "<xmin>{1}</xmin><ymin>{2}</ymin><xmax>{3}</xmax><ymax>{4}</ymax>"
    item = f"<object><name>{{0}}</name><bndbox>{box}</bndbox></object>"
    items = {part.beside(".xml"): "".join(item.format(*m) for m in part.marks) for part in parts}
    return {name: f"<annotation>{text}</annotation>" for name, text in items.items()}


def yolo(parts, numbers=lambda mark: np.reshape(mark.centred, (2, 2))):
    def line(mark):
        fractions = (np.array(numbers(mark)) / (WIDTH, HEIGHT)).ravel()
        return f"{CLASSES.index(mark.label)} {' '.join(f'{n:.6f}' for n in fractions)}\n"

    files = {f"labels/{part.beside('.txt')}": "".join(map(line, part.marks)) for part in parts}
    return files | {"data.yaml": f"names: [{', '.join(CLASSES)}]\n"}


def yolo_polygons(parts):
    return yolo(parts, lambda mark: mark.corners)


def labelme(parts):
    def document(part):
        shapes = [{"label": m.label, "points": m.corners[::2]} for m in part.marks]
        shapes = [shape | {"shape_type": "rectangle"} for shape in shapes]
        return {"flags": {}, "shapes": shapes, "imagePath": part.name, "imageHeight": HEIGHT}

    return {part.beside(".json"): document(part) for part in parts}


def rectangle(mark):
    percent = np.array([mark[1:3], mark.sides]) * 100 / (WIDTH, HEIGHT)
    return "rectanglelabels", dict(zip(("x", "y", "width", "height"), percent.ravel(), strict=True))


def brush(mark):
    bits = f"{4 * HEIGHT * WIDTH:032b}{7:05b}" + "1111" * 4
    for index, length in enumerate(lengths(painted([mark]).ravel())):
        bits += f"100{4 * length - 1:016b}{255 * (index % 2):08b}" if length else ""
    return "brushlabels", {"rle": np.packbits([int(bit) for bit in bits]).tolist()}


def label_studio(parts, region=rectangle):
    def result(mark):
        kind, value = region(mark)
        sides = {"original_width": WIDTH, "original_height": HEIGHT}
        return {"type": kind, "value": value | {kind: [mark.label]}} | sides

    tasks = [
        {"data": {"image": f"/data/upload/3/0a1b2c3d-{part.name}"}}
        | {"annotations": [{"result": [result(mark) for mark in part.marks]}]}
        for part in parts
    ]
    return {"project-3.json": tasks}


def label_studio_brush(parts):
    return label_studio(parts, brush)


def create_ml(parts):
    def item(part):
        keys = ("x", "y", "width", "height")
        places = [dict(zip(keys, mark.centred, strict=True)) for mark in part.marks]
        marks = [
            {"label": m.label, "coordinates": c} for m, c in zip(part.marks, places, strict=True)
        ]
        return {"image": part.name, "annotations": marks}

    return {f"{s}/_annotations.createml.json": [*map(item, p)] for s, p in by_split(parts).items()}


def csv(header, rows):
    return "".join(f"{','.join(map(str, row))}\n" for row in [header.split(), *rows])


def roboflow_boxes(parts):
    def rows(part):
        return [(part.name, *mark) for mark in part.marks] or [(part.name, "good")]

    header = "filename class xmin ymin xmax ymax"
    return {
        f"{split}/_annotations.csv": csv(header, [row for part in some for row in rows(part)])
        for split, some in by_split(parts).items()
    }


def roboflow_masks(parts):
    def mask(part):
        layers = [painted([mark]) * (CLASSES.index(mark.label) + 1) for mark in part.marks]
        return encoded(sum(layers, painted([])).astype(np.uint8))

    legend = "Pixel Value, Class\n" + csv("0 background", enumerate(CLASSES, 1))
    files = {f"{split}/_classes.csv": legend for split in by_split(parts)}
    return files | {part.beside("_mask.png"): mask(part) for part in parts}


def mask_folders(parts):
    files = {f"masks/{m.label}/{p.name}": encoded(painted([m])) for p in parts for m in p.marks}
    return files | {f"masks/{p.name}": encoded(painted([])) for p in parts if not p.marks}


def mask_table(parts):
    rows = [(p.path, m.label, f"masks/{m.label}/{p.name}") for p in parts for m in p.marks]
    rows += [(part.path, "good") for part in parts if not part.marks]
    return mask_folders(parts) | {"labels.csv": csv("image label mask", rows)}


WRITERS = [
    *(coco, coco_polygons, coco_runs, voc, yolo, yolo_polygons, labelme, label_studio),
    *(label_studio_brush, create_ml, roboflow_boxes, roboflow_masks, mask_folders, mask_table),
]


@contextmanager
def written(writer, parts):
    """The folder, and the bytes of its label files."""
    with tempfile.TemporaryDirectory() as name:
        files = {}
        for path, content in writer(parts).items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            files[Path(name, path)] = text.encode() if isinstance(text, str) else text
        for path, data in (files | {Path(name, part.path): PHOTO for part in parts}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        yield Path(name), files


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=5)
@given(parts=sets())
def test_a_written_set_reads_back_the_same(writer, parts):
    with written(writer, parts) as (root, _):
        found = {sample.path.name: sample for sample in find_samples(root).samples}
        assert len(found) == len(parts)
        for part in parts:
            sample = found[part.name]
            assert (sample.label, sample.split) == (part.label, part.split)
            drawn = {a.label: draw(a, HEIGHT, WIDTH) for a in sample.annotations if a.shape}
            assert drawn.keys() == {mark.label for mark in part.marks}
            for mark in part.marks:
                assert (drawn[mark.label] >= painted([mark])).all()
                slack = "polygons" in writer.__name__  # OpenCV fills the outline's own pixels
                assert drawn[mark.label].sum() <= np.prod(np.add(mark.sides, slack))


def harmed(data, rng):
    """Deleted, emptied and zeroed; and cut, unfilled and flipped at random places."""
    yield from (None, b"", bytes(len(data)))
    for at in rng.integers(len(data), size=2) if data else ():
        yield from (data[:at], data[:at].ljust(len(data), b"\0"))
    for at in rng.integers(len(data), size=6) if data else ():
        yield data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :]


@pytest.mark.parametrize("writer", WRITERS)
@settings(max_examples=2)
@given(parts=sets(), seed=st.integers(0, 2**32))
def test_damaging_one_file_never_makes_a_defect_good(writer, parts, seed):
    defective, rng = {part.name for part in parts if part.marks}, np.random.default_rng(seed)
    with written(writer, parts) as (root, files):
        for path, whole in files.items():
            for data in harmed(whole, rng):
                path.unlink() if data is None else path.write_bytes(data)
                good = set()
                with suppress(DHTError):
                    good = {s.path.name for s in find_samples(root).samples if s.label == "good"}
                # An empty text file is how YOLO says "good": byte for byte a true statement.
                stated = {f"{path.stem}.png"} if (data, path.suffix) == (b"", ".txt") else set()
                assert good & defective == stated & defective
            path.write_bytes(whole)
