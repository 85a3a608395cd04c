"""The rule on made-up regions, under the shared model's thresholds."""

import json
from itertools import product

import cv2
import numpy as np
import pytest
from helpers import FIXTURES, SHAPE, picture, save

import dht
from dht.core.geometry import Roi
from dht.data.decode import decode

SCRATCHES = {"classes": {"scratch": {"max_length": 2}, "pit": {"max_area": 1, "max_count": 3}}}
LEFT = [(0, 0), (50, 0), (50, 96), (0, 96)]


def region(label="scratch", length=10, x=10, area=20, score=0.95):
    polygon = [[x, 10], [x + length, 10], [x + length, 12], [x, 12]]
    sizes = {"area": area, "length": length, "width": 2, "area_error": 5, "length_error": 2}
    return {
        "label": label,
        "score": score,
        "polygon": polygon,
        "box": [x, 10, x + length, 12],
    } | sizes


@pytest.fixture(scope="module")
def decide(model):
    scaled = model.with_manifest(mm_per_px=0.1)
    scores, _ = model.measure(picture("scratch", 700)[..., None], None, "latency", "f32")
    scores = scores.model_copy(
        update={"novelty": 0.5, "rest_score": -20, "nearby": [], "defect_score": 20}
    )

    def under(tolerances, *regions, **changes):
        changes = {"regions": list(regions), "label": regions[0]["label"]} | changes
        rule = scaled.with_limits(tolerances=tolerances).rule
        return rule.decide(scores.model_copy(update=changes))

    return under


def test_nothing_is_tolerated_by_default(decide):
    assert decide({}, region(length=3)) == ("reject", "looks like 'scratch'")


def test_a_size_is_held_to_its_limit_with_its_own_error(decide):
    assert decide(SCRATCHES, region(length=34)) == ("reject", "scratch 3.4 mm, limit 2 mm")
    assert decide(SCRATCHES, region()) == ("pass", "within tolerance: scratch 1 mm, limit 2 mm")
    close = "scratch 1.9 ± 0.2 mm, limit 2 mm: too close to tell"
    assert decide(SCRATCHES, region(length=19)) == ("review", close)
    assert decide(SCRATCHES, region(length=21))[0] == "review"
    assert decide(SCRATCHES, region("pit", area=120)) == ("reject", "pit 1.2 mm², limit 1 mm²")


def test_every_region_counts(decide):
    assert decide(SCRATCHES, *[region("pit")] * 3)[0] == "pass"
    assert decide(SCRATCHES, *[region("pit")] * 4) == ("reject", "4 × pit, limit 3")
    assert decide(SCRATCHES, region(), region(length=30))[0] == "reject"
    assert decide(SCRATCHES, region(), region("anomaly", 3)) == ("reject", "anomaly, none allowed")


@pytest.mark.parametrize(
    "doubt",
    [
        {"rest_score": 1.0},
        {"rest_score": None},
        {"rest_score": float("nan")},
        {"nearby": [region(x=30)]},
        {"image": {"height": 80, "width": 80, "aspect": 1}},
        {"novelty": 3},
        {"label": "anomaly"},
        {"regions": [region(score=0.6)]},
        {"image": {"height": 96, "width": 900, "aspect": 9.4}},
    ],
)
def test_a_doubt_about_the_rest_keeps_a_tolerable_part_from_passing(decide, doubt):
    assert decide(SCRATCHES, region(), **doubt)[0] == "review"


@pytest.mark.parametrize(("x", "decision"), [(21, "review"), (40, "pass"), (86, "pass")])
def test_a_defect_that_the_region_of_interest_cuts_has_no_known_size(model, x, decision):
    """The right edge is the image's own."""
    height, width = SHAPE
    roi = Roi(x=20, y=0, width=width - 20, height=height)
    preprocessing = model.manifest.preprocessing.model_copy(update={"region": roi})
    cropped = model.with_manifest(mm_per_px=0.1, preprocessing=preprocessing)
    scores, _ = model.measure(picture("scratch", 700)[..., None], None, "latency", "f32")
    changes = {"novelty": 0.5, "rest_score": -20, "nearby": [], "regions": [region(x=x)]}
    rule = cropped.with_limits(tolerances=SCRATCHES).rule
    assert rule.decide(scores.model_copy(update=changes))[0] == decision


