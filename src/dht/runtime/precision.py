"""When a result computed in bfloat16 may stand. Any other is computed again in float32."""

import math
from collections.abc import Iterable

from dht.core.records import Drift
from dht.runtime.manifest import Scores
from dht.runtime.rule import CAMERA, Condition, Rule

GUARD = 4  # times the largest drift that training saw
SURE = 0.95  # the least confidence
FAR = 2.0  # an anomaly score beyond which its drift decides nothing
CAMERA_MARGIN = 0.03  # of a measure of the image, as a share of its limit


def _log_odds(confidence: float) -> float:
    """Capped at 1000 to 1, beyond which rounding is large and changes nothing."""
    capped = min(confidence, 0.999)
    return math.log(capped / (1 - capped))


def drift_between(pairs: Iterable[tuple[Scores, Scores]]) -> Drift:
    """The largest differences between each plain result and its quick one."""
    largest = dict.fromkeys(Drift.model_fields, 0.0)
    for plain, quick in pairs:
        theirs = _log_odds(quick.confidence) * (1 if quick.label == plain.label else -1)
        for name in largest:
            gap = (
                _log_odds(plain.confidence) - theirs
                if name == "log_odds"
                else getattr(plain, name) - getattr(quick, name)
            )
            if name == "anomaly_score" and min(plain.anomaly_score, quick.anomaly_score) > FAR:
                continue
            largest[name] = max(largest[name], abs(gap))
    return Drift(**largest)


def is_settled(rule: Rule, scores: Scores, drift: Drift) -> bool:
    """Whether the image is familiar, its label sure, and every limit of the rule far away."""
    signals = rule.signals(scores)

    def is_far(condition: Condition) -> bool:
        signal, limit = condition.signal, condition.limit
        if signal == "confidence":
            return _log_odds(scores.confidence) > _log_odds(limit) + GUARD * drift.log_odds
        if signal in CAMERA:
            return abs(signals[signal] - limit) > CAMERA_MARGIN * abs(limit)
        if signal in Drift.model_fields:
            return abs(signals[signal] - limit) > GUARD * getattr(drift, signal)
        return True

    return (
        (not rule.tolerances or rule.decide(scores)[0] == "pass")  # sizes would decide
        and scores.confidence > SURE
        and _log_odds(scores.confidence) > GUARD * drift.log_odds
        and scores.novelty + GUARD * drift.novelty < 1
        and all(is_far(condition) for clause in rule.clauses for condition in clause.when)
    )
