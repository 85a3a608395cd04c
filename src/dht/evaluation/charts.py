"""The report's charts, as coordinates in a unit square; the template draws them."""

from dataclasses import dataclass, field

import numpy as np

from dht.core.metrics import Metrics
from dht.core.records import DetectionCurve
from dht.evaluation.evaluation import Evaluation

POINTS = 300
QUARTERS = [(share, f"{share:.0%}") for share in (0, 0.25, 0.5, 0.75, 1)]


@dataclass(frozen=True)
class Chart:
    across: str
    up: str
    ticks_across: list[tuple[float, str]]
    ticks_up: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]  # by name, for the legend
    dots: list[tuple[float, float, float]] = field(default_factory=list)  # with a radius


def trade_off(evaluation: Evaluation) -> Chart | None:
    """Escapes against good images not passed, as the pass threshold moves.

    The axes are square roots, since all that matters lies near zero.
    """
    pairs = zip(evaluation.truth, evaluation.predictions, strict=True)
    scored = [(t == evaluation.good, p) for t, p in pairs if p.defect_score is not None]
    sides = [[p for is_good, p in scored if is_good == side] for side in (True, False)]
    if not all(sides):
        return None
    goods, defects = (np.sort([p.defect_score or 0 for p in side]) for side in sides)
    passed, escaped = (float(np.mean([p.decision == "pass" for p in side])) for side in sides)

    def at(threshold: float) -> tuple[float, float]:
        held_back = 1 - np.searchsorted(goods, threshold) / len(goods)
        return held_back**0.5, (np.searchsorted(defects, threshold) / len(defects)) ** 0.5

    shares = np.linspace(0, 1, POINTS) ** 2
    steps = np.sort(np.r_[np.quantile(defects, shares), np.quantile(goods, 1 - shares), np.inf])
    ticks = [(share**0.5, f"{share:.0%}") for share in (0, 0.01, 0.05, 0.2, 0.5, 1)]
    return Chart(
        *("good images not passed (rejected or reviewed)", "defective images passed", ticks, ticks),
        lines={"": [at(step) for step in steps]},
        dots=[((1 - passed) ** 0.5, escaped**0.5, 5)],
    )


def reliability(figures: Metrics) -> Chart:
    dots = [
        (each["confidence"], each["accuracy"], 2 + 8 * (each["images"] / figures["images"]) ** 0.5)
        for each in figures["calibration"]
    ]
    diagonal = {"": [(0.0, 0.0), (1.0, 1.0)]}
    return Chart("confidence", "labels that were right", QUARTERS, QUARTERS, diagonal, dots)


def detection(curve: DetectionCurve) -> Chart:
    """A line for each contrast. The sizes tried are evenly spaced."""
    sizes = sorted({trial.size_px for trial in curve.trials})
    place = {size: index / max(1, len(sizes) - 1) for index, size in enumerate(sizes)}
    lines: dict[str, list[tuple[float, float]]] = {}
    for trial in sorted(curve.trials, key=lambda trial: (-trial.contrast, trial.size_px)):
        point = place[trial.size_px], trial.caught / max(1, trial.images)
        lines.setdefault(f"{trial.contrast:.0%} contrast", []).append(point)
    return Chart(
        "size of the synthetic flaw, in pixels",
        "flaws caught",
        [(at, str(size)) for size, at in place.items()],
        [(share, f"{share:.0%}") for share in (0, 0.5, 0.9, 1)],
        lines,
    )
