"""What a sample can and cannot show."""

import math

import numpy as np

from dht.core.metrics import Rate

CONFIDENCE = 0.95


def upper_bound(events: int, trials: int) -> float:
    """The exact (Clopper-Pearson) one-sided bound on a rate."""
    from scipy.special import betaincinv

    return float(betaincinv(events + 1, trials - events, CONFIDENCE)) if events < trials else 1.0


def parts_to_show(rate: float) -> int:
    """How many parts, with no event among them, bound its rate by `rate`."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - rate))


def parts_to_resolve(rate: float) -> int:
    """How many parts it takes for a new one to fall beyond them all at no more than `rate`."""
    return math.ceil(1 / rate - 1 - 1e-9)


def rate_of(events: int, parts: int) -> Rate:
    rate = events / parts if parts else None
    return {"count": events, "parts": parts, "rate": rate, "bound": upper_bound(events, parts)}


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


def upper_limit(values: np.ndarray, rate: float, least_tail: float = 0.0) -> float:
    return -lower_limit(-values, rate, least_tail)
