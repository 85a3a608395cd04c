"""What training finds out beside the model: suspects, the camera's effect, and what would help."""

import math

import numpy as np

from dht.core import progress
from dht.core.records import CameraTrial, Checks, DetectionCurve, Suspect
from dht.core.result import Prediction
from dht.data.camera import CHANGES
from dht.runtime.manifest import Manifest
from dht.runtime.outlook import outlook
from dht.training.assemble import Assembled
from dht.training.detection import detection_curve
from dht.training.estimators.anomaly import SUSPECT_ABOVE
from dht.training.fit import Fit
from dht.training.labelled import Labelled

MOST_SUSPECTS = 100  # images
ENOUGH_GOOD = 200  # parts


def _suspects(labelled: Labelled, predictions: list[Prediction]) -> list[Suspect]:
    goods = (predictions[row] for row in np.flatnonzero(labelled.is_good & ~labelled.is_copy))
    found = [
        Suspect(image=result.image or "", anomaly_score=result.anomaly_score)
        for result in goods
        if result.anomaly_score and result.anomaly_score > SUSPECT_ABOVE
    ]
    return sorted(found, key=lambda suspect: -suspect.anomaly_score)[:MOST_SUSPECTS]


def _camera_trials(labelled: Labelled, predictions: list[Prediction]) -> list[CameraTrial]:
    by_change = {"no change": np.unique(labelled.original_rows())} | labelled.rows_by_change()
    passed = np.array([result.decision == "pass" for result in predictions])
    is_held, trials = labelled.unseen_by < labelled.held.shape[1], []
    for change, rows in by_change.items():
        good, bad = (
            passed[rows][is_held[rows] & (labelled.is_good[rows] == side)] for side in (True, False)
        )
        trials.append(
            CameraTrial(
                change=change,
                good_images=len(good),
                good_passed=good.sum(),
                defect_images=len(bad),
                defects_passed=bad.sum(),
            )
        )
    return trials if len(trials) > 1 else []


def _larger_input(manifest: Manifest, curve: DetectionCurve | None) -> list[str]:
    canvas = manifest.preprocessing
    area = canvas.area(manifest.sizes.height[1], manifest.sizes.width[1])
    side, native = math.sqrt(canvas.height * canvas.width), math.sqrt(area.height * area.width)
    if native < 1.4 * side:
        return []
    caught = [size for size in curve.smallest_caught().values() if size] if curve else []
    small = f"under {min(caught)} pixels across" if caught else "of a few pixels"
    return [
        f"Images are shrunk {native / side:.1f} times. If flaws {small} matter, "
        f"train with --size {round(min(native, 2 * side))}."
    ]


def _which_defect(fit: Fit, manifest: Manifest) -> list[str]:
    """The class that is named wrongly most often, allowing for how few parts it has."""
    parts = dict(zip(manifest.classes, fit.labelled.parts_per_class.int().tolist(), strict=True))
    parts.pop(manifest.good or "", None)
    if not parts:
        return [
            "Label your first defective parts. Each gives a defect its name, and tests the limit."
        ]

    def misses(name: str) -> float:
        wrong = [each.scores.label != name for each in manifest.held_out if each.label == name]
        return float(np.mean(wrong or [True])) + 1 / (parts[name] + 1)

    name = max(parts, key=misses)
    return [f"Add parts of '{name}'. It has {parts[name]:,}, and is the least sure of the defects."]


def _advice(fit: Fit, manifest: Manifest, checks: Checks) -> list[str]:
    """What would help most comes first."""
    advice, figures = (
        _which_defect(fit, manifest) + _larger_input(manifest, checks.detection),
        outlook(manifest),
    )
    if figures is None:
        return advice
    goods, passed = len(np.unique(fit.labelled.parts[fit.labelled.is_good])), figures.good_passed
    if goods < ENOUGH_GOOD:
        more = (
            f"Add good parts, from several lots and days. There are {goods}; aim for {ENOUGH_GOOD}."
        )
        advice.insert(0 if goods < ENOUGH_GOOD / 4 or len(manifest.classes) == 1 else 1, more)
    defects = np.flatnonzero(~fit.labelled.is_good[fit.labelled.originals().validated])
    if len(defects) and passed is not None and passed < 0.5:
        worst = min(defects, key=lambda index: manifest.held_out[index].scores.defect_score)
        path = fit.labelled.pictures[fit.labelled.validated[worst]].sample.path
        advice.insert(
            0, f"Check the label of {path}. Of all defects it looks the most like a good part."
        )
    tried = {trial.change for trial in checks.camera}
    if fit.anomaly and (left_out := [each.name for each in CHANGES if each.name not in tried]):
        advice.append(
            f"Keep the camera steady. The model was not taught to bear: {', '.join(left_out)}."
        )
    if checks.suspects:
        advice.append("Look at the suspects among the good images, and move any bad part out.")
    return advice


def check(fit: Fit, assembled: Assembled) -> Checks:
    with progress.busy("Implanting flaws"):
        checks = Checks(
            suspects=_suspects(fit.labelled, assembled.predictions),
            camera=_camera_trials(fit.labelled, assembled.predictions),
            detection=detection_curve(fit),
        )
    return checks.model_copy(update={"advice": _advice(fit, assembled.model.manifest, checks)})
