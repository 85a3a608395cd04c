import cv2
import numpy as np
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


def test_parts_in_a_fixture_are_not_one_part(tmp_path):
    def ring(label, index):
        return cv2.circle(picture(label, index), (48, 48), 30, 10, 9)

    pictures, _ = survey(find_samples(write_set(tmp_path, {"good": 20, "pit": 20}, ring)).samples)
    assert len(set(copies.parts(pictures))) >= 36
