"""Defects that cropping, shrinking, 8 bits or augmentation would erase."""

import cv2
import numpy as np
import pytest
from helpers import picture, save, write_set

import dht


def learnt(tmp_path, counts, make, suffix=".png", tested=6, **options):
    """The model, and its results on new images of each class."""
    model = dht.train(write_set(tmp_path, counts, make, suffix=suffix), **options)
    results = {
        label: model.predict(make(label, 5000 + n) for n in range(tested)) for label in counts
    }
    assert {label: {r.label for r in each} for label, each in results.items()} == {
        c: {c} for c in counts
    }
    return model, results


def noise(index, shape):
    return np.random.default_rng(index).integers(120, 136, shape, np.uint8)


def test_a_defect_in_the_outer_16_pixels_of_a_strip(tmp_path):
    def strip(label, index):
        image = picture("good", index + 999 * (label == "good"), (128, 1024))
        centre = (6, 1017)[index % 2], 10 + index * 37 % 108
        return image if label == "good" else cv2.circle(image, centre, 4, 40, -1)

    _, results = learnt(tmp_path, {"good": 14, "nick": 14}, strip)
    assert all(min(r.peak["x"], 1023 - r.peak["x"]) < 32 for r in results["nick"])


def large(shape, places):
    def make(label, index):
        seed = index + 999 * (label == "good")
        mottle = cv2.resize(noise(seed, (shape[0] // 12, shape[1] // 12)), shape[::-1])
        image = noise(seed, shape) + 3 * (mottle - 120)  # which hides the pit in a small copy
        if label != "good":
            x, y = places[index % len(places)]
            image[y : y + 5, x : x + 5] -= 45
        return image

    return make


def test_a_5_pixel_pit_in_4000_by_3000(tmp_path):
    places = np.random.default_rng(0).integers(0, (3995, 2995), (50, 2))
    make = large((3000, 4000), places)
    model, results = learnt(tmp_path, {"good": 6, "pit": 6}, make, ".bmp", tested=2)
    assert model.manifest.preprocessing.width > 1000
    for place, result in zip(places, results["pit"], strict=False):
        assert np.hypot(*(place - [result.peak["x"], result.peak["y"]])) < 100


def test_defects_on_a_seam_and_in_the_last_row_of_8003_by_1997(tmp_path):
    shape = 1997, 8003
    make = large(shape, np.random.default_rng(0).integers(0, (7990, 1990), (50, 2)))
    model, _ = learnt(tmp_path, {"good": 5, "pit": 5}, make, ".bmp", tested=1, min_defect_px=5)
    canvas = model.manifest.preprocessing
    *_, (rows, cols) = list(canvas.tiles())[-1]
    seam = (
        int(cols.start * 32 * shape[1] / canvas.width) - 2,
        int(rows.start * 32 * shape[0] / canvas.height) - 2,
    )
    assert min(seam) > 0
    for place in (seam, (4000, 1992), (7998, 1992)):
        result = model.predict_one(large(shape, [place])("pit", 77))
        assert (result.label, result.decision != "pass") == ("pit", True)
        assert np.hypot(result.peak["x"] - place[0], result.peak["y"] - place[1]) < 64


def test_the_smallest_defect_keeps_three_pixels(tmp_path):
    write_set(tmp_path, {"good": 3}, lambda _, index: noise(index, (768, 768)))
    assert dht.train(tmp_path, min_defect_px=4.5).manifest.preprocessing.size == (512, 512)


@pytest.mark.parametrize(
    ("dtype", "suffix", "ramp"),
    [("uint16", ".png", 0), ("uint16", ".tif", 3000), ("float32", ".tif", 0)],
)
def test_12_bit_classes_8_counts_apart(tmp_path, dtype, suffix, ramp):
    def make(label, index):
        level = 600 + np.linspace(0, ramp, 96) + 8 * (label == "haze")
        return np.random.default_rng([index, len(label)]).normal(level, 3, (96, 96)).astype(dtype)

    model, _ = learnt(tmp_path, {"clean": 12, "haze": 12}, make, suffix)
    assert "is 8-bit" in model.predict_one(picture()).error


def test_classes_that_differ_only_in_hue(tmp_path):
    def make(label, index):
        tint = {"good": (1, 0.9, 0.8), "tarnish": (0.8, 1, 0.81)}[label]  # of one brightness
        return (picture("good", index + 99 * len(label))[..., None] * np.array(tint)).astype(
            np.uint8
        )

    learnt(tmp_path, {"good": 10, "tarnish": 10}, make)


def test_classes_that_differ_only_in_direction(tmp_path):
    def make(label, index):
        image = cv2.line(
            noise(index + 99 * len(label), (96, 96)),
            (10, 20 + index % 50),
            (85, 20 + index % 50),
            220,
        )
        return image if label == "lengthwise" else image.T.copy()

    learnt(tmp_path, {"lengthwise": 10, "crosswise": 10}, make)


def test_15_cracks_among_1000_good_images(tmp_path):
    def make(label, index):
        image = picture("good", index + 9000 * (label != "good"), (48, 48))
        ends = np.random.default_rng(index).integers((2, 2, 26, 2), (20, 46, 46, 46)).tolist()
        return image if label == "good" else cv2.line(image, ends[:2], ends[2:], 80)

    model, results = learnt(tmp_path, {"good": 1000, "scratch": 15}, make)
    assert model.manifest.metrics["validation"]["per_class"]["scratch"]["recall"] > 0.9
    assert "pass" not in {result.decision for result in results["scratch"]}


@pytest.mark.parametrize("shapes", [[(16, 16)], [(80, 120), (96, 96), (200, 150)]])
def test_tiny_and_mixed_sizes(tmp_path, shapes):
    learnt(tmp_path, {"good": 15, "pit": 15}, lambda k, n: picture(k, n, shapes[n % len(shapes)]))


def test_a_region_hides_the_rest_and_peaks_are_in_the_whole_images_pixels(tmp_path):
    def make(label, index):
        image = picture("pit", index, (150, 300))
        image[40:136, 200:296] = picture(label, index)
        return image

    model, results = learnt(tmp_path, {"good": 12, "pit": 12}, make, roi="200,40,96,96")
    assert all(200 <= r.peak["x"] < 296 and 40 <= r.peak["y"] < 136 for r in results["pit"])
    assert "too small" in model.predict_one(save(tmp_path / "small.png")).error
