"""Measures how far bfloat16 moves a new model's scores, where it may be worth using."""

import math
from functools import partial

from dht.core import progress
from dht.core.parallel import ordered_map
from dht.core.records import Drift
from dht.data.camera import SHIFT, moved
from dht.data.decode import decode
from dht.data.survey import Picture
from dht.runtime import engines
from dht.runtime.manifest import Scores
from dht.runtime.model import Model
from dht.runtime.precision import drift_between, is_settled
from dht.training.labelled import Labelled

CHECKED, LEAST_IMAGES = 64, 128
LEAST_SETTLED = 0.8  # below this share, computing the rest twice costs what the others save
NO_DRIFT = Drift(log_odds=0, defect_score=0, novelty=0)


def with_drift(model: Model, labelled: Labelled) -> Model:
    """The model, with its drift recorded if most held-out results would stand under it."""
    held_out = [each.scores for each in model.manifest.held_out]

    def is_worthwhile(drift: Drift) -> bool:
        settled = sum(is_settled(model.rule, scores, drift) for scores in held_out)
        return settled >= LEAST_SETTLED * len(held_out)

    def both_ways(picture: Picture) -> tuple[Scores, Scores]:
        pixels = decode(picture.sample.path)
        if model.manifest.has_anomaly_model:
            # Its novelty of a remembered good image is 0, which no new image has.
            shifted = partial(moved, across=SHIFT, down=SHIFT, degrees=0, mirror=True)
            pixels = model.manifest.preprocessing.changed(pixels, shifted)
        plain, quick = (
            model.measure(pixels, None, "throughput", way, with_rest=False)[0]
            for way in ("f32", "bf16")
        )
        return plain, quick

    if len(held_out) < LEAST_IMAGES or not is_worthwhile(NO_DRIFT) or not engines.has_bfloat16():
        return model
    with progress.busy("Checking bfloat16"):
        pairs = list(ordered_map(both_ways, labelled.take(labelled.at_most(CHECKED)).pictures))
    if not all(math.isfinite(each.defect_score + each.novelty) for pair in pairs for each in pair):
        return model
    if not is_worthwhile(drift := drift_between(pairs)):
        return model
    settings = model.manifest.settings.model_copy(update={"bfloat16_drift": drift})
    return model.with_manifest(settings=settings)
