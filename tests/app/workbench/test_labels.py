import csv
import json
import os
import re

import numpy as np
import pytest
from helpers import save

from dht.app.workbench.workbench import Workbench, opened
from dht.cli import workbench as command
from dht.core import storage
from dht.core.errors import DHTError
from dht.core.geometry import Box, Polygon
from dht.data.layouts import find_samples
from dht.data.readers.app_labels import SHAPES, TABLE

BOX = {"kind": "box", "label": "pit", "points": [[2, 3], [6, 8]]}
POLYGON = {"kind": "polygon", "label": "scratch", "points": [[1, 1], [14, 2], [9, 15]]}


def images(folder, *names):
    return [save(folder / name) for name in names]


def trained_on(folder):
    return {s.path.relative_to(folder).as_posix(): s.label for s in find_samples(folder).samples}


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_training_and_other_tools_read_what_was_saved(folder, start):
    files = images(folder, "a.png", "b.png", "c.png", "d.png", "left.png")
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files]
    app = start()
    app.label("OK", "a.png")
    app.label("dent", "b.png")
    app.draw("c.png", BOX)
    app.draw("d.png", BOX, POLYGON)

    labels = {"a.png": "good", "b.png": "dent", "c.png": "pit", "d.png": "scratch"}
    for data in (folder, folder / TABLE, folder / SHAPES):
        found = find_samples(data)
        assert {each.path.name: each.label for each in found.samples} == labels
        assert found.unlabelled == (folder / "left.png",)
    assert [(each.label, each.shape) for each in found.samples[-1].annotations] == [
        ("pit", Box(2, 3, 6, 8)),
        ("scratch", Polygon(((1, 1), (14, 2), (9, 15)))),
    ]
    with (folder / TABLE).open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["image"]: row["label"] for row in rows} == labels
    assert {row["by"] for row in rows} == {"Kim"}

    from pycocotools.coco import COCO

    coco = COCO(folder / SHAPES)
    drawn = {each["file_name"]: coco.imgToAnns[id] for id, each in coco.imgs.items()}
    # The dent that nobody outlined is absent, or it would read as good.
    assert {name: len(each) for name, each in drawn.items()} == {"a.png": 0, "c.png": 1, "d.png": 2}
    assert drawn["c.png"][0]["bbox"] == [2, 3, 4, 5]
    assert coco.annToMask(drawn["d.png"][1]).sum() == pytest.approx(drawn["d.png"][1]["area"], 0.1)
    assert before == [(file.read_bytes(), file.stat().st_mtime_ns) for file in files]


def test_undo_goes_back_to_the_start_after_a_restart_and_redo_returns(folder, start):
    images(folder, "good/a.png", "b.png", "c.png")
    app = start()
    states = [app.tiles()]
    for change in (
        lambda: app.label("dent", "good/a.png", "b.png"),
        lambda: app.draw("c.png", BOX),
        lambda: app.label("good", "c.png"),
        lambda: app.post("labels/rename", old="dent", new="bump"),
        lambda: app.label(None, "good/a.png"),
    ):
        change()
        states.append(app.tiles())
        assert states[-1] != states[-2]
    app.stop()
    app = start()
    for state in states[-2::-1]:
        app.turn("undo")
        assert app.tiles() == state
    assert app.get("labels")["undo"] is None
    assert trained_on(folder) == {"good/a.png": "good"}
    for state in states[1:]:
        app.turn("redo")
        assert app.tiles() == state
    assert trained_on(folder) == {"b.png": "bump", "c.png": "good"}


def test_undo_takes_back_only_the_step_that_the_page_showed(folder, start):
    images(folder, "a.png", "b.png")
    app = start()
    seen = app.label("dent", "a.png")["undo"]["id"]
    app.label("pit", "b.png")
    assert app.send("labels/undo", step=seen).status_code == 409
    assert app.labels() == {"a.png": "dent", "b.png": "pit"}


def test_a_class_keeps_its_key_and_spelling(folder, start):
    images(folder, "a.png", "b.png", "c.png")
    app = start()
    app.label("Scratch", "a.png")
    app.label("dent", "b.png")
    app.label(" scratch ", "c.png")
    app.post("labels/rename", old="Scratch", new="score")
    app.stop()
    classes = start().get("labels")["classes"]
    keys = [(each["place"], each["name"], each["images"]) for each in classes]
    assert keys == [(1, "good", 0), (2, "score", 2), (3, "dent", 1)]


