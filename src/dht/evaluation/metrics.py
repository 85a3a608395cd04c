"""Figures for a set of results. Intervals are 95%, and count parts, not images."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv

from dht.core.metrics import Rate
from dht.core.result import DECISIONS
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
) -> dict[str, Any]:
    """`truth` and `predicted` index `classes`. What cannot be measured is None."""
    matrix = np.zeros((len(classes), len(classes)), int)
    np.add.at(matrix, (truth, predicted), 1)
    per_class: dict[str, dict[str, Any]] = {}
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
    recalls, counts = [each["recall"] for each in seen], [each["parts"] for each in seen]
    accuracy = float(np.mean(truth == predicted)) if seen else 0.0
    return {
        "accuracy": accuracy if seen else None,
        "accuracy_interval": interval(accuracy, len(np.unique(parts))) if seen else None,
        "balanced_accuracy": float(np.mean(recalls)) if seen else None,
        "balanced_accuracy_interval": mean_interval(recalls, counts) if seen else None,
        "per_class": per_class,
        "classes": list(classes),
        "confusion_matrix": matrix.tolist(),
    }


def calibration(confidence: np.ndarray, is_right: np.ndarray) -> dict[str, Any]:
    place = np.minimum(confidence * BINS, BINS - 1).astype(int)
    bins = [
        {
            "confidence": float(confidence[place == index].mean()),
            "accuracy": float(is_right[place == index].mean()),
            "images": int((place == index).sum()),
        }
        for index in np.unique(place)
    ]
    gaps = sum(abs(each["confidence"] - each["accuracy"]) * each["images"] for each in bins)
    return {"calibration_error": gaps / len(place) if bins else None, "calibration": bins}


def shares(decisions: np.ndarray) -> dict[str, int]:
    counts = Counter(decisions.tolist())
    return {decision: counts[decision] for decision in DECISIONS}


def line_outcomes(decisions: np.ndarray, is_good: np.ndarray, parts: np.ndarray) -> dict[str, Any]:
    """A part escapes if any of its images passes, and is overkill if any is rejected."""

    def rate(among: np.ndarray, decision: str) -> Rate:
        return rate_of(
            len(np.unique(parts[among & (decisions == decision)])), len(np.unique(parts[among]))
        )

    passed = float((decisions[is_good] == "pass").mean()) if is_good.any() else None
    return {
        "escapes": rate(~is_good, "pass"),
        "overkill": rate(is_good, "reject"),
        "good_passed": passed,
    }
