"""One image's result, and the rule that turns its scores into a decision."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from dht.runtime.manifest import Manifest

Decision = Literal["pass", "reject", "review", "error"]
DECISIONS: tuple[Decision, ...] = ("pass", "reject", "review", "error")  # an export's 0 to 3


@dataclass(frozen=True)
class Prediction:
    image: str | None  # the path, where there was one
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    error: str | None = None
    decision: Decision = "error"
    reason: str = ""
    defect_score: float | None = None  # log odds of any defect against good
    novelty: float | None = None  # 1 is the edge of what training saw
    peak: dict[str, int] | None = None  # x and y, in the image's pixels
    overlay: str | None = None  # the file that shows the heatmap, where one was asked for
    heatmap: np.ndarray | None = field(default=None, repr=False, compare=False)

    @classmethod
    def failed(cls, image: str | None, error: str) -> "Prediction":
        return cls(image, error=error, reason=error)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "heatmap"}


def judge(
    manifest: Manifest,
    image: str | None,
    size: tuple[int, int],
    probabilities: np.ndarray,
    score: float,
    novelty: float,
    **evidence: Any,
) -> Prediction:
    """The result for an image of `size` (height, width) that the head has scored."""
    if not np.isfinite(probabilities.sum() + score + novelty):
        return Prediction.failed(image, f"{image or 'the image'} gave scores that are not numbers.")
    by_class = dict(zip(manifest.classes, probabilities.tolist(), strict=True))
    label = max(by_class, key=by_class.__getitem__)
    decision, reason = _decide(manifest, size, label, by_class[label], score, novelty)
    return Prediction(
        *(image, label, by_class[label], by_class, None, decision, reason),
        defect_score=None if manifest.good is None else score,
        novelty=novelty,
        **evidence,
    )


def _decide(
    manifest: Manifest,
    size: tuple[int, int],
    label: str,
    confidence: float,
    score: float,
    novelty: float,
) -> tuple[Decision, str]:
    thresholds = manifest.thresholds[-1]
    if not manifest.sizes.admit(*size):
        return "review", f"{size[1]}x{size[0]} is unlike the training images' size or shape"
    if novelty > thresholds.limits.max_novelty:
        return "review", "unlike the training images"
    if manifest.good is None:
        if confidence >= thresholds.limits.min_confidence:
            return "reject", f"defect: {label}"
        return "review", "unsure which defect"
    if label == manifest.good:
        if thresholds.pass_below is not None and score < thresholds.pass_below:
            return "pass", "good, within the escape limit"
        return "review", "looks good, but not surely enough for the escape limit"
    if score > thresholds.reject_above:
        return "reject", f"defect: {label}"
    return "review", f"may be {label}, but good parts can score as high"