def test_merging_a_class_into_good_leaves_other_defects_as_they_are(folder, start):
    images(folder, "a.png", "b.png", "c.png")
    app, crack = start(), BOX | {"label": "crack"}
    stain = BOX | {"label": "stain"}
    app.draw("a.png", stain, stain, crack)
    app.draw("b.png", stain)
    app.draw("c.png", crack, stain)
    app.label("stain", "a.png")
    app.label("crack", "c.png")
    app.post("labels/rename", old="stain", new="good")
    assert trained_on(folder) == {"a.png": "crack", "b.png": "good", "c.png": "crack"}
    shapes = {name: app.get(f"images/{tile['id']}")["shapes"] for name, tile in app.tiles().items()}
    assert shapes == {"a.png": [crack], "b.png": [], "c.png": [crack]}


def test_labels_in_the_folder_are_taken_up_and_can_be_overruled(folder, start):
    images(folder, "train/a.png", "train/b.png", "test/c.png")
    listed = [{"id": n, "file_name": f"{name}.png"} for n, name in enumerate("abc")]
    marks = [{"image_id": n, "category_id": 1, "bbox": [2, 3, 4, 5]} for n in (1, 2)]
    document = {"images": listed, "annotations": marks, "categories": [{"id": 1, "name": "pit"}]}
    (theirs := folder / "theirs.json").write_text(json.dumps(document))
    app = start()
    assert app.labels() == {"train/a.png": "good", "train/b.png": "pit", "test/c.png": "pit"}
    assert app.get(f"images/{app.tiles()['train/b.png']['id']}")["shapes"] == [BOX]
    app.label("dent", "test/c.png")
    app.label(None, "train/a.png")
    b, c = find_samples(folder).samples
    assert (b.label, b.split, c.label, c.split) == ("pit", "train", "dent", "test")
    assert [(each.label, each.shape) for each in c.annotations] == [("dent", Box(2, 3, 6, 8))]
    assert json.loads(theirs.read_text()) == document


def test_a_mask_is_shown_as_an_outline(folder, start):
    images(folder, "good/a.png", "pit/b.png")
    save(folder / "pit/b_mask.png", np.pad(np.full((4, 4), 255, np.uint8), 6))
    app = start()
    assert app.labels() == {"good/a.png": "good", "pit/b.png": "pit"}
    (shape,) = app.get(f"images/{app.tiles()['pit/b.png']['id']}")["shapes"]
    assert np.ptp(shape["points"], 0).tolist() == [3, 3]


def test_folders_of_days_are_no_classes_until_the_user_says_so(folder, start):
    images(folder, "monday/a.png", "monday/b.png", "tuesday/c.png")
    app = start()
    assert app.label("dent", "monday/a.png")["folder_names"] == ["monday", "tuesday"]
    assert trained_on(folder) == {"monday/a.png": "dent"}
    assert app.post("labels/from-folders")["folder_names"] == []
    assert list(trained_on(folder).values()) == ["dent", "monday", "tuesday"]


def test_labels_saved_in_a_subfolder_count_for_the_folder_above(folder, start):
    images(folder, "lot1/a.png", "lot2/a.png")
    start(folder / "lot1").label("dent", "a.png")
    assert trained_on(folder) == {"lot1/a.png": "dent"}


def test_a_spreadsheets_edits_and_columns_are_kept(folder, start):
    images(folder, "a.png", "b.png", "c.png")
    app = start()
    app.label("dent", "a.png")
    rows = "Image;Label;Part;Remark\r\na.png;pit;7;deep\r\nb.png;good;7;\r\ngone.png;pit;;\r\n"
    (folder / TABLE).write_text(rows, "utf-8-sig")
    app.turn("undo")  # of a label that has been changed since
    app.label("good", "c.png")
    assert app.labels() == {"a.png": "pit", "b.png": "good", "c.png": "good"}
    assert [each.group for each in find_samples(folder).samples] == ["7", "7", None]
    assert re.search(r"a.png,pit,7,deep.*gone.png,pit", (folder / TABLE).read_text(), re.DOTALL)


def test_a_table_that_contradicts_the_shapes_is_named_and_not_overwritten(folder, start):
    images(folder, "a.png")
    app = start()
    id = app.draw("a.png", BOX)["image"]["id"]
    (folder / TABLE).write_text(edited := "image,label\na.png,good\n")
    assert "marks a defect in a.png" in app.send("labels", label="x", images=[id]).json()["error"]
    assert (folder / TABLE).read_text() == edited
    with pytest.raises(DHTError, match="marks a defect"):
        find_samples(folder)


@pytest.mark.parametrize("locked", [TABLE, SHAPES])
@pytest.mark.parametrize("label", ["good", "dent"])
def test_a_file_that_cannot_be_written_changes_nothing(folder, start, monkeypatch, locked, label):
    images(folder, "a.png")
    app = start()
    before, write = app.draw("a.png", BOX), storage.write
    step = app.get("labels")["undo"]

    def failing(path, content):
        if path.name == locked:
            raise DHTError("it is in use.")
        write(path, content)
        find_samples(folder)  # as after a crash at this moment

    monkeypatch.setattr(storage, "write", failing)
    assert app.send("labels", label=label, images=[before["image"]["id"]]).status_code == 503
    assert app.get(f"images/{before['image']['id']}") == before
    assert app.get("labels")["undo"] == step


