"""Turns a fit into a model: the gate, calibration, thresholds and graphs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dht import __version__
from dht.core.presets import PATCH
from dht.core.records import Settings
from dht.core.result import ANOMALY, Prediction
from dht.core.statistics import upper_limit
from dht.data.names import match
from dht.data.preprocess import measures
from dht.models.heads.head import Evidence, Head
from dht.runtime.judge import result_of, scores_of
from dht.runtime.manifest import HeldOut, Limits, Manifest, Network, Scores, Thresholds, now
from dht.runtime.model import Model
from dht.runtime.model_file import BACKBONE, HEAD, REFINER, ModelFile
from dht.runtime.regions.refined import view_of
from dht.runtime.thresholds import fit_thresholds
from dht.training.camera_ranges import camera_ranges
from dht.training.estimators.calibration import Validation
from dht.training.fit import Fit
from dht.training.graphs import Named, trace
from dht.training.held_out_regions import with_held_out_regions
from dht.training.novelty import fit_gate
from dht.training.sizes import sizes_of

MISNAMED, SURELY_ANOMALOUS = 0.002, 2.5  # good images called anomalies; an anomaly score


@dataclass(frozen=True)
class Assembled:
    model: Model
    scores: list[Scores]  # of each image of the fit; for a validated one, as if it were new
    predictions: list[Prediction]  # likewise


def _head(fit: Fit, labels: list[str]) -> tuple[Head, Evidence, Tensor]:
    """The head, and its evidence and camera measures for each image."""
    labelled, classifier = fit.labelled, fit.classifier
    gate, distance, likeness, camera = fit_gate(fit)
    nothing, sharpen, above = torch.zeros_like(distance), torch.ones(len(labelled.classes)), 1.0
    if classifier and labelled.can_validate:
        sharpen = Validation(labelled).sharpen(classifier.logits[labelled.validated])
    anomaly = fit.anomaly.anomalies.score if fit.anomaly else nothing
    if classifier and fit.anomaly:  # what the classifier calls good is overruled only when sure
        goods = anomaly[labelled.is_good & ~labelled.is_copy].numpy()
        above = float(np.clip(upper_limit(goods, MISNAMED), 1, SURELY_ANOMALOUS))
    drawn = fit.localization
    names = [labelled.good, *(drawn.decoder.drawn_as if drawn else ())]
    head = Head(
        fit.anomaly.models[-1] if fit.anomaly else None,
        classifier.classifiers[-1] if classifier else None,
        gate,
        labelled.good_mask,
        sharpen,
        torch.tensor([float(name == match(ANOMALY, labels)) for name in labels]),
        above,
        fit.features.preprocessing.black,
        drawn.decoder.decoders[-1] if drawn else None,
        drawn.stacking if drawn else None,
        [number for number, name in enumerate(labelled.classes) if name not in names],
    )
    logits, outlier = (
        (classifier.logits, classifier.outlier) if classifier else (nothing[:, None], nothing)
    )
    return head, Evidence(logits, distance, outlier, anomaly, likeness), camera


def _graphs(fit: Fit, head: Head, manifest: Manifest) -> dict[str, bytes]:
    features, canvas, outputs = fit.features, fit.features.preprocessing, manifest.outputs
    shape = 1, *canvas.grid, features.dim
    graphs = {BACKBONE: features.graph, HEAD: trace(Named(head, outputs), shape, "cells", outputs)}
    if refiner := fit.localization and fit.localization.refiner:
        rows, cols = view_of((canvas.height // PATCH, canvas.width // PATCH))
        layers = canvas.channels + list(manifest.drawn_as.values()).count("outlines")
        graphs[REFINER] = trace(
            refiner, (1, layers, rows * PATCH, cols * PATCH), "view", ["logits"]
        )
    return graphs


@torch.no_grad()
def assemble(fit: Fit, limits: Limits, network: Network, settings: Settings) -> Assembled:
    labelled, features, given = fit.labelled, fit.features, fit.labelled.originals()
    is_new_label = fit.anomaly is not None and match(ANOMALY, labelled.classes) is None
    labels = labelled.classes + [ANOMALY] * is_new_label
    head, evidence, camera = _head(fit, labels)
    columns = dict(
        zip(("probabilities", "defect_score", "novelty"), head.conclude(evidence), strict=True)
    )
    if fit.anomaly:
        columns |= {"anomaly_score": evidence.anomaly, "camera": camera}
    arrays = {name: column.numpy() for name, column in columns.items()}
    scores = [
        scores_of(
            labels,
            {name: array[row] for name, array in arrays.items()},
            measures(picture.height, picture.width, float(picture.channels == 3)),
        )
        for row, picture in enumerate(labelled.pictures)
    ]
    held_out = [
        HeldOut(label=given.pictures[row].sample.label, part=given.parts[row], scores=scores[row])
        for row in given.validated
    ]
    is_lone = ~np.isin(given.labels, given.labels[given.validated]) & ~given.is_good
    lone = [scores[row].defect_score for row in np.flatnonzero(is_lone)]
    manifest = Manifest(
        version=__version__,
        created=now(),
        classes=labelled.classes,
        labels=labels,
        good=labelled.good,
        has_anomaly_model=fit.anomaly is not None,
        drawn_as=fit.localization.decoder.drawn_as if fit.localization else {},
        mm_per_px=settings.options.mm_per_px,
        network=network,
        preprocessing=features.preprocessing,
        sizes=sizes_of(given.pictures),
        takes_grey=any(picture.channels == 1 for picture in given.pictures),
        camera=camera_ranges(labelled, camera.numpy()) if fit.anomaly else {},
        thresholds=[Thresholds(time=now(), limits=limits, pass_below=None, reject_above=0)],
        held_out=held_out,
        least_lone_defect=min(lone, default=None),
        settings=settings,
        metrics={},
        trained_on=sorted({picture.digest for picture in given.pictures}),
    )
    manifest = manifest.model_copy(update={"thresholds": [fit_thresholds(manifest, limits)]})
    model = Model(ModelFile.build(manifest, _graphs(fit, head, manifest)))
    model, scores = with_held_out_regions(model, fit, head, scores)
    predictions = [
        result_of(model.manifest, model.rule, str(picture.sample.path), each, probabilities)
        for picture, each, probabilities in zip(
            labelled.pictures, scores, arrays["probabilities"], strict=True
        )
    ]
    return Assembled(model, scores, predictions)
