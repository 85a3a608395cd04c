"""From the head's outputs to a result."""

from collections.abc import Mapping

import numpy as np

from dht.core.result import Peak, Prediction
from dht.runtime.manifest import Manifest, Scores
from dht.runtime.rule import CAMERA, Rule


def scores_of(
    labels: list[str], outputs: Mapping[str, np.ndarray], image: dict[str, float]
) -> Scores:
    """`outputs` are the head's, by name, for one image. They may not be numbers."""
    best = int(outputs["probabilities"].argmax())
    if "camera" in outputs:
        image = image | dict(zip(CAMERA, outputs["camera"].tolist(), strict=True))
    return Scores.model_construct(
        label=labels[best],
        confidence=float(outputs["probabilities"][best]),
        defect_score=float(outputs["defect_score"]),
        novelty=float(outputs["novelty"]),
        anomaly_score=float(outputs.get("anomaly_score", 0)),
        image=image,
    )


def result_of(
    manifest: Manifest,
    rule: Rule,
    name: str | None,
    scores: Scores,
    probabilities: np.ndarray,
    peak: Peak | None = None,
    heatmap: np.ndarray | None = None,
) -> Prediction:
    if not np.isfinite(probabilities.sum() + sum(rule.signals(scores).values())):
        return Prediction.failed(name, f"{name or 'the image'} gave scores that are not numbers.")
    decision, reason = rule.decide(scores)
    return Prediction(
        name,
        scores.label,
        scores.confidence,
        dict(zip(manifest.labels, probabilities.tolist(), strict=True)),
        decision=decision,
        reason=reason,
        defect_score=None if manifest.good is None else scores.defect_score,
        novelty=scores.novelty,
        anomaly_score=scores.anomaly_score if manifest.has_anomaly_model else None,
        peak=peak,
        regions=scores.regions,
        size=(int(image["width"]), int(image["height"])) if (image := scores.image) else None,
        heatmap=heatmap,
    )
