"""Annotations as tools really export them, and those that must not be believed."""

import base64
import json

import numpy as np
import pytest
from helpers import encoded, save

from dht import DHTError
from dht.core.geometry import Box
from dht.core.sample import Annotation
from dht.data.layouts import find_samples
from dht.data.outlines import draw

BOX = " 0.5 0.5 0.2 0.2\n"
MARK, BLANK = encoded(np.pad(np.ones((4, 4), bool), 6)), encoded(np.zeros((16, 16), bool))
CLEAR_SHEET = encoded(
    np.pad(np.full((4, 4, 4), (0, 0, 0, 255), np.uint8), ((6, 6), (6, 6), (0, 0)))
)


def voc(label=None, head=""):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>3</ymax></bndbox>"
    item = f"<object><name>{label}</name>{box}</object>" if label else ""
    return f"<annotation>{head}{item}</annotation>"


def coco(images, *marks, **extra):
    return {
        "images": [{"id": id, "file_name": name} for id, name in images],
        "categories": [{"id": 0, "name": "pit"}, {"id": 1, "name": "dent"}],
        "annotations": [{"image_id": i, "category_id": c} | extra for i, c in marks],
    }


def labelme(*shapes, **flags):
    return {"shapes": list(shapes), "flags": flags, "imageHeight": 16, "imageWidth": 16}


def task(image, *answers, **extra):
    return {"data": {"image": image}, "annotations": [{"result": r} | extra for r in answers]}


def choice(label):
    return [{"type": "choices", "value": {"choices": [label]}}]


TWO = [(1, "a.png"), (2, "b.png")]


@pytest.fixture
def lay(tmp_path):
    def lay(images, files):
        for name in images.split():
            save(tmp_path / name)
        for name, content in files.items():
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path

    return lay


