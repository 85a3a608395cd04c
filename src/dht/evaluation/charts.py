"""The report's two charts, as coordinates in a unit square; the template draws them."""

from typing import Any

import numpy as np

from dht.core.metrics import Metrics
from dht.evaluation.evaluation import Evaluation

POINTS = 300


def trade_off(evaluation: Evaluation) -> dict[str, Any] | None:
    """Escapes against good images not passed, as the pass threshold moves.

    The axes are square roots, since all that matters lies near zero.
    """
    model = evaluation.model
    pairs = zip(evaluation.truth, evaluation.predictions, strict=True)
    scored = [
        (truth == model.good, p.defect_score) for truth, p in pairs if p.defect_score is not None
    ]
    goods, defects = (
        np.sort([s for is_good, s in scored if is_good == side]) for side in (True, False)
    )
    if not (len(goods) and len(defects)):
        return None

    def at(threshold: float) -> tuple[float, float]:
        held_back = 1 - np.searchsorted(goods, threshold) / len(goods)
        return held_back**0.5, (np.searchsorted(defects, threshold) / len(defects)) ** 0.5

    shares = np.linspace(0, 1, POINTS) ** 2
    steps = np.sort(np.r_[np.quantile(defects, shares), np.quantile(goods, 1 - shares), np.inf])
    below = model.manifest.thresholds[-1].pass_below
    return {
        "line": [at(step) for step in steps],
        "dots": [(*at(-np.inf if below is None else below), 5)],
        "ticks": [(share**0.5, f"{share:.0%}") for share in (0, 0.01, 0.05, 0.2, 0.5, 1)],
        "across": "good parts not passed (overkill and review)",
        "up": "defects passed (escapes)",
    }


def reliability(figures: Metrics) -> dict[str, Any]:
    return {
        "line": [(0, 0), (1, 1)],
        "dots": [
            (
                each["confidence"],
                each["accuracy"],
                2 + 8 * (each["images"] / figures["images"]) ** 0.5,
            )
            for each in figures["calibration"]
        ],
        "ticks": [(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)],
        "across": "confidence",
        "up": "labels that were right",
    }
