import json
import unicodedata

import numpy as np
import pytest
from helpers import damaged, save

from dht import DHTError
from dht.data.layouts import find_samples
from dht.data.names import good_class

MARK = np.pad(np.full((4, 4), 255, np.uint8), 6)
BLANK = np.zeros((16, 16), np.uint8)


def lay(root, *names, **files):
    for name in names:
        save(root / name)
    return root


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())


def read(path, **options):
    return sorted((s.path.name, s.label, s.split) for s in find_samples(path, **options).samples)


def test_splits_and_classes_in_any_spelling(tmp_path):
    lay(tmp_path, "Train/Scratch/1.png", "Train/ok/2.PNG", "val/scratch/3.bmp", "valid/OK/4.jpg")
    lay(tmp_path, "validation/ok/5.png", "TEST/SCRATCH/6.png")
    assert read(tmp_path) == [
        *[("1.png", "Scratch", "train"), ("2.PNG", "ok", "train"), ("3.bmp", "Scratch", "val")],
        *[("4.jpg", "ok", "val"), ("5.png", "ok", "val"), ("6.png", "Scratch", "test")],
    ]


@pytest.mark.parametrize(
    "way", ["{}", "{}/lot7", "unzipped/{}", "images/{}", "{}/Imgs", "set/set/{}/a/b"]
)
def test_the_class_is_the_folder_that_tells_images_apart(tmp_path, way):
    lay(tmp_path, way.format("a") + "/1.png", way.format("b") + "/2.png")
    assert read(tmp_path) == [("1.png", "a", None), ("2.png", "b", None)]


def test_composed_and_decomposed_names_are_one_class(tmp_path):
    lay(tmp_path, "train/größe/1.png", unicodedata.normalize("NFD", "test/größe/2.png"))
    assert {label for _, label, _ in read(tmp_path)} == {"größe"}


def test_clutter_is_passed_over_and_unlabelled_images_are_named(tmp_path):
    lay(
        tmp_path,
        "a/1.png",
        "b/2.png",
        "__MACOSX/a/1.png",
        "a/.ipynb_checkpoints/1.png",
        "overview.png",
    )
    for name in ("Thumbs.db", "._1.png", ".DS_Store"):
        write(tmp_path / "a" / name, "x")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert read(tmp_path) == [("1.png", "a", None), ("2.png", "b", None)]
    assert "overview.png" in find_samples(tmp_path).notes[0]


def test_neu(tmp_path):
    lay(
        tmp_path,
        "a/Cr_1.bmp",
        "a/PS_20.bmp",
        "b/IMAGES/crazing_1.jpg",
        "b/IMAGES/rolled-in_scale_3.jpg",
    )
    assert read(tmp_path / "a") == [("Cr_1.bmp", "Cr", None), ("PS_20.bmp", "PS", None)]
    assert [label for _, label, _ in read(tmp_path / "b")] == ["crazing", "rolled-in_scale"]


def test_other_file_names_are_no_labels(tmp_path):
    with pytest.raises(DHTError, match="have no labels"):
        find_samples(lay(tmp_path, "left_1.png", "right_1.png"))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_dagm_with_lists(tmp_path, end):
    for name, split in (("Class1", "Train"), ("Class2", "Test")):
        folder = lay(tmp_path / name / split, "0001.PNG", "0002.PNG")
        for number in (1, 2):  # a mask's existence is no label
            save(folder / "Label" / f"000{number}_label.PNG", MARK)
        write(
            folder / "Label/Labels.txt",
            end.join(["1", "0001\t0\t0001.PNG\t0\t0\t", "0002\t1\t0002.PNG\t0\tm", ""]),
        )
    assert read(tmp_path / "Class1") == [
        ("0001.PNG", "good", "train"),
        ("0002.PNG", "defect", "train"),
    ]
    assert {row[1:] for row in read(tmp_path, task="texture")} == {
        ("Class1", "train"),
        ("Class2", "test"),
    }


def test_dagm_with_def_folders(tmp_path):
    lay(tmp_path, "Class1/1.png", "Class1_def/2.png", "Class2/3.png", "Class2_def/4.png")
    write(tmp_path / "Class1_def/labels.txt", "2\t 60.24\t 37.55\t 0.65\t 69.04\t 87.60\n")
    assert [row[1] for row in read(tmp_path)] == ["good", "defect", "good", "defect"]
    assert [row[1] for row in read(tmp_path, task="texture")] == [
        "Class1",
        "Class1",
        "Class2",
        "Class2",
    ]


@pytest.mark.parametrize(
    ("image", "mask"),
    [("Train/Image/{}.PNG", "Train/Label/{}_label.PNG"), ("kos01/{}.jpg", "kos01/{}_label.bmp")],
)
def test_blank_masks_mean_good(tmp_path, image, mask):
    for number, pixels in enumerate((BLANK, MARK, BLANK)):
        save(tmp_path / image.format(number))
        save(tmp_path / mask.format(number), pixels)
    assert [row[1] for row in read(tmp_path)] == ["good", "defect", "good"]