READ = {  # images, files, and stem=label@split for each sample
    "YOLO: no file is no label": (
        "images/a.png images/b.png images/c.png unsorted/d.png good/e.png",
        {"labels/a.txt": "0" + BOX, "labels/b.txt": "", "steel.names": "pit\r\n"},
        "a=pit b=good e=good",
    ),
    "YOLO: a list for each folder": (
        "mon/a.png tue/b.png",
        {"mon/a.txt": "0" + BOX, "mon/classes.txt": "pit\ndent"}
        | {"tue/b.txt": "0" + BOX, "tue/classes.txt": "dent\npit"},
        "a=pit b=dent",
    ),
    "YOLO: names stay as spelt": (
        "a.png b.png c.png d.png",
        {f"{stem}.txt": f"{n}{BOX}" for n, stem in enumerate("abcd")}
        | {"data.yaml": "names: [no, 01, 1.10, 1.1]"},
        "a=no b=01 c=1.10 d=1.1",
    ),
    "YOLO: lists of images": (
        "images/a.png images/b.png",
        {"labels/a.txt": "0" + BOX, "labels/b.txt": "", "one.txt": "./images/a.png"}
        | {"two.txt": "C:\\set\\images\\b.png"}
        | {"data.yaml": "path: /gone\ntrain: one.txt\ntest: [two.txt]\nnames: {0: pit}"},
        "a=pit@train b=good@test",
    ),
    "YOLO: Roboflow's paths": (
        "x/images/a.png y/images/a.png",
        {"x/labels/a.txt": "0" + BOX, "y/labels/a.txt": "", "README.txt": "3 images"}
        | {"data.yaml": "train: ../x/images\ntest: ../y/images\nnames: [pit]"},
        "a=pit@train a=good@test",
    ),
    "YOLO: Label Studio's": (
        "images/a.png",
        {"labels/0a1b2c3d-a.txt": "0" + BOX, "classes.txt": "pit"}
        | {"notes.json": {"categories": [{"id": 0, "name": "pit"}], "info": {}}},
        "a=pit",
    ),
    "YOLO: no names": ("a.png", {"a.txt": "2" + BOX}, "a=defect_2"),
    "VOC: the standard folders": (
        "JPEGImages/a.jpg JPEGImages/b.jpg JPEGImages/c.jpg",
        {"Annotations/a.xml": voc("pit"), "Annotations/b.xml": voc()}
        | {"Annotations/c.xml": voc(head="<segmented>1</segmented>")}
        | {"SegmentationClass/a.png": MARK, "SegmentationClass/c.png": MARK}
        | {"ImageSets/Main/train.txt": "a\nc", "ImageSets/Main/test.txt": "b\n"},
        "a=pit@train b=good@test c=defect@train",
    ),
    "VOC: a declared encoding": (
        "a.png",
        {"a.xml": ('<?xml version="1.0" encoding="GB2312"?>' + voc("划痕")).encode("gb2312")},
        "a=划痕",
    ),
    "COCO: Label Studio's": (
        "images/a.png images/b.png images/c.png",
        {"result.json": coco([(1, "images\\1/0a1b2c3d-a.png"), TWO[1]], (1, 0))},
        "a=pit b=good",
    ),
    "LabelMe: flags": (
        "mon/a.png mon/b.png tue/c.png tue/d.png",
        {"mon/a.json": labelme(pit=True, ok=False), "mon/b.json": labelme(pit=False, ok=False)}
        | {"tue/c.json": labelme()},
        "a=pit c=good",
    ),
    "Label Studio: only what was submitted": (
        "a.png b.png c.png d.png e.png",
        {
            "p.json": [
                task("/data/local-files/?d=x%5Ca.png", choice("pit"), choice("Pit")),
                task("s3://bucket/b.png", []),
                task("c.png") | {"predictions": [{"result": []}]},
                task("d.png", [], was_cancelled=True),
                task("e.png", [{"type": "textarea", "value": {"text": ["cracked?"]}}]),
            ]
        },
        "a=pit b=good",
    ),
    "Roboflow: ticks": (
        "test/a.png test/b.png test/c.png",
        {"test/_classes.csv": "filename, good, pit\na.png, 0, 1\nb.png, 1, 0\nc.png, 0, 0"},
        "a=pit@test b=good@test",
    ),
    "Roboflow: ticks from a spreadsheet": (
        "a.png b.png",
        {"_classes.csv": "good;pit;Filename;\r\n0;1.0;a.png;\r\n;;;\r\n1;0;b.png;"},
        "a=pit b=good",
    ),
    "a table for each split": (
        "a.png b.png",
        {"train.csv": "pit,a.png", "test.csv": "ok,b.png", "gauge.csv": "µm".encode("cp1252")},
        "a=pit@train b=ok@test",
    ),
    "Roboflow: Keras": (
        "a.png b.png",
        {"_annotations.txt": "a.png 1,1,2,2,0 1,1,9,9,1\nb.png", "_classes.txt": "pit\ndent"},
        "a=dent",
    ),
    "masks: none is no label": (
        "a.jpg b.jpg c.jpg d.jpg",
        {"a_mask.png": MARK, "b_mask.png": BLANK, "c_mask.png": CLEAR_SHEET},
        "a=defect b=good c=defect",
    ),
    "masks: a blank one in a defect's folder": (
        "ok/a.jpg melt/b.jpg melt/c.jpg",
        {"melt/b_mask.png": MARK, "melt/c_mask.png": BLANK},
        "b=melt c=melt a=ok",
    ),
    "masks: one class's is lost": (
        "images/a.jpg images/b.jpg images/c.jpg",
        {f"masks/pit/{stem}.png": BLANK for stem in "abc"}
        | {"masks/dent/a.png": MARK, "masks/dent/b.png": BLANK},
        "a=dent b=good",
    ),
    "YOLO: in a folder called clean": (
        "clean/a.png clean/b.png",
        {"clean/a.txt": "0" + BOX},
        "a=defect_0",
    ),
    "a model's answers": (
        "good/a.png good/b.png",
        {"results.csv": "image,label,decision,reason\ngood/a.png,pit,reject,"},
        "a=good b=good",
    ),
    "other files": (
        "ok/a.png pit/b.png",
        {"ok/a.json": {"gain": 2}, "ok/a.txt": "gain 2", "ok/a.xml": "<shot/>", "x.json": "//"},
        "a=ok b=pit",
    ),
}


@pytest.mark.parametrize("case", READ)
def test_an_export_is_read(lay, case):
    images, files, expected = READ[case]
    found = find_samples(lay(images, files)).samples
    said = [f"{s.path.stem}={s.label}@{s.split}".removesuffix("@None") for s in found]
    assert sorted(said) == sorted(expected.split())


