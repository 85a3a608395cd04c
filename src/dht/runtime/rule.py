"""The decision rule, as data. Prediction, the export, the stated rates and the bfloat16 guard all
derive from it."""

import math
from dataclasses import dataclass

from dht.core.regions import Region
from dht.core.result import ANOMALY, Decision
from dht.runtime import acceptance
from dht.runtime.manifest import Manifest, Scores

COLOUR = 0.02  # of the intensity range: channels further apart than this are no rounding error
CAMERA = {  # a measure of the image, and the reasons for one below and above its range
    "highlights": ("darker than training", None),
    "shadows": (None, "brighter than training"),
    "contrast": ("far less contrast than training", "far more contrast than training"),
    "sharpness": ("out of focus", "noisier than training"),
}


@dataclass(frozen=True)
class Condition:
    """`signal` is `is_good`, `is_anomaly`, a field of `Scores` or a measure in its `image`."""

    signal: str
    is_above: bool  # or else below
    limit: float

    def holds(self, signals: dict[str, float]) -> bool:
        value = signals.get(self.signal, math.nan)
        return value > self.limit if self.is_above else value < self.limit


def above(signal: str, limit: float) -> Condition:
    return Condition(signal, True, limit)


def below(signal: str, limit: float) -> Condition:
    return Condition(signal, False, limit)


@dataclass(frozen=True)
class Clause:
    when: tuple[Condition, ...]
    decision: Decision
    reason: str  # may hold {label}, {width} and {height}


class Rule:
    """The first clause whose conditions all hold decides. The last has none.

    Tolerances may then let through a part that the scores would stop.
    """

    def __init__(self, manifest: Manifest) -> None:
        self.good, self.mm_per_px = manifest.good, manifest.mm_per_px
        self.thresholds, self._on_the_image = manifest.thresholds[-1], _on_the_image(manifest)
        self.sides = {"height": manifest.sizes.height, "width": manifest.sizes.width}
        self.roi = manifest.preprocessing.region
        self.tolerances = self.thresholds.limits.tolerances
        self.clauses = [*self._on_the_image, *_on_the_scores(manifest)]

    def signals(self, scores: Scores) -> dict[str, float]:
        return scores.image | {
            "is_good": scores.label == self.good,
            "is_anomaly": scores.label == ANOMALY,
            "confidence": scores.confidence,
            "defect_score": scores.defect_score,
            "novelty": scores.novelty,
            "anomaly_score": scores.anomaly_score,
        }

    def decide(self, scores: Scores) -> tuple[Decision, str]:
        signals = self.signals(scores)
        clause = next(c for c in self.clauses if all(each.holds(signals) for each in c.when))
        decision, reason = clause.decision, clause.reason.format(label=scores.label, **scores.image)
        is_open = decision != "pass" and scores.regions and clause not in self._on_the_image
        if self.tolerances and is_open:
            return self._by_tolerances(scores, decision, reason)
        return decision, reason

    def _by_tolerances(
        self, scores: Scores, decision: Decision, reason: str
    ) -> tuple[Decision, str]:
        counted = acceptance.not_ignored(scores.regions, self.tolerances)
        found = acceptance.findings(counted, self.tolerances, self.mm_per_px)
        grade, said = found[0] if found else (acceptance.WITHIN, "only in ignored zones")
        if not all(low <= scores.image[side] <= high for side, (low, high) in self.sides.items()):
            return "review", "not of the training images' size, so its defects cannot be measured"
        if grade == acceptance.OVER:
            return decision, said
        if grade == acceptance.DOUBTFUL:
            return "review", f"{said}: too close to tell"
        if any(self._is_cut(region, scores.image) for region in counted):
            return "review", f"{said}, but it may go on outside the region of interest"
        limits, below = self.thresholds.limits, self.thresholds.rest_below
        named = [region for region in counted if region["label"] != ANOMALY]
        # What is ignored or untaught is unfamiliar by its nature.
        is_unfamiliar = scores.novelty > limits.max_novelty and len(named) == len(scores.regions)
        is_unsure = any(region["score"] < limits.min_confidence for region in named)
        is_unshown = scores.label not in (self.good, *(each["label"] for each in scores.regions))
        if is_unfamiliar or is_unsure or is_unshown:
            return "review", f"{said}, but it may be another kind of defect"
        if acceptance.not_ignored(scores.nearby, self.tolerances):
            return "review", f"{said}, but there may be more beside it"
        if below is None or scores.rest_score is None or not scores.rest_score < below:
            return "review", f"{said}, but the rest of the part is not surely good"
        return "pass", f"within tolerance: {said}"

    def _is_cut(self, region: Region, image: dict[str, float]) -> bool:
        """Whether it reaches an edge of the region of interest that has more image beyond it."""
        if not (roi := self.roi):
            return False
        x0, y0, x1, y1 = region["box"]
        right, bottom = roi.x + roi.width, roi.y + roi.height
        gaps = x0 - roi.x, y0 - roi.y, right - x1, bottom - y1
        beyond = roi.x, roi.y, image["width"] - right, image["height"] - bottom
        pairs = zip(gaps, beyond, strict=True)
        return any(gap <= region["length_error"] and more > 0 for gap, more in pairs)


