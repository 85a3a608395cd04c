import numpy as np
import pytest
from helpers import write_set
from scipy.stats import binomtest

import dht
from dht.evaluation import metrics


def test_figures_of_a_known_matrix():
    truth, predicted = np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 1, 2])
    figures = metrics.classification("abc", truth, predicted, np.arange(6))
    assert figures["confusion_matrix"] == [[3, 1, 0], [0, 1, 1], [0, 0, 0]]
    assert (figures["accuracy"], figures["balanced_accuracy"]) == pytest.approx((4 / 6, 0.625))
    a, b, c = figures["per_class"].values()
    assert (a["precision"], a["recall"], a["f1"], b["f1"]) == pytest.approx((1, 0.75, 6 / 7, 0.5))
    assert (c["precision"], c["recall"]) == (0, None)
    assert figures["accuracy_interval"] == pytest.approx(list(binomtest(4, 6).proportion_ci()))


def test_intervals_count_parts():
    truth = np.zeros(60, int)
    figures = metrics.classification("ab", truth, truth, np.arange(60) // 6)
    assert figures["accuracy_interval"] == pytest.approx([0.025**0.1, 1])


@pytest.mark.parametrize("recalls", [(0.99, 0.8), (0.7, 0.7), (0.9, 0.97)])
def test_the_balanced_interval_covers(recalls):
    sizes, rng = np.array([200, 15]), np.random.default_rng(0)
    low, high = np.array(
        [metrics.mean_interval(rng.binomial(sizes, recalls) / sizes, sizes) for _ in range(1000)]
    ).T
    assert np.mean((low <= np.mean(recalls)) & (np.mean(recalls) <= high)) >= 0.93


def test_calibration_error():
    confidence, right = np.repeat([0.95, 0.55], 10), np.r_[[1] * 10, [1] * 3, [0] * 7]
    assert metrics.calibration(confidence, right)["calibration_error"] == pytest.approx(0.15)


def test_a_part_escapes_if_any_of_its_images_passes():
    outcome = metrics.line_outcomes(
        np.array(["pass", "reject", "review"]), np.zeros(3, bool), np.array([1, 1, 2])
    )
    assert (outcome["escapes"]["count"], outcome["escapes"]["parts"]) == (1, 2)


def test_classes_match_by_name_and_a_new_one_is_reported(model, tmp_path):
    write_set(tmp_path, {"pit": 4, "scratch": 3}, start=600)
    (tmp_path / "pit").rename(tmp_path / "PIT")
    assert dht.evaluate(model, tmp_path)["confusion_matrix"] == [[0, 0, 0], [0, 4, 0], [0, 0, 3]]
    figures = dht.evaluate(model, write_set(tmp_path, {"stain": 5}))
    assert (figures["accuracy"], figures["images"]) == (1, 7)
    assert sum(figures["unknown_classes"]["stain"].values()) == 5
    assert figures["escapes"]["parts"] == 12
