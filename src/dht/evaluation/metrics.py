"""Figures for a set of results. Intervals are 95%, and count parts, not images."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from dht.core.metrics import (
    Calibration,
    CalibrationBin,
    Classification,
    ClassMetrics,
    Decisions,
    LineOutcomes,
    Rate,
)
from dht.core.result import ANOMALY, DECISIONS
from dht.core.statistics import rate_of

BINS = 10


def interval(rate: float, parts: int) -> list[float]:
    """Clopper and Pearson's."""
    hits, misses = rate * parts, (1 - rate) * parts
    low = betaincinv(hits, misses + 1, 0.025) if hits else 0
    return [float(low), float(betaincinv(hits + 1, misses, 0.975)) if misses else 1.0]


def mean_interval(rates: Sequence[float], parts: Sequence[int]) -> list[float]:
    """For the mean of several rates: that of one rate with the same variance."""
    rate, count = np.array(rates), np.array(parts)
    mean, as_if_even = float(rate.mean()), len(rate) ** 2 / (1 / count).sum()
    variance = (rate * (1 - rate) / count).sum() / len(rate) ** 2
    effective = mean * (1 - mean) / variance if variance else as_if_even
    return interval(mean, round(min(effective, count.sum())))


def classification(
    classes: Sequence[str], truth: np.ndarray, predicted: np.ndarray, parts: np.ndarray
) -> Classification:
    """`truth` and `predicted` index `classes`; a prediction one past them is an anomaly."""
    labels = [*classes, ANOMALY] if (predicted == len(classes)).any() else list(classes)
    matrix = np.zeros((len(classes), len(labels)), int)
    np.add.at(matrix, (truth, predicted), 1)
    per_class: dict[str, ClassMetrics] = {}
    for index, name in enumerate(classes):
        hits, support, called = (
            int(n) for n in (matrix[index, index], matrix[index].sum(), matrix[:, index].sum())
        )
        count = len(np.unique(parts[truth == index]))
        per_class[name] = {
            "precision": hits / called if called else None,
            "recall": hits / support if support else None,
            "f1": 2 * hits / (support + called) if support else None,
            "recall_interval": interval(hits / support, count) if support else None,
            "support": support,
            "parts": count,
        }
    seen = [figures for figures in per_class.values() if figures["support"]]
    recalls, counts = [each["recall"] or 0 for each in seen], [each["parts"] for each in seen]
    accuracy = float(np.mean(truth == predicted)) if seen else 0.0
    return {
        "accuracy": accuracy if seen else None,
        "accuracy_interval": interval(accuracy, len(np.unique(parts))) if seen else None,
        "balanced_accuracy": float(np.mean(recalls)) if seen else None,
        "balanced_accuracy_interval": mean_interval(recalls, counts) if seen else None,
        "per_class": per_class,
        "classes": list(classes),
        "labels": labels,
        "confusion_matrix": matrix.tolist(),
    }


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> Calibration:
    place = np.minimum(confidence * BINS, BINS - 1).astype(int)
    bins: list[CalibrationBin] = [
        {
            "confidence": float(confidence[place == index].mean()),
            "accuracy": float(is_right[place == index].mean()),
            "images": int((place == index).sum()),
        }
        for index in np.unique(place)
    ]
    gaps = sum(abs(each["confidence"] - each["accuracy"]) * each["images"] for each in bins)
    return {"calibration_error": gaps / len(place) if bins else None, "calibration": bins}


def shares(decisions: np.ndarray) -> Decisions:
    counts = Counter(decisions.tolist())
    return {decision: counts[decision] for decision in DECISIONS}


def auroc(goods: np.ndarray, defects: np.ndarray) -> float | None:
    """The chance that a defect scores above a good image. A tie counts as half."""
    if not (len(goods) and len(defects)):
        return None
    ordered = np.sort(goods)
    beaten = np.searchsorted(ordered, defects, "left") + np.searchsorted(ordered, defects, "right")
    return float(beaten.mean() / 2 / len(goods))


def line_outcomes(
    truth: np.ndarray,
    good: str,
    decisions: np.ndarray,
    scores: np.ndarray,
    parts: np.ndarray,
    is_acceptable: np.ndarray,
) -> LineOutcomes:
    """A part escapes if any of its images passes, and is overkill if any is rejected.

    An image that got an error shows nothing either way, so it is left out.
    """

    def rate(among: np.ndarray, decision: str) -> Rate:
        return rate_of(
            len(np.unique(parts[among & (decisions == decision)])), len(np.unique(parts[among]))
        )

    goods, defects = (side & (decisions != "error") for side in (truth == good, ~is_acceptable))
    tolerable = is_acceptable & (truth != good)
    return {
        "good_class": good,
        "escapes": rate(defects, "pass"),
        "escapes_of": {
            name: rate(defects & (truth == name), "pass")
            for name in np.unique(truth[defects]).tolist()
        },
        "overkill": rate(goods, "reject"),
        "good_passed": float((decisions[goods] == "pass").mean()) if goods.any() else None,
        "good_images": int(goods.sum()),
        "tolerable": int(tolerable.sum()),
        "tolerable_passed": int((decisions[tolerable] == "pass").sum()),
        "auroc": auroc(scores[goods], scores[defects]),
    }
