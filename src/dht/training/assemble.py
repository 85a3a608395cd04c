"""Turns a fit into a model: calibration, novelty, thresholds and graphs."""

from typing import Any

import torch
from safetensors.torch import load, save

from dht import __version__
from dht.core.presets import PRESETS
from dht.core.records import Settings
from dht.core.result import Prediction
from dht.data.preprocess import measures
from dht.models.backbones.dht import backbone_bytes
from dht.models.cost import cost
from dht.models.heads.head import Head
from dht.runtime.judge import result_of, scores_of
from dht.runtime.manifest import HeldOut, Limits, Manifest, Network, now
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE, HEAD, WEIGHTS, ModelFile
from dht.runtime.thresholds import fit_thresholds
from dht.training.estimators.calibration import Validation
from dht.training.estimators.novelty import fit_novelty
from dht.training.fit import Fit
from dht.training.graphs import trace
from dht.training.sizes import sizes_of

OUTPUTS = ("probabilities", "defect_score", "novelty", "heatmap")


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
    columns = dict(zip(OUTPUTS, (probabilities, scores, novelty), strict=False))
    held_out = [
        HeldOut(
            label=picture.sample.label,
            part=int(held.parts[row]),
            scores=scores_of(
                labelled.classes,
                {name: column[row].numpy() for name, column in columns.items()},
                measures(picture.height, picture.width, float(picture.channels == 3)),
            ),
        )
        for row, picture in enumerate(held.pictures)
    ]
    preset = next(n for n, a in PRESETS.items() if (a.width, a.depths) == (arch.width, arch.depths))
    parameters, macs = cost(features.backbone, *preprocessing.tile_shape)
    manifest = Manifest(
        version=__version__,
        created=now(),
        classes=labelled.classes,
        labels=labelled.classes,
        good=labelled.good,
        has_anomaly_model=False,
        takes_grey=any(picture.channels == 1 for picture in labelled.pictures),
        network=Network(preset=preset, attention=arch.attention, norm=arch.norm),
        preprocessing=preprocessing,
        sizes=sizes_of(labelled.pictures),
        thresholds=[fit_thresholds(held_out, labelled.classes, labelled.good, limits)],
        held_out=held_out,
        settings=Settings(
            **settings,
            head=fit.settings,
            parameters=parameters,
            macs=macs * len(list(preprocessing.tiles())),
        ),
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
    model = Model(ModelFile.build(manifest, members))
    return model, [
        result_of(manifest, model.rule, str(picture.sample.path), each.scores, row.numpy())
        for picture, each, row in zip(held.pictures, held_out, probabilities, strict=True)
    ]