def test_names_stay_text(folder, start):
    names = {"=1+1.png": "=2+2", " 钢板, größe.png": "@划痕", "b.png": '<b a="x">,'}
    images(folder, *names, os.fsdecode(b"\xff.png"))
    app = start()
    for name, label in names.items():
        notes = app.label(label, name)["notes"]
    assert trained_on(folder) == names
    assert "Rename them" in notes[0]
    with (folder / TABLE).open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith(tuple("=@")) for row in csv.reader(file) for cell in row)


@pytest.mark.parametrize(
    "shape",
    [
        BOX | {"label": "ok"},
        BOX | {"label": "n/a"},
        BOX | {"points": [[1, 1], [1, 5]]},
        BOX | {"points": [[100, 100], [120, 120]]},
        POLYGON | {"points": [[1, 1], [5, 5]]},
    ],
)
def test_a_shape_that_means_nothing_is_refused(folder, start, shape):
    images(folder, "a.png")
    app = start()
    answer = app.send(f"images/{app.tiles()['a.png']['id']}/shapes", "PUT", shapes=[shape])
    assert answer.status_code == 422
    assert not (folder / TABLE).exists()


def test_deleting_the_last_shape_does_not_make_a_part_good(folder, start):
    images(folder, "a.png")
    app = start()
    app.draw("a.png", BOX)
    app.draw("a.png")
    assert trained_on(folder) == {"a.png": "pit"}
    assert json.loads((folder / SHAPES).read_text())["images"] == []


def test_nothing_outside_the_folder_is_read(folder, start):
    (secret,) = images(folder.parent / "elsewhere", "secret.png")
    inside, _ = images(folder, "a.png", "b.png")
    (folder / "file.png").symlink_to(secret)
    (folder / "lot").symlink_to(secret.parent)
    (folder / "twin.png").symlink_to(folder / "b.png")
    (folder / "theirs.csv").write_text("image,label\n../elsewhere/secret.png,pit\n")
    (folder / TABLE).write_text(f"image,label\n{secret},pit\nlot/secret.png,pit\nfile.png,pit\n")
    app = start()
    tiles = app.tiles()
    assert app.labels() == {"a.png": None, "b.png": None, "twin.png": None}
    assert (
        app.bench.labels.images.contents.with_entries(app.bench.labels.state.entries).samples == []
    )
    picture = f"{app.url}v1/{tiles['a.png']['src']}"
    assert app.client.get(picture).status_code == 200
    inside.unlink()
    inside.symlink_to(secret)
    assert app.client.get(picture).status_code == 404
    assert app.client.get("images/..%2Felsewhere%2Fsecret.png/picture").status_code == 404


@pytest.mark.parametrize("name", [TABLE, ".dht", "line.dht"])
def test_the_apps_own_files_may_not_be_links_out(folder, name):
    (folder / name).symlink_to(folder.parent / "elsewhere")
    with pytest.raises(DHTError, match="link out of the folder"), opened(folder):
        pass


def test_one_app_has_a_folder_at_a_time(folder, start):
    assert start().get("labels")["images"] == 0
    with pytest.raises(DHTError, match="another `dht app`"), opened(folder):
        pass


def test_every_route_needs_the_token_or_our_own_origin(folder, start):
    guarded, open_app = start(token="a-long-token"), start(save(folder / "x/a.png").parent)
    paths = guarded.api.openapi()["paths"]
    routes = [(m, re.sub(r"{\w+}", "1", p)) for p in paths if "workbench" in p for m in paths[p]]
    assert len(routes) > 20
    for method, path in routes:
        assert guarded.client.request(method, guarded.url + path[1:]).status_code == 401
        other = {"Origin": "http://other.example"}
        assert (
            open_app.client.request(method, open_app.url + path[1:], headers=other).status_code
            == 403
        )


def test_the_command_generates_a_demo_only_in_a_new_folder(cli, folder, monkeypatch):
    said = []
    monkeypatch.setattr(command, "DEMO", {"good": 2, "pit": 1})
    monkeypatch.setattr(Workbench, "group_images", lambda _: None)
    monkeypatch.setattr(command.line, "run_until_stopped", lambda *given: said.append(given[-1]))
    assert cli("app", folder / "new", "--demo", "--port", 0).code == 0
    assert len([*folder.glob("new/*.png")]) == 3 and "http://127.0.0.1:" in said[0]
    assert "not empty" in cli("app", folder, "--demo", "--port", 0).err
    assert "is not a folder" in cli("app", folder / "absent", "--port", 0).err
