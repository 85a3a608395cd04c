from collections import Counter

import numpy as np
import pytest
from helpers import picture, save

from dht.app.workbench import features, likeness
from dht.app.workbench.images import Images
from dht.data.readers.app_labels import TABLE

COUNTS = {"good": 48, "scratch": 8, "stain": 8}


def kind(name):
    return name.partition("-")[0]


def arrange(folder):
    likeness.arrange(Images(folder), features.TEXTURE)


@pytest.fixture
def parts(folder):
    for name, count in COUNTS.items():
        for number in range(count):
            save(folder / f"{name}-{number}.png", picture(name, number))
    (folder / "cut-0.png").write_bytes(b"\x89PNG")
    return folder


def test_like_images_are_grouped_with_the_unusual_first(parts, start):
    app = start()
    assert [(each["key"], each["count"]) for each in app.get("groups")] == [("waiting", 65)]
    arrange(parts)
    *groups, broken = app.get("groups", each=99)
    kinds = [Counter(kind(tile["name"]) for tile in group["images"]) for group in groups]
    assert sum(max(each.values()) for each in kinds) >= 61
    assert "good" not in kinds[0] and kinds[-1].most_common()[0][0] == "good"
    assert [tile["name"] for tile in broken["images"]] == ["cut-0.png"]
    first = app.get("groups", view="unusual", each=14)[0]["images"]
    assert "good" not in {kind(tile["name"]) for tile in first}
    assert app.get("groups", view="unusual", search="STAIN-")[0]["count"] == 8


def test_suggestions_grow_with_the_labels_and_are_never_saved(parts, start):
    arrange(parts)
    app = start()

    def suggested():
        return {
            name: each["suggestion"] for name, each in app.tiles().items() if each["suggestion"]
        }

    assert suggested() == {}
    given = [f"good-{number}.png" for number in range(12)]
    app.label("good", *given)
    from_good_parts = suggested()
    assert {*map(kind, from_good_parts)} == {"good"}
    app.label("scratch", *(scratches := [f"scratch-{number}.png" for number in range(4)]))
    assert {*suggested().values()} == {"good", "scratch"}
    assert all(kind(name) == guess for name, guess in suggested().items())
    saved = [row.partition(",")[0] for row in (parts / TABLE).read_text().splitlines()[1:]]
    assert saved == given + scratches


def test_only_new_and_changed_images_are_read_again(parts, monkeypatch):
    arrange(parts)
    before, read, decode = likeness.Likeness.read(Images(parts)), [], features.decode
    monkeypatch.setattr(features, "decode", lambda path: read.append(path.name) or decode(path))
    save(parts / "stain-0.png", picture("good", 99))
    save(parts / "stain-8.png", picture("stain", 8))
    arrange(parts)
    assert sorted(read) == ["stain-0.png", "stain-8.png"]
    after = likeness.Likeness.read(Images(parts))
    assert (after.unusual[:-1] != before.unusual).sum() == 1
    (features.cache_of(parts) / "texture.npz").write_bytes(b"PK")
    arrange(parts)
    assert len({*read}) == 66


def test_groups_appear_before_every_image_has_been_read(parts, monkeypatch):
    monkeypatch.setattr(features, "SAVE_SECONDS", 0)
    images = Images(parts)
    early = next(features.describe(images, features.TEXTURE))
    groups = likeness.grouped(images, early).groups
    assert (groups >= 0).any() and (groups == likeness.WAITING).any()


@pytest.mark.parametrize(
    "pictures",
    [
        [],
        [np.zeros((1, 1), np.uint8)],
        [np.full((40, 40), 7, np.uint8)] * 9,
        [picture(shape=(16, 3000)), picture().astype(np.uint16) * 16, np.dstack([picture()] * 3)],
    ],
    ids=["none", "one pixel", "all alike", "mixed"],
)
def test_any_folder_can_be_grouped(folder, start, pictures):
    for number, pixels in enumerate(pictures):
        save(folder / f"{number}.png", pixels)
    arrange(folder)
    app = start()
    assert sum(g["count"] for g in app.get("groups") if "Group" in g["title"]) == len(pictures)
    if pictures:
        assert app.label("good", "0.png")["unlabelled"] == len(pictures) - 1
