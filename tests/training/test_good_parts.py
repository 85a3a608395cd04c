"""A model that starts from good parts alone, and grows with its labels."""

import json
import shutil

import cv2
import numpy as np
import pytest
from helpers import picture, save, write_set

import dht
from dht.data import camera
from dht.export.writer import export
from dht.runtime.outlook import outlook

HOLES = (40, 40), (120, 40), (40, 120)


def casting(seed, holes=HOLES, bore=True):
    """A plate with a bore and three holes, a little off centre, on a dark belt."""
    rng = np.random.default_rng(seed)
    image, (x, y) = picture("good", seed, (160, 160)), rng.integers(-3, 4, 2).tolist()
    plate = cv2.rectangle(np.zeros_like(image), (14 + x, 14 + y), (146 + x, 146 + y), 255, -1)
    for across, down in holes:
        cv2.circle(plate, (across + x, down + y), 12, 0, -1, cv2.LINE_AA)
    if bore:
        cv2.circle(plate, (85 + x, 85 + y), 24, 0, -1, cv2.LINE_AA)
    belt = rng.normal(40, 3, image.shape)
    return (belt + (image - belt) * (plate / 255)).astype(np.uint8)


def scratched(seed):
    return cv2.line(
        casting(seed), (100 + seed % 9, 135), (138, 100 + seed % 7), 235, 2, cv2.LINE_AA
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two of a hundred parts are bad."""
    folder = tmp_path_factory.mktemp("castings")
    for seed in range(98):
        save(folder / f"{seed}.png", casting(seed))
    save(folder / "bad-1.png", casting(98, bore=False))
    save(folder / "bad-2.png", scratched(99))
    return folder


@pytest.fixture(scope="module")
def first_day(folder):
    return dht.train(folder, good_only=True)


NEW = [casting(500 + seed) for seed in range(40)]


def passed(model, images):
    return np.mean([result.decision == "pass" for result in model.predict(images)])


def test_good_parts_pass_and_the_hidden_bad_ones_are_listed(first_day):
    assert passed(first_day, NEW) >= 0.9
    suspects = [each.image[-9:] for each in first_day.manifest.checks.suspects]
    assert set(suspects[:2]) == {"bad-1.png", "bad-2.png"} and len(suspects) < 5


@pytest.mark.parametrize(
    ("make", "place", "reach"),
    [
        (scratched, (121, 119), 28),
        (lambda seed: casting(seed, bore=False), (85, 85), 36),
        (lambda seed: casting(seed, HOLES[:2]), (40, 120), 22),
        (lambda seed: casting(seed, (*HOLES, (122, 122))), (122, 122), 22),
    ],
    ids=["scratch", "blocked bore", "missing hole", "extra hole"],
)
def test_an_untaught_defect_is_an_anomaly_and_its_heat_shows_it(first_day, make, place, reach):
    best = np.quantile([result.defect_score for result in first_day.predict(NEW)], 0.95)
    for result in first_day.predict(make(700 + seed) for seed in range(10)):
        assert result.label == "anomaly" and result.decision != "pass"
        assert result.defect_score > best and result.heatmap.max() > 0.25
        assert np.hypot(result.peak["x"] - place[0], result.peak["y"] - place[1]) < reach


@pytest.mark.parametrize("change", camera.CHANGES, ids=lambda change: change.name)
def test_an_ordinary_camera_change_moves_few_decisions(first_day, change):
    """Training aims at 88% under its worst change. On 40 images, that is give or take 5."""
    rng = np.random.default_rng(0)
    good, bad = (
        [change.apply(image[..., None], 255, rng) for image in images]
        for images in (NEW, map(scratched, range(700, 710)))
    )
    assert passed(first_day, good) >= 0.8
    assert passed(first_day, bad) == 0
    assert change.name in [trial.change for trial in first_day.manifest.checks.camera]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda image: camera.lit(image, 0.5), "darker than training"),
        (lambda image: camera.lit(image, 1.6), "brighter than training"),
        (lambda image: camera.blurred(image, 2.5), "out of focus"),
        (lambda image: camera.noisy(image, 15, np.random.default_rng(0)), "noisier than training"),
    ],
)
def test_a_larger_change_goes_to_review_by_its_name(first_day, change, reason):
    results = first_day.predict(change(image[..., None]) for image in NEW[:8])
    assert {(result.decision, result.reason) for result in results} == {("review", reason)}


@pytest.mark.parametrize("level", [0, 255])
def test_a_gross_defect_is_not_blamed_on_the_camera(first_day, level):
    images = (cv2.circle(image.copy(), (70, 80), 48, level, -1) for image in NEW[:5])
    lenient = first_day.with_limits(max_overkill=0.03)  # the hidden bad parts count as overkill
    assert {(r.label, r.decision) for r in lenient.predict(images)} == {("anomaly", "reject")}


def test_ten_small_parts_are_not_learnt_by_heart_and_a_bad_one_stands_out(tmp_path):
    write_set(tmp_path, {"good": 10}, lambda kind, seed: picture(kind, seed, (64, 64)))
    save(tmp_path / "good/bad.png", cv2.circle(picture("good", 50, (64, 64)), (30, 30), 12, 0, -1))
    model = dht.train(tmp_path, size=64)
    assert model.manifest.checks.suspects[0].image.endswith("bad.png")
    fresh = passed(model, [picture("good", 100 + seed, (64, 64)) for seed in range(60)])
    assert fresh > outlook(model.manifest).good_passed - 0.2 and fresh > 0.6


def test_badly_lit_frames_among_the_good_let_no_dark_frame_pass(tmp_path):
    def unlit(seed):
        return np.random.default_rng(seed).normal(4, 1, (96, 96)).clip(0).astype(np.uint8)

    write_set(tmp_path, {"parts": 30}, lambda _, seed: picture("good", seed))
    write_set(tmp_path, {"parts": 3}, lambda _, seed: unlit(seed), start=30)
    save(tmp_path / "parts/dim.png", picture("good", 40) // 3)
    model = dht.train(tmp_path / "parts", good_only=True)
    dim = [picture("good", 100 + seed) // 2 for seed in range(5)]
    results = model.predict([*map(unlit, range(5)), *dim])
    assert {(r.decision, r.reason) for r in results} == {("review", "darker than training")}
    assert min(min(each.anomaly_score, each.novelty) for each in results[:5]) > 1
    (finding,) = model.manifest.settings.data.findings
    assert (finding.kind, finding.files) == ("unlit", 3)
    assert export(model, tmp_path / "m.onnx") == 34


def test_camera_changes_do_not_move_a_small_region_off_its_part(tmp_path):
    def framed(part):
        return np.pad(part, ((1200, 0), (1600, 0)), "wrap")

    write_set(tmp_path, {"good": 20}, lambda _, seed: framed(casting(seed)), suffix=".bmp")
    model = dht.train(tmp_path, roi="1600,1200,160,160")
    assert passed(model, map(framed, NEW[:20])) >= 0.7
    assert passed(model, (framed(casting(700 + seed, HOLES[:2])) for seed in range(10))) == 0


def test_a_turn_keeps_a_long_strips_ends_in_view():
    strip = np.zeros((100, 3000, 1), np.uint8)
    strip[49:51] = 255
    assert [abs(camera.moved(strip, 0, 0, 3)[:, x].argmax() - 50) for x in (9, -9)] == [
        pytest.approx(10, abs=2)
    ] * 2


def test_good_only_never_learns_from_defects(tmp_path):
    write_set(tmp_path / "train", {"good": 3})
    write_set(tmp_path / "test", {"good": 1, "pit": 2}, start=9)
    with pytest.raises(dht.DHTError, match="has a test split already"):
        dht.train(tmp_path, good_only=True, test_fraction=0.3)
    with pytest.raises(dht.DHTError, match="exclude each other"):
        dht.train(tmp_path, good_only=True, good="none")


def test_the_detection_curve_rises_with_size_and_contrast(first_day):
    curve = first_day.manifest.checks.detection
    faintest, *_, plainest = sorted(curve.trials, key=lambda each: each.size_px * each.contrast)
    assert curve.synthetic and faintest.caught < 5 and plainest.caught >= 9
    assert curve.smallest_caught()[plainest.contrast] < plainest.size_px


def test_it_is_provisional_and_a_given_limit_stays_strict(first_day, cli):
    figures = outlook(first_day.manifest)
    assert (figures.provisional, figures.defects_needed, figures.escapes["bound"]) == (True, 299, 1)
    assert passed(first_day.with_limits(max_escape=0.01), NEW[:5]) == 0
    first_day.save("m.dht")
    said = cli("info", "m.dht").out
    assert "provisional" in said and f"{figures.good_passed:.1%}" in said


def test_the_export_of_good_parts_alone_decides_alike(first_day, folder, tmp_path):
    some = [str(path) for path in sorted(folder.iterdir())[-12:]]
    assert export(first_day, tmp_path / "m.onnx", some) == 12


@pytest.mark.parametrize("count", [1, 3])
def test_each_labelled_defect_gives_a_name_and_costs_no_passes(folder, tmp_path, count):
    shutil.copytree(folder, tmp_path / "good", ignore=shutil.ignore_patterns("bad-*", "[5-9]?.png"))
    write_set(tmp_path, {"scratch": count}, lambda _, index: scratched(600 + index))
    model = dht.train(tmp_path)
    assert passed(model, NEW) >= 0.85
    results = model.predict([*map(scratched, range(700, 705)), casting(710, bore=False)])
    assert [result.label for result in results] == ["scratch"] * 5 + ["anomaly"]
    assert {result.decision for result in results} == {"reject"}
    assert any("'scratch'" in line for line in model.manifest.checks.advice)


def test_the_commands_take_a_folder_of_the_good_class_alone(cli, tmp_path):
    write_set(tmp_path / "data", {"ok": 12})
    done = cli("train", "data", "--size", 64)
    assert done.code == 0 and "provisional" in done.out and "Add good parts" in done.out
    save(tmp_path / "data/ok/odd.png", picture("pit", 1))
    found = json.loads(cli("audit", "data", "--json").out)
    assert "odd.png" in json.dumps(found["unusual_good"])
