"""Label files under which a defect must not become a good part."""

import json

import pytest
from helpers import FIXTURES, save

import dht
from dht.data.layouts import find_samples

CVAT = '<annotations><image name="2.png"><box label="pit" xtl="1"/></image></annotations>'


def lay(root, images, texts):
    for name in images.split():
        save(root / name)
    for name, text in texts.items():
        (root / name).write_bytes(text.encode("cp1252"))
    return root


def labels(path, **options):
    return {sample.path.stem: sample.label for sample in find_samples(path, **options).samples}


@pytest.mark.parametrize(
    ("good", "bad", "named"), [("Good Weld", "Bad Weld", None), ("bottle", "scratch", "bottle")]
)
def test_a_small_defect_outweighs_a_large_box_of_the_good_class(tmp_path, good, bad, named):
    large, small = "0 .5 .5 .8 .8\n", "1 .5 .5 .2 .2\n"
    texts = {"classes.txt": f"{good}\n{bad}", "1.txt": large, "2.txt": large + small}
    assert labels(lay(tmp_path, "1.png 2.png", texts), good=named) == {"1": good, "2": bad}


@pytest.mark.parametrize(("flaw", "cause"), [("\ngood/9.png,good,", "row 3"), ("5 µm", "UTF-8")])
def test_a_flawed_table_beside_class_folders_is_not_passed_over(tmp_path, flaw, cause):
    table = {"labels.csv": f"image,label,note\ngood/1.png,pit,{flaw}"}
    with pytest.raises(dht.DHTError, match=cause):
        find_samples(lay(tmp_path, "good/1.png pit/2.png", table))


def test_folders_and_the_app_have_their_say_where_the_export_is_named(tmp_path):
    names = "good/1.png pit/2.png pit/3.png"
    export = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names.split())],
        "categories": [{"id": 1, "name": "pit"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
    }
    lay(tmp_path, names, {"coco.json": json.dumps(export)})
    with pytest.raises(dht.DHTError, match=r"no defect in .*3\.png"):
        find_samples(tmp_path / "coco.json")
    lay(tmp_path, "", {"dht-labels.csv": "image,label\ngood/1.png,dent\npit/3.png,pit"})
    assert labels(tmp_path / "coco.json") == {"1": "dent", "2": "pit", "3": "pit"}


@pytest.mark.parametrize(
    "texts", [{"annotations.xml": CVAT}, {"log.csv": "filename,result\n1.png,OK\n2.png,NG"}]
)
def test_good_only_stops_at_a_defect_in_a_file_that_is_not_read(tmp_path, texts):
    lay(tmp_path, "1.png 2.png", {"times.csv": "filename,defect count\n1.png,0"})
    assert len(labels(tmp_path, good_only=True)) == 2
    with pytest.raises(dht.DHTError, match=next(iter(texts))):
        find_samples(lay(tmp_path, "", texts), good_only=True)


def test_another_name_for_good_does_not_make_every_folder_good(tmp_path):
    lay(tmp_path, "good/1.png blister/2.png", {})
    assert labels(tmp_path, good_only=True, good="OK") == {"1": "OK"}


def test_a_defect_that_is_marked_with_a_point_is_not_taken_as_tolerable(tmp_path):
    (tmp_path / "1.png").write_bytes((FIXTURES / "good.png").read_bytes())
    shape = {"label": "stain", "points": [[40, 40]], "shape_type": "point"}
    lay(tmp_path, "", {"1.json": json.dumps({"shapes": [shape], "imagePath": "1.png"})})
    figures = dht.evaluate(dht.load(FIXTURES / "format-3.dht", "onnxruntime"), tmp_path)
    assert (figures["escapes"]["count"], figures["tolerable"]) == (1, 0)
