"""From held-out scores to thresholds, and what those scores can and cannot show."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import ValidationError

from dht.data.names import require
from dht.errors import DHTError
from dht.runtime.manifest import Limits, Manifest, Part, Thresholds

CONFIDENCE = 0.95
LEAST_TAIL = 0.25  # in log odds: a few like scores are no proof of a short tail
UNKNOWN_TAIL = 2.0
SPARED = 0.005  # of good parts, which is what that margin may send to review


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def tail_length(values: np.ndarray) -> tuple[float, int]:
    """How far the lowest values lie below the next one, on average, and how many were used."""
    ordered, count = np.sort(values), min(len(values) - 1, max(4, len(values) // 4))
    return (float((ordered[count] - ordered[:count]).mean()), count) if count else (0.0, 0)


def lower_limit(values: np.ndarray, rate: float, least_tail: float = 0.0) -> float:
    """A value that a new draw falls below with an expected chance of at most `rate`.

    The k-th lowest of n is undercut with chance k / (n + 1), whatever the distribution. Where
    even the lowest is too likely to be undercut, an exponential tail is extended below it.
    """
    allowed = rate * (len(values) + 1)
    if allowed >= 1:
        return float(np.sort(values)[min(int(allowed), len(values)) - 1])
    length, count = tail_length(values)
    count = max(count, 4)
    return float(values.min() - max(length, least_tail) * count * (allowed ** (-1 / count) - 1))


def revised(limits: Limits, classes: Sequence[str], good: str | None, **changes: Any) -> Limits:
    """`limits` with those of `changes` that are not None, checked against the classes."""
    values = limits.model_dump() | {k: v for k, v in changes.items() if v is not None}
    named = {require(n, classes): rate for n, rate in values["max_escape_of"].items()}
    if good in named:
        raise DHTError(f"'{good}' is the good class, so it has no escapes. Name a defect class.")
    try:
        return Limits.model_validate(values | {"max_escape_of": limits.max_escape_of | named})
    except ValidationError as error:
        first = error.errors()[0]
        raise DHTError(f"{first['loc'][0]} is {first['input']}: {first['msg']}.") from error


def _scores(parts: Sequence[Part], *labels: str | None) -> np.ndarray:
    return np.array([part.score for part in parts if part.label in labels])


def fit_thresholds(
    parts: Sequence[Part], classes: Sequence[str], good: str | None, limits: Limits
) -> Thresholds:
    """Passes and rejects as much as the limits allow. Only an image labelled good can pass."""
    defects = [name for name in classes if name != good]
    pooled, goods = _scores(parts, *defects), _scores(parts, good)
    pass_below, reject_above = None, 0.0
    if good is not None and len(pooled):
        shared_tail = tail_length(pooled)[0] if len(pooled) > 4 else UNKNOWN_TAIL
        pass_below = 0.0
        for name in defects:
            scores = _scores(parts, name)
            tail = max(LEAST_TAIL, shared_tail if len(scores) <= 4 else 0)
            rate = limits.max_escape_of.get(name, limits.max_escape)
            pass_below = min(pass_below, lower_limit(scores if len(scores) else pooled, rate, tail))
    if len(goods):
        rate = max(limits.max_overkill, 1.001 / (len(goods) + 1))
        reject_above = max(0.0, -lower_limit(-goods, rate))
        if pass_below is not None:
            # Where a gap lies between good parts and defects, half of it is a margin at no cost.
            all_good_below = -lower_limit(-goods, SPARED, LEAST_TAIL)
            pass_below = min(pass_below, (pass_below + all_good_below) / 2)
    return Thresholds(time=now(), limits=limits, pass_below=pass_below, reject_above=reject_above)


def upper_bound(events: int, trials: int) -> float:
    """The exact (Clopper-Pearson) one-sided bound on a rate."""
    from scipy.special import betaincinv

    return float(betaincinv(events + 1, trials - events, CONFIDENCE)) if events < trials else 1.0


def parts_to_show(rate: float) -> int:
    """How many defective parts, with no escape among them, bound the escape rate by `rate`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - rate))


def rate_of(events: int, parts: int) -> dict[str, Any]:
    rate = events / parts if parts else None
    return {"count": events, "parts": parts, "rate": rate, "bound": upper_bound(events, parts)}


def outlook(manifest: Manifest) -> dict[str, Any] | None:
    """What the thresholds in force do to the held-out parts. Novelty only adds reviews."""
    if manifest.good is None:
        return None
    thresholds, goods = manifest.thresholds[-1], _scores(manifest.parts, manifest.good)
    below = -np.inf if thresholds.pass_below is None else thresholds.pass_below
    defects = {name: _scores(manifest.parts, name) for name in manifest.classes}
    del defects[manifest.good]
    pooled = np.concatenate(list(defects.values()))
    return {
        "escapes": rate_of(int((pooled < below).sum()), len(pooled)),
        "escapes_of": {n: rate_of(int((s < below).sum()), len(s)) for n, s in defects.items()},
        "overkill": rate_of(int((goods > thresholds.reject_above).sum()), len(goods)),
        "good_passed": float((goods < below).mean()) if len(goods) else None,
    }
