"""Holds a part's regions to the tolerances."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dht.core.presets import ANOMALY_SLOPE
from dht.core.regions import Region, rounded
from dht.core.tolerances import Tolerance, Tolerances, Zone

WITHIN, DOUBTFUL, OVER = range(3)
SKETCH = 256  # pixels a side, at most, in which a region is laid over a zone


class Finding(NamedTuple):
    grade: int
    reason: str


def local_score(anomaly_score: float, marked: float) -> float:
    """In log odds, from the two kinds of evidence that lie in one place: the anomaly score, and the
    decoder's probability."""
    marked = min(max(marked, 1e-9), 1 - 1e-9)
    return max(ANOMALY_SLOPE * (anomaly_score - 1), math.log(marked / (1 - marked)))


def _share_within(region: Region, zones: Sequence[Zone]) -> float:
    x0, y0, x1, y1 = region["box"]
    scale = SKETCH / max(x1 - x0, y1 - y0, SKETCH / 4)

    def filled(polygon: Sequence[Sequence[float]]) -> np.ndarray:
        points = ((np.array(polygon) - (x0, y0)) * scale).round().astype(np.int32)
        return cv2.fillPoly(np.zeros((SKETCH + 1, SKETCH + 1), np.uint8), [points], 1).view(bool)

    if not zones:
        return 0
    return float(np.any([filled(z.polygon) for z in zones], 0)[filled(region["polygon"])].mean())


def not_ignored(regions: Sequence[Region], tolerances: Tolerances) -> list[Region]:
    """One that reaches out of an ignored zone counts whole."""
    ignored = [zone for zone in tolerances.zones if zone.ignore]
    return [region for region in regions if _share_within(region, ignored) < 1]


def _sizes(
    region: Region, tolerance: Tolerance, per_px: float, unit: str
) -> Iterator[tuple[int, str]]:
    for size, error, limit, scale, named in (
        (region["length"], region["length_error"], tolerance.max_length, per_px, unit),
        (region["area"], region["area_error"], tolerance.max_area, per_px**2, f"{unit}²"),
    ):
        if limit is None:
            continue
        size, error = size * scale, error * scale
        grade = int(size + error > limit) + int(size - error > limit)
        doubt = f" ± {rounded(error)}" if grade == DOUBTFUL else ""
        said = f"{rounded(size)}{doubt} {named}, limit {rounded(limit)} {named}"
        yield grade, f"{region['label']} {said}"


def findings(
    regions: Sequence[Region], tolerances: Tolerances, mm_per_px: float | None
) -> list[Finding]:
    """The gravest first. A region must meet the limits of every place that it touches."""
    unit, per_px = ("mm", mm_per_px) if tolerances.unit == "mm" and mm_per_px else ("px", 1.0)
    zones = [zone for zone in tolerances.zones if not zone.ignore]
    places = [(f" in {zone.name}", zone.classes) for zone in zones] + [("", tolerances.classes)]
    found, counts = list[Finding](), Counter[tuple[int, str]]()
    for region in regions:
        touches = [_share_within(region, [zone]) > 0 for zone in zones]
        touches.append(not any(touches) or _share_within(region, zones) < 1)
        for number in np.flatnonzero(touches).tolist():
            (where, classes), label = places[number], region["label"]
            if label not in classes:
                found.append(Finding(OVER, f"{label}{where}, none allowed"))
                continue
            counts[number, label] += 1
            sizes = _sizes(region, classes[label], per_px, unit)
            found += (Finding(grade, said + where) for grade, said in sizes)
    for (number, label), count in counts.items():
        where, classes = places[number]
        if (most := classes[label].max_count) is not None:
            grade = OVER if count > most else WITHIN
            found.append(Finding(grade, f"{count} × {label}, limit {most}{where}"))
    return sorted(found, key=lambda finding: -finding.grade)


def is_within(regions: Sequence[Region], tolerances: Tolerances, mm_per_px: float | None) -> bool:
    found = findings(not_ignored(regions, tolerances), tolerances, mm_per_px)
    return all(finding.grade == WITHIN for finding in found)
