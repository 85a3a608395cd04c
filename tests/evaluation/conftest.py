"""Models and results that are written by hand, so that each figure is known."""

from pathlib import Path

import numpy as np
import pytest
from helpers import FIXTURES

import dht
from dht.core.records import CameraTrial, Checks, DetectionCurve, FlawTrial, Suspect
from dht.core.result import ANOMALY, Prediction
from dht.core.sample import Sample
from dht.evaluation.evaluation import Evaluation
from dht.runtime.manifest import HeldOut, Limits, Scores, Thresholds

SCORES = {"pass": -5.0, "review": 0.0, "reject": 5.0}


@pytest.fixture(scope="session")
def small_model():
    """A real one, of the classes good and stain."""
    return dht.load(FIXTURES / "format-1.dht")


@pytest.fixture(scope="session")
def model_of(small_model):
    """A manifest whose training held out this many parts of each class, and sorted them all.

    Its limits of 10% take 29 defective parts to show, and 9 of each class.
    """

    def build(held=None, checks=None, **limits):
        held = held or {"good": 40, "pit": 30, "scratch": 30}
        labels = [name for name, count in held.items() for _ in range(count)]
        scores = {
            name: Scores(
                label=name, confidence=1, defect_score=-5 if name == "good" else 5, novelty=0
            )
            for name in held
        }
        limits = Limits(**{"max_escape": 0.1, "max_overkill": 0.1} | limits)
        return small_model.with_manifest(
            version=dht.__version__,
            classes=list(held),
            labels=[*held, ANOMALY],
            good="good" if "good" in held else None,
            has_anomaly_model="good" in held,
            held_out=[HeldOut(label=n, part=i, scores=scores[n]) for i, n in enumerate(labels)],
            thresholds=[Thresholds(time="", limits=limits, pass_below=-1, reject_above=1)],
            checks=checks or Checks(),
        )

    return build


@pytest.fixture(scope="session")
def evaluation_of():
    """From (count, class, label given, decision). Each image is a part, unless `parts` says."""

    def build(model, *groups, folder=Path("line3"), parts=None, scope="the test split", **facts):
        samples, results = [], []
        for count, truth, label, decision in groups:
            for _ in range(count):
                path = folder / truth / f"{len(samples)}.png"
                samples.append(Sample(path, truth))
                if decision == "error":
                    results.append(Prediction.failed(str(path), f"{path} is cut short."))
                    continue
                heat = np.zeros((4, 32), np.float32)
                heat[2, 30] = 1
                results.append(
                    Prediction(
                        *(str(path), label, 0.9),
                        dict.fromkeys(model.manifest.labels, 0.01) | {label: 0.9},
                        decision=decision,
                        defect_score=SCORES[decision] * (1 + len(samples) / 1e4),
                        peak={"x": 976, "y": 80},
                        heatmap=heat,
                    )
                )
        parts = np.arange(len(samples)) if parts is None else np.array(parts)
        return Evaluation(model, scope, samples, results, parts, **facts)

    return build


@pytest.fixture(scope="session")
def checks():
    caught = {0.1: (0, 10, 17), 0.4: (12, 18, 20)}
    return Checks(
        suspects=[Suspect(image="line3/good/dented.png", anomaly_score=2.5)],
        camera=[
            CameraTrial(
                change=change,
                good_images=tried,
                good_passed=good,
                defect_images=20,
                defects_passed=bad,
            )
            for change, good, tried, bad in (
                ("none", 48, 50, 0),
                ("15% darker", 22, 25, 0),
                ("blurred", 9, 10, 1),
                ("turned", 0, 0, 0),
            )
        ],
        detection=DetectionCurve(
            trials=[
                FlawTrial(size_px=size, contrast=contrast, images=20, caught=count)
                for contrast, counts in caught.items()
                for size, count in zip((4, 8, 16), counts, strict=True)
            ]
        ),
        advice=["Check the labels with `dht audit`.", "Add good parts."],
    )
