import json
import zipfile

import numpy as np
import pytest
from helpers import FIXTURES
from scipy.stats import binomtest, mannwhitneyu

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


def test_auroc_is_the_rank_statistic_with_ties():
    goods, defects = np.random.default_rng(0).integers(0, 6, (2, 50)) + np.array([[0], [2]])
    expected = mannwhitneyu(defects, goods).statistic / 50**2
    assert metrics.auroc(goods, defects) == pytest.approx(expected)
    assert metrics.auroc(goods, defects[:0]) is None


def test_a_part_escapes_if_any_of_its_images_passes(model_of, evaluation_of):
    groups = (1, "pit", "good", "pass"), (2, "pit", "pit", "reject"), (1, "pit", None, "error")
    escapes = evaluation_of(model_of(), *groups, parts=[1, 1, 2, 3]).metrics["escapes"]
    assert (escapes["count"], escapes["parts"]) == (1, 2)


def test_classes_match_by_name_and_a_new_one_is_a_defect(model_of, evaluation_of):
    figures = evaluation_of(
        model_of(),
        (2, "Good", "good", "review"),
        (4, "PIT", "pit", "reject"),
        (1, "dent", "good", "pass"),
    ).metrics
    assert figures["confusion_matrix"] == [[2, 0, 0], [0, 4, 0], [0, 0, 0]]
    assert (figures["accuracy"], figures["images"], figures["auroc"]) == (1, 6, 0.8)
    assert list(figures["unknown_classes"]) == ["dent"]
    assert {name: each["count"] for name, each in figures["escapes_of"].items()} == {
        "dent": 1,
        "pit": 0,
    }


def test_good_parts_under_another_usual_name_are_no_escapes(model_of, evaluation_of):
    figures = evaluation_of(
        model_of(), (2, "OK", "good", "pass"), (1, "NG", "good", "pass")
    ).metrics
    assert (figures["good_class"], figures["good_passed"]) == ("OK", 1)
    assert (list(figures["escapes_of"]), list(figures["unknown_classes"])) == (["NG"], ["NG", "OK"])


def test_an_anomaly_is_a_wrong_label_with_a_column_of_its_own(model_of, evaluation_of):
    evaluation = evaluation_of(
        model_of(),
        (1, "good", "anomaly", "reject"),
        (3, "pit", "pit", "reject"),
        (1, "pit", "anomaly", "reject"),
    )
    figures = evaluation.metrics
    assert figures["labels"] == [*figures["classes"], "anomaly"]
    assert figures["confusion_matrix"] == [[0, 0, 0, 1], [0, 3, 0, 1], [0, 0, 0, 0]]
    assert (figures["accuracy"], figures["per_class"]["pit"]["recall"]) == (0.6, 0.75)
    assert [each["label"] for each in evaluation.suspects()] == ["good"]


def test_a_class_may_itself_be_called_anomaly(model_of, evaluation_of):
    model = model_of({"anomaly": 9, "good": 9})
    figures = evaluation_of(model, (2, "anomaly", "anomaly", "reject")).metrics
    assert (figures["accuracy"], figures["confusion_matrix"]) == (1, [[2, 0], [0, 0]])


def test_the_worst_come_first(model_of, evaluation_of):
    groups = (1, "pit", "scratch", "reject"), (2, "good", "pit", "reject"), (2, "x", "good", "pass")
    assert evaluation_of(model_of(), *groups).worst() == [4, 3, 2, 1, 0]


def test_a_model_file_keeps_figures_whole(small_model, model_of, evaluation_of):
    with zipfile.ZipFile(FIXTURES / "format-1.dht") as archive:
        assert small_model.manifest.metrics == json.loads(archive.read("manifest.json"))["metrics"]
    figures = {"test": evaluation_of(model_of(), (2, "pit", "anomaly", "reject")).metrics}
    assert small_model.with_manifest(metrics=figures).manifest.metrics == figures
