import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from helpers import picture, save, write_set

from dht.data import copies, splits
from dht.data.audit import quick_checks
from dht.data.layouts import find_samples
from dht.data.survey import survey


def findings(root):
    pictures, broken = survey(find_samples(root).samples)
    pictures.sort(key=lambda p: p.sample.split == "test")
    parts = copies.parts([p for p in pictures if p.sample.split != "test"])
    return {finding.kind: finding for finding in quick_checks(pictures, parts, broken)}


def test_clean_data_has_no_findings(data):
    assert findings(data) == {}


def test_each_fault_is_found(tmp_path):
    train = write_set(tmp_path / "train", {"good": 200})
    write_set(train, {"pit": 19}, suffix=".bmp")
    save(train / "good/copy.bmp", picture("good", 1))
    save(train / "good/torn.png", picture("pit", 2))
    save(train / "good/dark.png", picture("good", 3) // 2)
    save(train / "good/blank.png", np.zeros((96, 96), np.uint8))
    save(tmp_path / "test/good/leak.png", picture("good", 4) - 20)
    (train / "good/broken.png").touch()
    found = findings(tmp_path)

    def names(kind):
        return sorted(sorted(file.rsplit("/")[-1] for file in files) for files in found[kind].files)

    assert names("copy") == [["1.png", "copy.bmp"], ["2.bmp", "torn.png"]]
    assert names("conflict") == [["2.bmp", "torn.png"]]
    assert names("near_copy") == [["3.png", "dark.png"]]
    assert names("leak") == [["4.png", "leak.png"]]
    assert names("blank") == [["blank.png"]]
    assert "broken.png is empty" in found["broken"].message
    assert "file format" in found["shortcut"].message
    assert "'pit' 19" in found["imbalance"].message


def test_exposures_of_one_part_stay_on_one_side(tmp_path):
    def shot(label, index):
        noise = np.random.default_rng(index).normal(0, 1, (96, 96))
        return (
            (picture(label, index // 6) * (0.5 + index % 6 / 6) + noise)
            .clip(0, 255)
            .astype(np.uint8)
        )

    pictures, _ = survey(find_samples(write_set(tmp_path, {"good": 60, "pit": 36}, shot)).samples)
    truth = np.array([f"{p.sample.label}{int(p.sample.path.stem) // 6}" for p in pictures])
    held = splits.hold_out(
        np.array([p.sample.label for p in pictures]), copies.parts(pictures), 0.3, 0
    )
    assert 24 <= held.sum() <= 36
    assert not set(truth[held]) & set(truth[~held])


@pytest.mark.parametrize("shots", [[2], [12], [4, 3]])
def test_a_few_defects_that_were_shot_again_are_still_few(tmp_path, shots):
    owners = np.repeat(range(len(shots)), shots)

    def shot(label, index):
        part = picture(label, index if label == "good" else owners[index])
        noise = np.random.default_rng(index).normal(0, 1, part.shape)
        return (part * (0.9 + index % 5 / 25) + noise).clip(0, 255).astype(np.uint8)

    write_set(tmp_path, {"good": 20, "scratch": len(owners)}, shot)
    pictures, _ = survey(find_samples(tmp_path).samples)
    assert len(set(copies.parts(pictures))) == 20 + len(shots)


def test_parts_in_a_fixture_are_not_one_part(tmp_path):
    def ring(label, index):
        return cv2.circle(picture(label, index), (48, 48), 30, 10, 9)

    pictures, _ = survey(find_samples(write_set(tmp_path, {"good": 20, "pit": 20}, ring)).samples)
    assert len(set(copies.parts(pictures))) >= 36


def strip(label, index):
    """Plain material: all that the strips share is a dark margin, roll marks and a lamp."""
    rng = np.random.default_rng([index, len(label)])
    marks = np.random.default_rng(0).normal(0, 4, (70, 1))[rng.integers(6) :][:64]
    pixels = 140 + marks + rng.uniform(-20, 20) * np.cos(np.arange(512) / 80)
    pixels[: rng.integers(4, 8)] -= 80
    return (pixels + rng.normal(0, 4, (64, 512))).astype(np.uint8)


def test_strips_of_one_material_are_not_one_part(tmp_path):
    write_set(tmp_path / "train", {"good": 14, "pit": 14}, strip)
    write_set(tmp_path / "test", {"good": 4, "pit": 4}, strip, start=50)
    assert findings(tmp_path) == {}


@pytest.mark.parametrize("make", [picture, strip])
def test_training_images_saved_again_as_jpeg_are_a_leak_whatever_their_group(tmp_path, make):
    for split, suffix in ("train", ".png"), ("test", ".jpg"):
        write_set(tmp_path / split, {"good": 8, "pit": 8}, make, suffix=suffix)
    samples = sorted(find_samples(tmp_path).samples, key=lambda sample: sample.split == "test")
    for each in (samples, [replace(sample, group=str(sample.path)) for sample in samples]):
        pictures, _ = survey(each)
        (leak,) = (f for f in quick_checks(pictures, np.arange(16), []) if f.kind == "leak")
        pairs = zip(samples[:16], samples[16:], strict=True)
        assert leak.files == [[str(sample.path) for sample in pair] for pair in pairs]


DEEP = picture("good", 70).astype(np.uint16) * 257


@pytest.mark.parametrize(
    ("counts", "name", "pixels", "kinds"),
    [
        ({"good": 4, "pit": 4}, "train/good/odd.png", DEEP, {"refused", "depth"}),
        ({"good": 4, "pit": 4}, "test/good/odd.png", DEEP, {"depth"}),
        ({"good": 4, "pit": 4}, "odd.png", picture("pit", 70), {"unlabelled"}),
        ({"pit": 4}, "odd.png", picture("good", 70), {"refused", "unlabelled"}),
        ({"good": 4, "pit": 4}, "train/ok/odd.png", picture("good", 70), {"refused"}),
    ],
    ids=range(5),
)
def test_the_audit_says_what_training_would_refuse(cli, tmp_path, counts, name, pixels, kinds):
    write_set(tmp_path / "set/train", counts)
    save(tmp_path / "set" / name, pixels)
    found = json.loads(cli("audit", "set", "--json", "--quick").out)["findings"]
    assert {finding["kind"] for finding in found} == kinds


def test_the_audit_lists_every_copy(cli, tmp_path):
    write_set(tmp_path / "set", {"good": 4, "pit": 4})
    names = [save(tmp_path / f"set/good/copy{n}.png", picture("good", 0)).name for n in range(7)]
    said = cli("audit", "set", "--quick").out
    assert all(name in said for name in names)