@pytest.mark.parametrize("depth", [-70, -40, 70])
@pytest.mark.parametrize("shape", ["bar", "disc", "pits"])
def test_a_large_defect_does_not_hide_beside_a_tolerated_one(shape, depth):
    stain, mask = decode(FIXTURES / "stain.png")[..., 0], np.zeros((96, 96), np.uint8)
    if shape == "bar":
        mask[74:92, :86] = 1
    elif shape == "disc":
        cv2.circle(mask, (70, 72), 14, 1, -1)
    else:
        for y, x in product(range(8, 92, 10), (58, 68, 78)):
            cv2.circle(mask, (x, y), 2, 1, -1)
    both = (stain + depth * mask.astype(int)).clip(0, 255).astype(np.uint8)
    one_stain = dht.load(FIXTURES / "format-3.dht", "onnxruntime")
    zone = {"name": "label", "ignore": True, "polygon": [(0, 10), (52, 10), (52, 70), (0, 70)]}
    for tolerant in (one_stain, one_stain.with_limits(tolerances={"zones": [zone]})):
        assert tolerant.predict_one(stain).decision == "pass"
        assert tolerant.predict_one(both).decision in ("review", "reject")


def test_a_zone_is_ignored_only_for_what_lies_wholly_in_it(decide):
    ignoring = {"zones": [{"name": "label", "polygon": LEFT, "ignore": True}]}
    assert decide(ignoring, region("anomaly", 30), novelty=5, nearby=[region()])[0] == "pass"
    assert decide(ignoring, region(length=45))[0] == "reject"
    assert decide(ignoring, region(), region(x=70))[0] == "reject"


def test_a_region_meets_the_limits_of_every_place_that_it_touches(decide):
    sealed = SCRATCHES | {"zones": [{"name": "the seal", "polygon": LEFT}]}
    assert decide(sealed, region(x=45)) == ("reject", "scratch in the seal, none allowed")
    assert decide(sealed, region(x=60))[0] == "pass"
    rough = {"name": "the rim", "polygon": LEFT, "classes": {"scratch": {"max_length": 5}}}
    assert decide(SCRATCHES | {"zones": [rough]}, region(length=30))[0] == "pass"
    assert decide(SCRATCHES | {"zones": [rough]}, region(length=30, x=30))[0] == "reject"


def test_the_command_changes_tolerances_and_keeps_them_through_other_changes(model, cli, tmp_path):
    model.with_manifest(mm_per_px=0.05).save(path := tmp_path / "m.dht")
    assert "No defect is tolerated" in cli("tolerances", path).out
    words = "--max-length", "Scratch = 40 px", "--max-area", "pit=0.5mm²", "--max-count", "pit=3"
    said = cli("tolerances", path, *words, "--ignore", "0,0,8,8").out
    assert "'scratch' up to 2 mm long; 'pit' up to 0.5 mm², at most 3" in said
    assert "counts as an escape" in said
    cli("thresholds", path, "--max-overkill", "2%")
    cli("tolerances", path, "--max-length", "scratch=none")
    kept = dht.load(path).rule.tolerances
    assert (list(kept.classes), kept.zones[0].polygon[2]) == (["pit"], (8, 8))
    image = save(tmp_path / "pit.png", picture("pit", 701))
    result = json.loads(cli("predict", path, image, "--json").out)
    assert (result["decision"], [r["label"] for r in result["regions"]]) == ("pass", ["pit"])
    (tmp_path / "t.toml").write_bytes(b"\xef\xbb\xbf[classes.pit]\r\nmax_count = 0\r\n")
    cli("tolerances", path, "--file", "t.toml")
    assert "reject" in (row := cli("predict", path, image).out) and "1 × pit, limit 0" in row
    cli("tolerances", path, "--clear")
    assert not dht.load(path).rule.tolerances


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("--max-length", "scratch=2mm"), "no scale"),
        (("--max-length", "scratch=2,5"), "is not a limit"),
        (("--max-length", "scratch=2px2"), "is not a limit"),
        (("--max-length", "scratch=0"), "greater than 0"),
        (("--max-length", "dent=2"), "dent"),
        (("--max-count", "good=2"), "good class"),
        (("--max-count", "pit=1.5"), "max_count"),
        (("--ignore", "1,2,3"), "is not a zone"),
        (("--file", "typo.toml"), "tolerances.classes.pit.max_lenght"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(model, cli, tmp_path, words, said):
    model.save(path := tmp_path / "m.dht")
    (tmp_path / "typo.toml").write_text("[classes.pit]\nmax_lenght = 2")
    result = cli("tolerances", path, *words)
    assert result.code == 1 and said in result.err
    assert dht.load(path).hash == model.hash
