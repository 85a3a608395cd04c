"""From held-out scores and the user's limits to thresholds."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import ValidationError

from dht.core.errors import DHTError
from dht.core.statistics import lower_limit, parts_to_show, tail_length, upper_limit
from dht.core.tolerances import Tolerance, Tolerances
from dht.data.names import require
from dht.runtime.acceptance import local_score
from dht.runtime.manifest import Limits, Manifest, Scores, Thresholds, now

LEAST_TAIL = 0.25  # in log odds: a few like scores are no proof of a short tail
UNKNOWN_TAIL = 2.0
CLEARLY = 0.2  # of the way from the lowest defect down to a typical good part
MOST_GOOD = 0.95  # the share of good parts that a wider margin must leave below it
SPARED = 0.005  # of good parts, which is what a margin may send to review


def revised(limits: Limits, classes: Sequence[str], good: str | None, **changes: object) -> Limits:
    """`limits` with those of `changes` that are not None, checked against the classes."""
    given = {name: value for name, value in changes.items() if value not in (None, {})}
    strict = {"strict": True} if {"max_escape", "max_escape_of"} & set(given) else {}
    values: dict[str, Any] = limits.model_dump() | strict | given
    named = {require(n, classes): rate for n, rate in values["max_escape_of"].items()}
    if good in named:
        raise DHTError(f"'{good}' is the good class, so it has no escapes. Name a defect class.")
    try:
        return Limits.model_validate(values | {"max_escape_of": limits.max_escape_of | named})
    except ValidationError as error:
        first = error.errors()[0]
        raise DHTError(f"{first['loc'][0]} is {first['input']}: {first['msg']}.") from error


def checked_tolerances(given: object, manifest: Manifest) -> Tolerances:
    """With their unit stated, and their classes spelt as the model spells them."""
    try:
        asked = Tolerances.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, ("tolerances", *first["loc"])))
        raise DHTError(f"{where}: {first['msg'].removeprefix('Value error, ')}.") from error
    if asked and manifest.good is None:
        raise DHTError("the model has no good class, so it passes no part. Train it with one.")
    if asked and not (manifest.has_class_maps and manifest.has_anomaly_model):
        raise DHTError(
            "this model cannot be sure to find every defect of a part, so it takes no tolerances. "
            "Train it again with this release, on at least two good parts."
        )
    if asked.unit == "mm" and not manifest.mm_per_px:
        raise DHTError("the model has no scale. Give limits in px, or train with --mm-per-px.")

    def spelt(classes: dict[str, Tolerance]) -> dict[str, Tolerance]:
        named = {
            require(name, [*manifest.region_labels, manifest.good or ""]): each
            for name, each in classes.items()
        }
        if manifest.good in named:
            raise DHTError(f"'{manifest.good}' is the good class. Name a defect class.")
        if len(named) < len(classes):
            raise DHTError(f"one class is named twice among {', '.join(classes)}. Name it once.")
        return named

    return Tolerances(
        unit=asked.unit or ("mm" if manifest.mm_per_px else "px"),
        classes=spelt(asked.classes),
        zones=[zone.model_copy(update={"classes": spelt(zone.classes)}) for zone in asked.zones],
    )


def _by_part(manifest: Manifest, label: str, score: Callable[[Scores], float]) -> np.ndarray:
    """Each part's worst score: a good part's highest, and a defect's lowest."""
    found: dict[int, list[float]] = {}
    for each in manifest.held_out:
        if each.label == label:
            found.setdefault(each.part, []).append(score(each.scores))
    worst = max if label == manifest.good else min
    return np.array([worst(scores) for scores in found.values()])


def _defect_score(scores: Scores) -> float:
    return scores.defect_score


def _local_score(manifest: Manifest, scores: Scores) -> float:
    """What a defect scores as the rest of a part, where the classifier has no say."""
    drawn = [each["score"] for each in scores.regions if each["label"] in manifest.drawn_as]
    return local_score(scores.anomaly_score, max(drawn, default=0))


def _pass_below(
    manifest: Manifest, good: str, limits: Limits, score: Callable[[Scores], float] = _defect_score
) -> float | None:
    """The escape limit decides wherever there are parts enough for it, or the user insists.

    Until then the model of good parts stands guard, and a part must also score clearly below every
    defect that is known.
    """
    goods = _by_part(manifest, good, score)
    defects = {n: _by_part(manifest, n, score) for n in manifest.classes if n != good}
    pooled = np.concatenate([[], *defects.values()])
    is_strict = limits.strict or not manifest.has_anomaly_model or not len(goods)
    if is_strict and not len(pooled):
        return None
    candidates, typical = [0.0], float(np.median(goods)) if len(goods) else -math.inf

    def clearly_below(lowest: float) -> float:
        """Half of the way to a typical good part, where few good parts lie that high."""
        gap = min(max(lowest - typical, LEAST_TAIL), 4 * UNKNOWN_TAIL)
        free = np.quantile(goods, MOST_GOOD) + LEAST_TAIL if len(goods) else -math.inf
        return min(lowest - CLEARLY * gap, max(lowest - gap / 2, float(free)))

    if manifest.least_lone_defect is not None:
        candidates.append(clearly_below(manifest.least_lone_defect))
    is_provisional = limits.defects_needed({n: len(each) for n, each in defects.items()}) > 0
    shared_tail = tail_length(pooled)[0] if len(pooled) > 4 else UNKNOWN_TAIL
    for name, scores in defects.items():
        rate = limits.escape_limit(name)
        tail = max(LEAST_TAIL, shared_tail if len(scores) <= 4 else 0)
        if is_strict or not is_provisional or len(scores) >= parts_to_show(rate):
            candidates.append(lower_limit(scores if len(scores) else pooled, rate, tail))
        elif len(scores):
            candidates.append(clearly_below(scores.min()))
            if candidates[-1] < typical:  # looking good is then no evidence of being good
                candidates.append(lower_limit(scores, rate, tail))
    below = min(candidates)
    if len(goods):  # where a gap is left above the good parts, half of it is a margin at no cost
        below = min(below, (below + upper_limit(goods, SPARED, LEAST_TAIL)) / 2)
    return below


def _reject_above(manifest: Manifest, good: str, limits: Limits) -> float:
    """Too few good parts cannot resolve the overkill limit. It then lies above them all."""
    goods = _by_part(manifest, good, lambda s: 0 if s.label == good else s.defect_score)
    rate = max(limits.max_overkill, 1.001 / (len(goods) + 1))
    return max(0.0, upper_limit(goods, rate)) if len(goods) else 0.0


def fit_thresholds(manifest: Manifest, limits: Limits) -> Thresholds:
    """Passes and rejects as much as the limits allow, by the manifest's held-out scores."""
    good = manifest.good
    rest_below = None
    if good is not None and limits.tolerances:
        rest_below = _pass_below(manifest, good, limits, partial(_local_score, manifest))
    return Thresholds(
        time=now(),
        limits=limits,
        pass_below=None if good is None else _pass_below(manifest, good, limits),
        reject_above=0.0 if good is None else _reject_above(manifest, good, limits),
        rest_below=rest_below,
    )
