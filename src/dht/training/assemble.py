"""Turns a fit into a model: calibration, novelty, thresholds and graphs."""

from typing import Any

import numpy as np
import torch
from safetensors.torch import load, save

from dht import __version__
from dht.network.cost import cost
from dht.network.head import Head
from dht.network.model import backbone_bytes
from dht.presets import PRESETS
from dht.runtime.decisions import Prediction, judge
from dht.runtime.manifest import Limits, Manifest, Network, Part
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE, HEAD, WEIGHTS, ModelFile
from dht.runtime.thresholds import fit_thresholds, now
from dht.training.calibration import Validation
from dht.training.fit import Fit
from dht.training.graphs import trace
from dht.training.labelled import Labelled
from dht.training.novelty import fit_novelty
from dht.training.sizes import sizes_of

OUTPUTS = ("probabilities", "defect_score", "novelty", "heatmap")


def _worst_of_each_part(held: Labelled, scores: list[float]) -> list[Part]:
    by_part: dict[tuple[str, int], list[float]] = {}
    for picture, part, score in zip(held.pictures, held.parts.tolist(), scores, strict=True):
        by_part.setdefault((picture.sample.label, part), []).append(score)
    return [
        Part(label=label, score=max(each) if label == held.good else min(each))
        for (label, _), each in by_part.items()
    ]


@torch.no_grad()
def assemble(fit: Fit, limits: Limits, settings: dict[str, Any]) -> tuple[Model, list[Prediction]]:
    """The model, and the result that each validated image got from a fit that had not seen it."""
    labelled, features, rows = fit.labelled, fit.features, fit.labelled.validated
    preprocessing, arch = features.preprocessing, features.backbone.arch
    known, edges, distance = fit_novelty(fit)
    is_good = torch.tensor([float(name == labelled.good) for name in labelled.classes])
    sharpen = Validation(labelled).sharpen(fit.logits) if len(rows) else torch.ones_like(is_good)
    head = Head(fit.scorers[-1], is_good, sharpen, known, edges)
    probabilities, scores, novelty = head.conclude(fit.logits, distance[rows], fit.oddest[rows])

    held = labelled.take(rows)
    parts = _worst_of_each_part(held, scores.tolist()) if labelled.good is not None else []
    preset = next(n for n, a in PRESETS.items() if (a.width, a.depths) == (arch.width, arch.depths))
    parameters, macs = cost(features.backbone, *preprocessing.tile_shape)
    manifest = Manifest(
        version=__version__,
        created=now(),
        classes=labelled.classes,
        good=labelled.good,
        network=Network(preset=preset, attention=arch.attention, norm=arch.norm),
        preprocessing=preprocessing,
        sizes=sizes_of(labelled.pictures),
        thresholds=[fit_thresholds(parts, labelled.classes, labelled.good, limits)],
        parts=parts,
        settings=settings
        | {"head": fit.settings, "parameters": parameters}
        | {"macs": macs * len(list(preprocessing.tiles()))},
        metrics={},
        trained_on=sorted({picture.digest for picture in labelled.pictures}),
    )
    tensors = {
        f"backbone.{name}": value for name, value in load(backbone_bytes(features.backbone)).items()
    }
    tensors |= {f"head.{name}": value.contiguous() for name, value in head.state_dict().items()}
    members = {
        BACKBONE: features.graph,
        HEAD: trace(head, (1, *preprocessing.grid, features.dim), "cells", OUTPUTS),
        WEIGHTS: save(tensors),
    }
    columns = held.pictures, np.asarray(probabilities), scores.tolist(), novelty.tolist()
    predictions = [
        judge(manifest, str(picture.sample.path), (picture.height, picture.width), *scored)
        for picture, *scored in zip(*columns, strict=True)
    ]
    return Model(ModelFile.build(manifest, members)), predictions
