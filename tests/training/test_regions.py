"""Regions at each level of labelling, on flaws whose outlines are known."""

import csv
import io
import json
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import picture, save
from pycocotools.coco import COCO

import dht
from dht.export.writer import export

SIDE = 128


def flaw(kind, seed, size=None, at=None, shape=(SIDE, SIDE)):
    """A mask. A scratch is a third of a circle, so it is a fifth longer than it is across."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    size = size or (rng.uniform(20, 80) if kind == "scratch" else rng.uniform(8, 20))
    at = np.array(at or rng.integers(40, SIDE - 40, 2))
    if kind == "pit":
        return cv2.circle(mask, at.tolist(), round(size / 2 - 0.5), 1, -1).view(bool)
    course = size / 2.1 * np.exp(1j * (rng.uniform(0, 6.3) + np.linspace(0, 2.1, 40)))
    points = at + np.c_[course.real - course.real.mean(), course.imag - course.imag.mean()]
    return cv2.polylines(mask, [points.round().astype(np.int32)], False, 1, 2).view(bool)


def showing(seed, shape=(SIDE, SIDE), **masks):
    image = picture("good", seed, shape).astype(float)
    for kind, mask in masks.items():
        image += cv2.GaussianBlur(mask * (80.0 if kind == "scratch" else -70.0), (0, 0), 0.6)
    return image.clip(0, 255).astype(np.uint8)


def write(folder, how, counts, start=0):
    """A table. `how` gives each defective image's way of being drawn, by its number."""
    rows = ["image,label,mask,xmin,ymin,xmax,ymax"]
    for kind, seed in ((kind, start + n) for kind, count in counts.items() for n in range(count)):
        masks = {} if kind == "good" else {kind: flaw(kind, seed)}
        name, cells = f"{kind}{seed}", ",,,,"
        save(folder / f"{name}.png", showing(seed + 1000 * len(kind), **masks))
        if masks and how(seed) == "mask":
            save(folder / "masks" / f"{name}.png", masks[kind] * np.uint8(255))
            cells = f"masks/{name}.png,,,,"
        elif masks and how(seed) == "box":
            x, y, width, height = cv2.boundingRect(masks[kind].view(np.uint8))
            cells = f",{x},{y},{x + width},{y + height}"
        rows.append(f"{name}.png,{kind},{cells}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def trained(how, counts, **options):
        return dht.train(write(tmp_path_factory.mktemp("drawn"), how, counts), size=SIDE, **options)

    counts = {"good": 24, "pit": 12, "scratch": 12}
    return {
        "good": trained(None, {"good": 24}),
        "labels": trained(lambda _: None, counts),
        "boxes": trained(lambda _: "box", counts),
        "mixed": trained(lambda n: ("mask", "box", "mask", None)[n % 4], counts, mm_per_px=0.1),
    }


@pytest.fixture(scope="module")
def drawn_test(tmp_path_factory):
    counts = {"good": 6, "pit": 6, "scratch": 10}
    return write(tmp_path_factory.mktemp("test"), lambda _: "mask", counts, 500)


@pytest.mark.parametrize("level", ["good", "labels", "boxes", "mixed"])
def test_two_kinds_of_defect_in_one_part_are_each_named_and_measured(models, level):
    for seed, (length, across) in enumerate([(30, 9), (50, 13), (60, 17)], 700):
        scratch, pit = (
            flaw("scratch", seed, length, (36, 36)),
            flaw("pit", seed, across, (105, 105)),
        )
        result = models[level].predict_one(showing(seed, scratch=scratch, pit=pit))
        first, second = sorted(result.regions, key=lambda region: region["box"])
        names = ("anomaly",) * 2 if level == "good" else ("scratch", "pit")
        assert (first["label"], second["label"]) == names and result.decision != "pass"
        assert first["length"] == pytest.approx(length + 2, rel=0.1, abs=3)
        assert second["length"] == pytest.approx(across, abs=2)
        assert second["area"] == pytest.approx(pit.sum(), rel=0.25)
        assert result.regions[0]["score"] >= result.regions[1]["score"]
        assert ("length_mm" in first) == (level == "mixed")
    passed = [
        r for r in models[level].predict([showing(n) for n in range(8)]) if r.decision == "pass"
    ]
    assert len(passed) > 4 and not any(result.regions for result in passed)


@pytest.mark.parametrize("level", ["good", "labels", "boxes", "mixed"])
def test_a_short_scratch_is_tolerated_but_not_a_long_one_nor_one_beside_damage(models, level):
    name = "anomaly" if level == "good" else "scratch"
    model = models[level].with_limits(
        tolerances={"unit": "px", "classes": {name: {"max_length": 44}}}
    )
    short, long = ([flaw("scratch", n, size, (36, 36)) for n in range(6)] for size in (28, 55))
    damage = flaw("pit", 0, 49, (98, 98))

    def passed(masks, **others):
        images = [showing(800 + n, scratch=mask, **others) for n, mask in enumerate(masks)]
        return sum(result.decision == "pass" for result in model.predict(images))

    assert passed(short) >= 3
    assert passed(long) == passed(short, pit=damage) == 0


@pytest.mark.parametrize("level", ["good", "labels", "boxes", "mixed"])
def test_neither_a_faint_tail_nor_a_close_neighbour_hides_behind_a_tolerated_defect(models, level):
    def line(top, bottom, x=64):
        return cv2.line(np.zeros((SIDE, SIDE), np.uint8), (x, top), (x, bottom), 1, 2)

    def passed(name, tolerance, **masks):
        limits = {"unit": "px", "classes": {"anomaly" if level == "good" else name: tolerance}}
        results = (
            models[level]
            .with_limits(tolerances=limits)
            .predict([showing(n, **masks) for n in range(6)])
        )
        return sum(result.decision == "pass" for result in results)

    assert passed("scratch", {"max_length": 50}, scratch=0.35 * line(24, 104) + line(54, 74)) == 0
    pit, limits = (
        flaw("pit", 0, 17, (64, 64)),
        {"max_length": 30, "max_count": 1 + (level != "good")},
    )
    assert passed("pit", limits, pit=pit) >= 3
    assert passed("pit", limits, pit=pit, scratch=line(56, 71, 86)) == 0


def test_evaluation_scores_regions_and_counts_escapes_against_the_tolerances(
    models, drawn_test, cli, tmp_path
):
    model = models["mixed"].with_limits(tolerances={"classes": {"scratch": {"max_length": 5}}})
    model.save(tmp_path / "m.dht")
    figures = json.loads(cli("evaluate", "m.dht", drawn_test, "--json", "--report", "r.html").out)
    regions = figures["regions"]
    assert (regions["defects"], regions["recall"]) == (16, 1) and regions["false_per_image"] < 0.2
    assert min(regions["dice"], regions["ap50"], regions["mask_ap50"]) > 0.75
    assert figures["tolerable_passed"] > 0 and figures["escapes"]["count"] == 0
    assert figures["escapes"]["parts"] == 16 - figures["tolerable"]
    assert re.search(r"Misses by defect size.*3 to 10 mm", (tmp_path / "r.html").read_text(), re.S)


def test_regions_reach_the_csv_the_overlay_and_a_coco_file(models, drawn_test, cli, tmp_path):
    models["mixed"].save(tmp_path / "m.dht")
    images = [drawn_test.with_name(name) for name in ("good500.png", "scratch500.png")]
    said = cli("predict", "m.dht", *images, "--csv", "--coco", "c.json", "--heatmaps", "h").out
    good, bad = csv.DictReader(io.StringIO(said))
    (region,) = models["mixed"].predict_one(images[1]).regions
    assert (good["regions"], bad["regions"]) == ("0", "1")
    assert float(bad["longest_mm"]) == pytest.approx(region["length"] / 10)
    assert re.fullmatch(r"scratch [\d.]+ mm at \d+,\d+", bad["region_list"])
    coco = COCO(tmp_path / "c.json")
    (found,), truth = coco.anns.values(), flaw("scratch", 500)
    assert coco.imgs[found["image_id"]]["file_name"] == "scratch500.png"
    assert coco.cats[found["category_id"]]["name"] == "scratch"
    assert coco.annToMask(found)[truth].mean() > 0.8
    overlay = cv2.imread(next((tmp_path / "h").glob("scratch*"))).astype(int)
    assert (overlay[..., 1] - overlay[..., 0])[truth].max() > 80  # yellow, and not the heat's red


@pytest.mark.parametrize("level", ["good", "labels", "mixed"])
def test_the_documented_recipe_gives_regions_from_the_export(models, level, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "part.png", showing(900, pit=flaw("pit", 0, 17, (88, 40))))
    tolerant = models[level].with_limits(tolerances={"classes": {"anomaly": {"max_count": 5}}})
    export(tolerant, tmp_path / "model.onnx", [str(tmp_path / "part.png")])
    page, names = (Path(__file__).parents[2] / "docs" / "export.md").read_text(), {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), names)
    label, outline = max(names["regions"], key=lambda each: cv2.contourArea(each[1]))
    assert label == ("anomaly" if level == "good" else "pit") and names["decision"][0] != 0
    assert cv2.pointPolygonTest(outline, (88, 40), False) > 0
    if level == "mixed":
        assert cv2.boundingRect(outline) == pytest.approx((80, 32, 17, 17), abs=2)


def test_a_scratch_across_a_seam_is_one_region_in_the_whole_images_pixels(tmp_path):
    shape = 160, 1600
    for seed in range(8):
        save(tmp_path / f"{seed}.png", showing(seed, shape))
    model = dht.train(tmp_path, good_only=True, roi=(64, 16, 1472, 128), size=434)
    seam = 64 + 32 * list(model.manifest.preprocessing.tiles())[1][2][1].start
    mask = cv2.line(np.zeros(shape, np.uint8), (seam - 150, 50), (seam + 150, 110), 1, 2)
    (region,) = model.predict_one(showing(99, shape, scratch=mask)).regions
    assert region["box"] == pytest.approx([seam - 151, 49, seam + 152, 112], abs=2)
    assert region["length"] == pytest.approx(308, abs=5)