STOPPED = {  # images, files, and the cause
    "YOLO: no image": ("a.png b.png", {"a.txt": "", "b_new.txt": "0" + BOX}, "b_new.* no image"),
    "YOLO: another split's image": (
        "images/train/a.png images/val/b.png",
        {"labels/train/a.txt": "0" + BOX, "labels/train/b.txt": ""},
        r"b\.txt matches no image",
    ),
    "YOLO: two images": ("a.png a.jpg", {"a.txt": "0" + BOX}, "fits both"),
    "YOLO: cut short": ("a.png", {"labels/a.txt": "0 0.5 0."}, "line 1"),
    "YOLO: no such class": ("a.png", {"a.txt": "1" + BOX, "classes.txt": "pit"}, "does not name"),
    "YOLO: no names left": ("a.png", {"a.txt": "0" + BOX, "data.yaml": ""}, "no `names`"),
    "YOLO: two lists": (
        "a.png",
        {"a.txt": "0" + BOX, "classes.txt": "pit\nok", "data.yaml": "names: [ok, pit]"},
        "disagree about the class 0",
    ),
    "YOLO: a lost list": (
        "mon/a.png tue/b.png",
        {"mon/a.txt": "0" + BOX, "tue/b.txt": "0" + BOX, "tue/classes.txt": "ok\npit"},
        "mon has no list",
    ),
    "YOLO: emptied, beside VOC": ("a.png", {"labels/a.txt": "", "a.xml": voc("pit")}, "disagree"),
    "YOLO: emptied, beside a mask": (
        "images/a.png",
        {"labels/a.txt": "", "masks/a.png": MARK},
        "marks a defect",
    ),
    "YOLO: emptied, beside a table": (
        "a.png",
        {"labels/a.txt": "", "all.csv": "a.png,pit"},
        "disagree",
    ),
    "YOLO: emptied, in a defect's folder": (
        "NG/a.png lot/b.png",
        {"NG/a.txt": "", "lot/b.txt": "0" + BOX},
        "lies in 'NG'",
    ),
    "COCO: two files": (
        "a.png b.png",
        {"one.json": coco(TWO, (1, 0)), "two.json": coco(TWO, (2, 1))},
        r"one\.json and .*two\.json disagree",
    ),
    "COCO: one id": ("a.png b.png", {"c.json": coco([(2, "a.png"), TWO[1]], (2, 0))}, "id 2 twice"),
    "COCO: no such id": ("a.png b.png", {"c.json": coco(TWO, (3, 0))}, "of image 3"),
    "COCO: no image": ("a.png", {"c.json": coco(TWO, (1, 0))}, "b.png.* no image"),
    "COCO: not begun": ("a.png b.png", {"c.json": coco(TWO)}, "have no labels"),
    "VOC: no mask": ("a.png", {"a.xml": voc(head="<segmented>1</segmented>")}, "is segmented"),
    "VOC: no image": ("a.png", {"a.xml": voc(), "b.xml": voc("pit")}, r"b\.xml matches no image"),
    "VOC: among the good": ("ok/a.png pit/b.png", {"ok/a.xml": voc("pit")}, "among the good"),
    "LabelMe: no image": ("a.png", {"b.json": labelme()}, "no image"),
    "LabelMe: both": ("a.png", {"a.json": labelme(ok=True, pit=True)}, "both good and 'pit'"),
    "Label Studio: two people": (
        "a.png",
        {"p.json": [task("a.png", [], choice("pit"))]},
        "disagree",
    ),
    "masks: unreadable": ("a.jpg b.jpg", {"a_mask.png": BLANK, "b_mask.png": MARK[:-20]}, "b_mask"),
    "masks: no image": ("a.jpg", {"a_mask.png": BLANK, "b_mask.png": MARK}, "no image"),
    "masks: among the good": ("ok/a.jpg pit/b.jpg", {"ok/a_mask.png": MARK}, "marks a defect"),
    "DAGM: good, with a mask": ("1.PNG", {"Label/Labels.txt": "1\n1 0 1.PNG 0 m.PNG"}, "line 2"),
}


@pytest.mark.parametrize("case", STOPPED)
def test_a_doubtful_annotation_stops_with_its_cause(lay, case):
    images, files, cause = STOPPED[case]
    with pytest.raises(DHTError, match=cause):
        find_samples(lay(images, files))


def region(kind, **value):
    result = {"type": kind, "value": value | {kind: ["pit"]}}
    return [task("a.png", [result | {"original_width": 16, "original_height": 16}])]


def shape(kind, *points, **extra):
    return labelme({"label": "pit", "shape_type": kind, "points": points} | extra)


PATCH = base64.b64encode(encoded(np.ones((3, 5), bool))).decode()
PACKED = {"size": [16, 16], "counts": "R23=0000000^3"}


@pytest.mark.parametrize(
    ("document", "bounds"),
    [
        (coco(TWO[:1], (1, 0), segmentation=PACKED), (4, 2, 9, 5)),
        (shape("mask", (4, 2), (8, 4), mask=PATCH), (4, 2, 9, 5)),
        (shape("circle", (8, 8), (8, 12)), (4, 4, 12, 12)),
        (shape("point", (8, 8)), (3, 3, 13, 13)),
        (region("rectanglelabels", x=50, y=25, width=50, height=25, rotation=90), (4, 4, 8, 12)),
        (region("ellipselabels", x=50, y=50, radiusX=25, radiusY=12.5), (4, 6, 12, 10)),
        (region("polygonlabels", points=[[25, 25], [75, 25], [75, 50]]), (4, 4, 12, 8)),
    ],
    ids=range(7),
)
def test_each_kind_of_shape_lies_where_it_was_drawn(lay, document, bounds):
    ((annotation,),) = (
        s.annotations for s in find_samples(lay("a.png", {"a.json": document})).samples
    )
    y, x = np.nonzero(draw(annotation, 16, 16))
    np.testing.assert_allclose((x.min(), y.min(), x.max() + 1, y.max() + 1), bounds, atol=1)


def test_a_shape_follows_a_resized_image_but_not_a_turned_one():
    annotation = Annotation("pit", Box(0, 0, 10, 5), size=(20, 10))
    assert draw(annotation, 20, 40).sum() == 200
    with pytest.raises(DHTError, match="EXIF"):
        draw(annotation, 20, 10)
