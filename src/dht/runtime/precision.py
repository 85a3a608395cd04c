"""When a result computed in bfloat16 may stand. Any other is computed again in float32."""

import math
from collections.abc import Iterable

from dht.runtime.decisions import Prediction
from dht.runtime.manifest import Drift, Manifest

GUARD = 4  # times the largest drift that training saw
SURE = 0.95  # the least confidence


def _log_odds(confidence: float) -> float:
    """Capped at 1000 to 1, beyond which rounding is large and changes nothing."""
    capped = min(confidence, 0.999)
    return math.log(capped / (1 - capped))


def _scores(result: Prediction, label: str | None) -> tuple[float, float, float]:
    assert result.probabilities and label and result.novelty is not None
    odds = _log_odds(max(result.probabilities[label], 1e-30))
    return odds, result.defect_score or 0.0, result.novelty


def drift_between(pairs: Iterable[tuple[Prediction, Prediction]]) -> Drift:
    """The largest differences between each plain result and its quick one."""
    gaps = [
        [abs(a - b) for a, b in zip(*(_scores(r, pair[0].label) for r in pair), strict=True)]
        for pair in pairs
    ]
    odds, score, novelty = (max(column) for column in zip(*gaps, strict=True))
    return Drift(log_odds=odds, defect_score=score, novelty=novelty)


def is_settled(manifest: Manifest, result: Prediction, drift: Drift) -> bool:
    """Whether the image is familiar, its label sure, and every threshold far away."""
    if result.error:
        return False
    odds, score, novelty = _scores(result, result.label)
    thresholds = manifest.thresholds[-1]
    limits, edges = thresholds.limits, (thresholds.pass_below, thresholds.reject_above)
    least = max(
        _log_odds(SURE), _log_odds(max(0.5, limits.min_confidence)) + GUARD * drift.log_odds
    )
    return (
        odds > least
        and novelty + GUARD * drift.novelty < min(1, limits.max_novelty)
        and (
            manifest.good is None
            or all(abs(score - e) > GUARD * drift.defect_score for e in edges if e is not None)
        )
    )
