"""Finds the regions of held-out images, so that tolerances can be judged without the images."""

from collections import defaultdict
from copy import copy

import numpy as np
import torch

from dht.core import progress
from dht.core.parallel import ordered_map
from dht.core.regions import Region
from dht.evaluation.drawn import drawn_in, shows_all
from dht.models.heads.head import Head
from dht.runtime.manifest import HeldOut, Scores, SizeError
from dht.runtime.model import Model
from dht.training.features import canvas_of
from dht.training.fit import Fit

USUAL, LEAST_MATCHED = 0.9, 5  # the share of defects that a learnt error covers; defects


def _unseen(head: Head, fit: Fit, row: int) -> Head:
    """The head with each part replaced by one that was fitted without this image."""
    head = copy(head)
    head._modules = dict(head._modules)
    if fit.anomaly:
        head.anomaly_model = fit.anomaly.models[fit.anomaly.unseen_by[row]]
    if fit.classifier:
        head.classifier = fit.classifier.classifiers[fit.labelled.unseen_by[row]]
    if decoder := fit.localization and fit.localization.decoder:
        head.decoder = decoder.decoders[decoder.unseen_by[row]]
    return head


def _common(first: Region, second: Region) -> float:
    low, high = np.maximum(first["box"], second["box"]), np.minimum(first["box"], second["box"])
    return float((high[2:] - low[:2]).clip(0).prod())


def _size_errors(held_out: list[HeldOut], outlined: list[str]) -> dict[str, SizeError]:
    excess = defaultdict(list)
    for each in held_out:
        for drawn in each.drawn:
            near = [found for found in each.scores.regions if _common(found, drawn)]
            if near and drawn["label"] in outlined:
                found = max(near, key=lambda found: found["length"])
                ratios = drawn["length"] / found["length"], drawn["area"] / max(found["area"], 0.1)
                excess[found["label"]].append(ratios)
    return {
        label: SizeError(length=length, area=area)
        for label, ratios in excess.items()
        if len(ratios) >= LEAST_MATCHED
        for length, area in [(np.quantile(ratios, USUAL, 0) - 1).clip(0).round(3).tolist()]
    }


def _widened(scores: Scores, errors: dict[str, SizeError]) -> Scores:
    regions = [errors[r["label"]].applied(r) if r["label"] in errors else r for r in scores.regions]
    return scores.model_copy(update={"regions": regions})


def with_held_out_regions(
    model: Model, fit: Fit, head: Head, scores: list[Scores]
) -> tuple[Model, list[Scores]]:
    """Nothing is tolerated without a model of good parts, so none are needed then."""
    if not fit.anomaly:
        return model, scores
    manifest, features, scores = model.manifest, fit.features, list(scores)
    rows = fit.labelled.originals().validated.tolist()

    @torch.no_grad()
    def found(job: tuple[int, HeldOut]) -> HeldOut:
        row, held = job
        picture, ours = fit.labelled.pictures[row], held.scores
        if model.rule.decide(ours)[0] != "pass":
            stored = features.band(picture, 0, features.preprocessing.grid[0])
            outputs = _unseen(head, fit, row)(torch.from_numpy(stored)[None].float())
            arrays = {name: outputs[name][0].numpy() for name in manifest.outputs}
            canvas = canvas_of(picture, features.preprocessing)
            ours = model.with_regions(ours, canvas, arrays, "throughput", with_rest=True)
        drawn = [
            e.region for e in drawn_in(picture.sample, picture.height, picture.width, manifest)
        ]
        drawn = drawn if shows_all(picture.sample, drawn, manifest) else []
        return held.model_copy(update={"scores": ours, "drawn": drawn})

    with progress.busy("Measuring held-out defects"):
        held_out = list(ordered_map(found, zip(rows, manifest.held_out, strict=True)))
    errors = _size_errors(
        held_out, [n for n, kind in manifest.drawn_as.items() if kind == "outlines"]
    )
    held_out = [
        each.model_copy(update={"scores": _widened(each.scores, errors)}) for each in held_out
    ]
    for row, each in zip(rows, held_out, strict=True):
        scores[row] = each.scores
    return model.with_manifest(held_out=held_out, size_errors=errors), scores