@pytest.mark.parametrize(
    "mask",
    [
        "crack/1.png",
        "crack/1_mask.png",
        "ground_truth/crack/1_mask.png",
        "crack/Label/1.png",
        "masks/1.png",
    ],
)
def test_masks_are_not_samples(tmp_path, mask):
    save(lay(tmp_path, "crack/1.jpg", "good/2.jpg") / mask, MARK)
    assert read(tmp_path) == [("1.jpg", "crack", None), ("2.jpg", "good", None)]


def test_photographs_are_samples_whatever_they_are_called(tmp_path):
    lay(tmp_path, "label/1.png", "good/1.png", "good/1.jpg", "good/torn_label.png")
    assert len(read(tmp_path)) == 4


def voc(*boxes):
    corners = "<xmin>0</xmin><ymin>0</ymin><xmax>{}</xmax><ymax>1</ymax>"
    box = f"<object><name>{{}}</name><bndbox>{corners}</bndbox></object>"
    return f"<annotation>{''.join(box.format(*each) for each in boxes)}</annotation>"


COCO = {
    "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2, 3)],
    "categories": [{"id": 7, "name": "pit"}, {"id": 8, "name": "crack"}],
    "annotations": [
        {"image_id": i, "category_id": c, "bbox": [0, 0, w, 1]}
        for i, c, w in ((1, 7, 3), (2, 7, 3), (2, 8, 9))
    ],
}
ANNOTATED = {
    "voc": {
        "xml/1.xml": voc(("pit", 3)),
        "xml/2.xml": voc(("pit", 3), ("crack", 9)),
        "xml/3.xml": voc(),
    },
    "yolo": {
        "data.yaml": "names: [pit, crack]",
        "labels/1.txt": "0 .5 .5 .1 .1\r\n\r\n",
        "labels/2.txt": "0 .5 .5 .1 .1\n1 0 0 .9 0 .9 .9",
    },
    "coco": {"annotations/instances.json": json.dumps(COCO)},
}


@pytest.fixture(params=ANNOTATED)
def annotated(request, tmp_path):
    lay(tmp_path, "images/1.jpg", "images/2.jpg", "images/3.jpg")
    for name, text in ANNOTATED[request.param].items():
        write(tmp_path / name, text)
    return [tmp_path / name for name in ANNOTATED[request.param]]


def test_boxes_give_the_class_of_the_largest_area(annotated, tmp_path):
    assert [row[1] for row in read(tmp_path)] == ["pit", "crack", "good"]
    assert "1 have several classes, and 1 have no box" in find_samples(tmp_path).notes[0]


def test_damaged_annotations_give_an_error_or_samples(annotated, tmp_path):
    for path in annotated:
        whole = path.read_bytes()
        for copy in damaged(whole, 40):
            path.write_bytes(copy)
            try:
                assert find_samples(tmp_path).samples
            except DHTError as error:
                assert str(tmp_path) in str(error)
        path.write_bytes(whole)


def test_class_folders_win_over_boxes_drawn_in_them(tmp_path):
    write(lay(tmp_path, "pit/1.jpg", "pit/2.jpg", "ok/3.jpg") / "pit/1.xml", voc(("pit", 3)))
    assert [row[1] for row in read(tmp_path)] == ["pit", "pit", "ok"]


@pytest.mark.parametrize(
    ("classes", "good"),
    [
        (["Good", "crack"], "Good"),
        (["NG", "OK"], "OK"),
        (["not_ok", "ok"], "ok"),
        (["good", "no_good"], "good"),
        (["MT_Crack", "MT_Free"], "MT_Free"),
        (["def_front", "ok_front"], "ok_front"),
        (["Defective", "NonDefective"], "NonDefective"),
        (["crack", "no crack"], "no crack"),
        (["0_normal", "1_dent"], "0_normal"),
        (["no_screw", "screw"], None),
        (["no_good", "no_defect"], "no_defect"),
        (["0", "1"], None),
        (["Cr", "In", "no_label"], None),
    ],
)
def test_the_good_class_is_known_by_its_name(classes, good):
    assert good_class(classes) == good


def test_a_doubt_about_the_good_class_is_the_users_to_settle():
    with pytest.raises(DHTError, match="--good"):
        good_class(["good", "ok", "pit"])
    assert good_class(["good", "ok", "pit"], "OK") == "ok"
    assert good_class(["good", "pit"], "none") is None


def test_a_defect_that_nobody_masked_or_boxed_is_not_good(tmp_path):
    lay(tmp_path, "pit/1.jpg", "pit/2.jpg", "pit/3.jpg", "good/4.jpg")
    save(tmp_path / "pit/1_mask.png", MARK)
    write(tmp_path / "classes.txt", "flaw")
    write(tmp_path / "pit/1.txt", "0 .5 .5 .1 .1")
    assert [row[1] for row in read(tmp_path)] == ["pit", "pit", "pit", "good"]


def test_folders_that_a_table_beside_them_contradicts_are_ambiguous(tmp_path):
    write(lay(tmp_path, "lot1/1.png", "lot2/2.png") / "labels.csv", "image,label\nlot1/1.png,pit")
    with pytest.raises(DHTError, match="Name the table as DATA"):
        find_samples(tmp_path)
