import cv2
import numpy as np
import pytest
from pycocotools import mask as rle
from scipy.special import expit

from dht.runtime.manifest import Scores
from dht.runtime.regions.boxes import boxed
from dht.runtime.regions.find import Finder
from dht.runtime.regions.measure import Placed, size_of
from dht.runtime.regions.refined import _views


def drawn(draw, *arguments):
    return draw(np.zeros((400, 400), np.uint8), *arguments).view(bool)


def arc(radius, degrees, width=3):
    return drawn(cv2.ellipse, (200, 200), (radius, radius), 20, 0, degrees, 1, width)


@pytest.mark.parametrize(
    ("mask", "length"),
    [
        (drawn(cv2.line, (20, 30), (300, 146), 1, 1), 304),
        (drawn(cv2.line, (20, 30), (29, 30), 1, 1), 10),
        (arc(90, 180), 286),
        (arc(40, 300), 212),
        (arc(60, 360), 377),
        (
            drawn(cv2.polylines, [np.int32([(20, 20), (120, 20), (20, 60), (120, 60)])], 0, 1, 2),
            310,
        ),
        (drawn(cv2.circle, (200, 200), 5, 1, -1), 11),
        (drawn(cv2.circle, (200, 200), 150, 1, -1), 301),
        (drawn(cv2.ellipse, (200, 200), (60, 25), 30, 0, 360, 1, -1), 121),
    ],
)
def test_length_follows_a_defects_course(mask, length):
    assert size_of(Placed(mask)).length == pytest.approx(length, rel=0.06, abs=1)


def test_a_ragged_edge_and_small_holes_add_no_length():
    rng = np.random.default_rng(0)
    y, x = np.indices((200, 200)) - 100
    mask = np.hypot(y, x) + 8 * cv2.GaussianBlur(rng.normal(size=y.shape), (0, 0), 1.5) < 50
    mask[90:93, 130:133] = False
    assert size_of(Placed(mask)).length == pytest.approx(105, rel=0.06)


def test_a_net_of_cracks_is_as_long_as_all_its_lines():
    mask = np.zeros((203, 203), bool)
    mask[1::40, 1:-1] = mask[1:-1, 1::40] = True
    assert size_of(Placed(mask)).length == pytest.approx(2400, rel=0.05)


def test_a_field_of_specks_is_outlined_as_a_whole():
    mask = np.zeros((400, 400), bool)
    mask[::5, ::5] = True
    size = size_of(Placed(mask))
    assert (size.area, np.ptp(size.polygon, axis=0).tolist()) == (6400, [396, 396])


def test_the_pieces_of_a_broken_scratch_are_measured_as_one():
    mask = drawn(cv2.line, (20, 50), (219, 50), 1, 1)
    mask[:, 80:86] = mask[:, 150:155] = False
    size = size_of(Placed(mask))
    assert (size.length, size.area) == (pytest.approx(200, abs=1), 189)
    assert np.ptp(size.polygon, axis=0).tolist() == [200, 1]


def test_the_polygon_runs_along_the_pixels_edges_in_the_images_units():
    mask = drawn(cv2.ellipse, (200, 200), (60, 25), 30, 0, 360, 1, -1)
    polygon = size_of(Placed(mask)).polygon.ravel().tolist()
    filled = rle.decode(rle.frPyObjects([polygon], 400, 400))[..., 0]
    assert (filled != mask).sum() < 0.03 * mask.sum()
    size = size_of(Placed(np.ones((4, 10), bool), (100, 50), (3, 3)))
    assert [*size.polygon.min(0), *size.polygon.max(0)] == [100, 50, 130, 62]
    assert (size.area, size.width) == (360, pytest.approx(12, abs=2))


@pytest.mark.parametrize("grid", [(2, 2), (10, 11), (37, 23)])
def test_the_refiners_views_cover_every_marked_patch(grid):
    is_marked, covered = np.random.default_rng(0).random(grid) < 0.3, np.zeros(grid, bool)
    is_marked[-1, -1] = is_marked[0, 0] = True
    for view, kept in _views(is_marked):
        assert covered[view].shape == (min(10, grid[0]), min(10, grid[1]))
        covered[view][kept] = True
    assert covered[is_marked].all()


def test_patches_that_agree_give_one_box_for_each_class():
    marks, reach = np.zeros((2, 6, 6), np.float32), np.ones((4, 6, 6), np.float32)
    marks[0, 2, 2], marks[0, 2, 3], marks[1, 2, 2] = 0.9, 0.8, 0.5
    reach[:, 2, 3] = 2, 1, 0, 1
    found = list(boxed(marks, reach, at_least_one=False))
    assert [(n, round(score, 2), box.round().tolist()) for n, score, box in found] == [
        (0, 0.9, [24, 24, 56, 56]),
        (1, 0.5, [24, 24, 56, 56]),
    ]


@pytest.mark.parametrize(
    "drawn_as", [{}, {"pit": "outlines"}, {"pit": "boxes", "scratch": "outlines"}]
)
def test_any_maps_give_regions_within_the_image(model, drawn_as):
    manifest, rng = (
        model.manifest.model_copy(update={"drawn_as": drawn_as}),
        np.random.default_rng(0),
    )
    width, height = manifest.preprocessing.size
    grid = height // 16, width // 16

    def noise(*shape):
        spread, level = rng.choice((0, 0.3, 3)), rng.choice((-9, 0, 1))
        return (level + spread * rng.standard_normal(shape)).astype(np.float32)

    for _ in range(60):
        outputs = {"anomaly_map": noise(*grid), "class_maps": expit(noise(2, *grid))}
        if "boxes" in drawn_as.values():
            half, offset = np.exp(noise(2, *grid)), noise(2, *grid)
            outputs["boxes"] = np.concatenate([half - offset, half + offset])
        image = dict(zip(("height", "width"), rng.choice((1, 96, 700), 2).tolist(), strict=True))
        label = str(rng.choice(manifest.labels))
        scores = Scores(label=label, confidence=1, defect_score=1, novelty=0, image=image)
        refiner = (lambda x: [noise(1, 1, *x.shape[2:])]) if drawn_as else None
        finder = Finder(manifest, noise(height, width, 1), outputs, scores)
        found = finder.scored(refiner, with_rest=True)
        assert found.regions or label == "good"
        for region in found.regions:
            x0, y0, x1, y1 = region["box"]
            assert 0 <= x0 <= x1 <= image["width"] and 0 <= y0 <= y1 <= image["height"]
            assert 0 <= region["score"] <= 1 and len(region["polygon"]) > 2