def _on_the_image(manifest: Manifest) -> list[Clause]:
    """No score is trusted for an image that was not taken as the training images were."""
    size = "{width:.0f}x{height:.0f} is unlike the training images' size or shape"
    reasons = [
        (condition, size)
        for signal, (low, high) in manifest.sizes.limits().items()
        for condition in (below(signal, low), above(signal, high))
    ]
    if manifest.preprocessing.channels == 1:
        reasons.append((above("colour", COLOUR), "in colour, but the training images were grey"))
    elif not manifest.takes_grey:
        reasons.append((below("colour", 1e-9), "grey, but the training images were in colour"))
    for signal, (low, high) in manifest.camera.items():
        sides = zip((below(signal, low), above(signal, high)), CAMERA[signal], strict=True)
        reasons += [(condition, reason) for condition, reason in sides if reason]
    return [Clause((condition,), "review", reason) for condition, reason in reasons]


def _on_the_scores(manifest: Manifest) -> list[Clause]:
    thresholds = manifest.thresholds[-1]
    limits = thresholds.limits
    unfamiliar = Clause(
        (above("novelty", limits.max_novelty),), "review", "unlike the training images"
    )
    if manifest.good is None:
        unsure = below("confidence", limits.min_confidence)
        return [
            unfamiliar,
            Clause((unsure,), "review", "unsure which defect"),
            Clause((), "reject", "looks like '{label}'"),
        ]
    is_good, is_defect = above("is_good", 0.5), below("is_good", 0.5)
    is_sure = above("defect_score", thresholds.reject_above)
    rejects = [Clause((is_defect, is_sure), "reject", "looks like '{label}'")]
    if manifest.has_anomaly_model:
        is_untaught = above("is_anomaly", 0.5)
        untaught = Clause((is_untaught, is_sure), "reject", "unlike the good parts")
        unlike = [
            Clause(when, "review", "not quite like the good parts")
            for when in ((is_untaught,), (is_good, above("anomaly_score", 1)))
        ]
        clauses = [untaught, *rejects, *unlike, unfamiliar]
    else:  # a classifier alone says nothing sure of an image unlike its own
        clauses = [unfamiliar, *rejects]
    if thresholds.pass_below is not None:
        is_clear = below("defect_score", thresholds.pass_below)
        clauses.append(Clause((is_good, is_clear), "pass", "looks like the good parts"))
    return [
        *clauses,
        Clause((is_good,), "review", "looks good, but not surely enough for the escape limit"),
        Clause((), "review", "may be '{label}', but good parts can score as high"),
    ]
