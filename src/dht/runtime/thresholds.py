"""From held-out scores and the user's limits to thresholds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import ValidationError

from dht.core.errors import DHTError
from dht.core.statistics import lower_limit, tail_length, upper_limit
from dht.data.names import require
from dht.runtime.manifest import HeldOut, Limits, Thresholds, now

LEAST_TAIL = 0.25  # in log odds: a few like scores are no proof of a short tail
UNKNOWN_TAIL = 2.0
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


def _worst_scores(
    held_out: Sequence[HeldOut], classes: Sequence[str], good: str | None
) -> dict[str, np.ndarray]:
    """By class, each part's worst defect score: the lowest of a defect, the highest if good."""
    found: dict[str, dict[int, list[float]]] = {name: {} for name in classes}
    for each in held_out:
        found[each.label].setdefault(each.part, []).append(each.scores.defect_score)
    return {
        name: np.array([max(each) if name == good else min(each) for each in parts.values()])
        for name, parts in found.items()
    }


def fit_thresholds(
    held_out: Sequence[HeldOut], classes: Sequence[str], good: str | None, limits: Limits
) -> Thresholds:
    """Passes and rejects as much as the limits allow. Only an image labelled good can pass."""
    if good is None:
        return Thresholds(time=now(), limits=limits, pass_below=None, reject_above=0.0)
    defects = _worst_scores(held_out, classes, good)
    goods, pooled = defects.pop(good), np.concatenate([[], *defects.values()])
    pass_below, reject_above = None, 0.0
    if len(pooled):
        shared_tail = tail_length(pooled)[0] if len(pooled) > 4 else UNKNOWN_TAIL
        pass_below = 0.0
        for name, scores in defects.items():
            tail = max(LEAST_TAIL, shared_tail if len(scores) <= 4 else 0)
            rate = limits.escape_limit(name)
            pass_below = min(pass_below, lower_limit(scores if len(scores) else pooled, rate, tail))
    if len(goods):
        reject_above = max(0.0, upper_limit(goods, limits.max_overkill, LEAST_TAIL))
        if pass_below is not None:
            # Where a gap lies between good parts and defects, half of it is a margin at no cost.
            pass_below = min(pass_below, (pass_below + upper_limit(goods, SPARED, LEAST_TAIL)) / 2)
    return Thresholds(time=now(), limits=limits, pass_below=pass_below, reject_above=reject_above)
