import unicodedata

import numpy as np
import pytest
from helpers import save

from dht import DHTError
from dht.core.geometry import MaskFile
from dht.core.sample import Annotation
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
    with pytest.raises(DHTError, match=r"have no labels.*--good-only"):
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


def voc(*labels):
    box = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>3</xmax><ymax>1</ymax></bndbox>"
    objects = "".join(f"<object><name>{label}</name>{box}</object>" for label in labels)
    return f"<annotation>{objects}</annotation>"


def test_class_folders_win_over_boxes_drawn_in_them(tmp_path):
    write(lay(tmp_path, "pit/1.jpg", "pit/2.jpg", "ok/3.jpg") / "pit/1.xml", voc("pit"))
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
        (["OK"], "OK"),
        (["crack"], None),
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


def labels(path, **options):
    return [row[1] for row in read(path, **options)]


def test_products_folders_hold_the_classes(tmp_path):
    lay(tmp_path, "cap/good/1.png", "cap/dent/2.png", "nut/Good/3.png", "nut/burr/4.png")
    assert labels(tmp_path) == ["good", "dent", "good", "burr"]


@pytest.mark.parametrize(
    "names",
    [
        ("pit/ok/1.png", "dent/new/2.png"),
        ("a/good/1.png", "b/2.png"),
        ("good/pits/1.png", "b/2.png"),
    ],
)
def test_folders_that_could_be_read_two_ways_stop(tmp_path, names):
    with pytest.raises(DHTError, match=r"not clear|both good and defective"):
        find_samples(lay(tmp_path, *names))


@pytest.mark.parametrize("good_only", [False, True])
@pytest.mark.parametrize("test", ["test", "test_public"])
def test_mvtec_ad_and_ad_2(tmp_path, test, good_only):
    lay(tmp_path, "train/good/0.png", f"{test}/good/0.png", f"{test}/bad/0.png")
    lay(tmp_path, "test_private/0.png", "test_private_mixed/0.png")
    truth = "ground_truth" if test == "test" else "test_public/ground_truth"
    mask = save(tmp_path / truth / "bad/0_mask.png", MARK)
    found = find_samples(tmp_path, good_only=good_only)
    assert {(s.label, s.split, s.annotations) for s in found.samples} == {
        ("good", "train", ()),
        ("good", "test", ()),
        ("bad", "test", (Annotation("bad", MaskFile(mask)),)),
    }
    assert len(found.samples) == 3 and len(found.unlabelled) == 2


@pytest.mark.parametrize("data", ["split_csv/1cls.csv", "pcb/image_anno.csv", "pcb", "."])
def test_visa(tmp_path, data):
    good, bad = "pcb/Data/Images/Normal/0.JPG", "pcb/Data/Images/Anomaly/0.JPG"
    mask = save(lay(tmp_path, good, bad) / "pcb/Data/Masks/Anomaly/0.png", MARK // 255)
    rows = f"{good},normal,\n{bad},{{}},pcb/Data/Masks/Anomaly/0.png\n"
    write(tmp_path / "split_csv/1cls.csv", "image,label,mask\n" + rows.format("anomaly"))
    write(tmp_path / "pcb/image_anno.csv", "image,label,mask\n" + rows.format("melt"))
    found = {s.path: s for s in find_samples(tmp_path / data).samples}
    assert found[tmp_path / good].label.lower() == "normal"
    assert [each.shape for each in found[tmp_path / bad].annotations] == [MaskFile(mask)]


def test_roboflows_copies_are_one_part(tmp_path):
    for label, name, digit in ("ok", 1, 1), ("ok", 1, 2), ("ok", 2, 3), ("pit", 1, 4):
        lay(tmp_path, f"{label}/{name}_jpg.rf.{str(digit) * 32}.jpg")
    first, second, *others = (sample.group for sample in find_samples(tmp_path).samples)
    assert first and first == second and others == [None, None]


@pytest.mark.parametrize(
    ("names", "data"),
    [
        (("good/1.png", "good/2.png"), "."),
        (("good/1.png", "good/2.png"), "good"),
        (("train/good/1.png", "train/good/2.png"), "."),
        (("good/lot1/1.png", "good/lot2/2.png"), "."),
    ],
)
def test_the_good_class_alone(tmp_path, names, data):
    assert labels(lay(tmp_path, *names) / data) == ["good", "good"]


@pytest.mark.parametrize(
    ("names", "kept"),
    [
        (("1.png", "2.png"), "12"),
        (("1.png", "mon/2.png", "tue/a/3.png", "test/4.png", "unsorted/5.png"), "123"),
        (("OK/1.png", "dent/2.png", "3.png"), "1"),
        (("mon/ok/1.png", "mon/ng/2.png", "tue/ok/3.png"), "13"),
        (("test/good/1.png", "test/dent/2.png"), "1"),
    ],
)
def test_good_only_takes_all_but_what_may_be_defective(tmp_path, names, kept):
    assert read(lay(tmp_path, *names), good_only=True) == [(f"{n}.png", "good", None) for n in kept]


def test_good_only_heeds_annotations_tables_and_a_named_class(tmp_path):
    write(lay(tmp_path, "a/1.png", "a/2.png", "a/3.png") / "a/1.xml", voc("pit"))
    write(tmp_path / "a/2.xml", voc())
    assert read(tmp_path / "a", good_only=True) == [("2.png", "good", None)]
    write(lay(tmp_path, "b/x/1.png", "b/x/2.png") / "b/x/list.csv", "1.png,pit\n2.png,ok")
    assert read(tmp_path / "b", good_only=True) == [("2.png", "good", None)]
    lay(tmp_path, "c/fine/1.png", "c/melt/2.png")
    assert read(tmp_path / "c", good_only=True, good="fine") == [("1.png", "fine", None)]


@pytest.mark.parametrize("names", [("lot1/1.png", "rejects/2.png"), ("Cr_1.png", "Sc_1.png")])
def test_good_only_does_not_overrule_the_data(tmp_path, names):
    with pytest.raises(DHTError, match="--good"):
        find_samples(lay(tmp_path, *names), good_only=True)
