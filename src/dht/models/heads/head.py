"""Joins the model of good parts, the classifier and the gate into one image's scores."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import ANOMALY_SLOPE
from dht.models.extractor import unpack
from dht.models.heads.anomaly import Anomalies, AnomalyModel
from dht.models.heads.classifier import Classes, Classifier, peak_pool
from dht.models.heads.decoder import Decoder, Stacking
from dht.models.heads.gate import Gate, camera_measures

LIKENESS_SLOPE, MARGIN = 40.0, 0.65
COLD = 0.6  # the anomaly score at which heat begins


class Evidence(NamedTuple):
    """What the three parts say of some images."""

    logits: Tensor
    distance: Tensor
    outlier: Tensor
    anomaly: Tensor
    likeness: Tensor


def anomaly_log_odds(scores: Tensor) -> Tensor:
    """Even at the edge of the good parts. Beyond it they grow slowly, as no data supports more."""
    odds = ANOMALY_SLOPE * (scores - 1)
    return odds.clamp_max(0) + 2 * (odds.relu() / 2).log1p()


def _on_patches(cells: Tensor) -> Tensor:
    return F.interpolate(cells, scale_factor=2, mode="bilinear")


class Head(nn.Module):
    """Good parts alone need no classifier, and defects alone have no model of good parts."""

    def __init__(
        self,
        anomaly_model: AnomalyModel | None,
        classifier: Classifier | None,
        gate: Gate,
        is_good: Tensor,  # (classes,), 1 or 0
        sharpen: Tensor,  # by predicted class: calibrates the confidence, and keeps the label
        anomaly_label: Tensor,  # (labels,), 1 at the label of an untaught defect
        anomalous_above: float,  # the anomaly score from which an image may get that label
        black: float,
        decoder: Decoder | None,
        stacking: Stacking | None,
        undrawn: list[int],  # the defect classes that the decoder does not know
    ) -> None:
        super().__init__()
        self.anomaly_model, self.classifier, self.gate = anomaly_model, classifier, gate
        self.decoder, self.stacking, self.undrawn = decoder, stacking, undrawn
        self.is_good, self.sharpen = nn.Buffer(is_good), nn.Buffer(sharpen)
        self.anomaly_label = nn.Buffer(anomaly_label)
        self.anomalous_above, self.black = anomalous_above, black

    def conclude(self, evidence: Evidence) -> tuple[Tensor, Tensor, Tensor]:
        """Probabilities, the defect score and novelty."""
        logits = evidence.logits
        label = logits.argmax(1)
        probabilities = (logits * self.sharpen[label][:, None]).softmax(1)
        any_defect = peak_pool((logits - 1e4 * self.is_good)[..., None], 1)[:, 0]
        score = any_defect - (logits * self.is_good).sum(1)
        novelty = self.gate.novelty(label, evidence.distance, evidence.outlier)
        if not self.anomaly_model:
            return probabilities, score, novelty
        # An anomaly takes a defect's name from the classifier unless it is unlike every taught one.
        # Where the classifier saw no defect, it must be as like them as they are like each other.
        least = self.gate.likeness_among_defects * (MARGIN + (1 - MARGIN) * self.is_good[label])
        is_new = (LIKENESS_SLOPE * (least - evidence.likeness)).sigmoid()[:, None]
        is_anomalous = (ANOMALY_SLOPE * (evidence.anomaly - self.anomalous_above)).sigmoid()[
            :, None
        ]
        named = (logits * self.sharpen[label][:, None] - 1e4 * self.is_good).softmax(1)
        known = (1 - is_anomalous) * probabilities + is_anomalous * (1 - is_new) * named
        spread = torch.eye(len(self.is_good), len(self.anomaly_label))
        probabilities = known @ spread + is_anomalous * is_new * self.anomaly_label
        return probabilities, score.maximum(anomaly_log_odds(evidence.anomaly)), novelty

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        """docs/model-file.md describes each output."""
        cells, patches = unpack(features, len(self.gate.centre))
        anomalies = self.anomaly_model(patches) if self.anomaly_model else None
        classes = self.classifier(cells, anomalies) if self.classifier else None
        marks = self.decoder(cells, patches) if self.decoder else None
        distance = self.gate.distance(cells)
        nothing = 0 * distance
        logits = classes.logits if classes else nothing[:, None]
        evidence = Evidence(
            self.stacking(logits, marks.pooled) if marks and self.stacking else logits,
            distance,
            classes.outlier if classes else nothing,
            anomalies.score if anomalies else nothing,
            self.gate.likeness(anomalies.appearance) if anomalies else nothing,
        )
        probabilities, score, novelty = self.conclude(evidence)
        found = {"probabilities": probabilities, "defect_score": score, "novelty": novelty}
        taught = (probabilities[:, : len(self.is_good)] * (1 - self.is_good)).sum(1)[:, None, None]
        heats, maps = [], [marks.probabilities] if marks else []
        if classes and self.undrawn:
            heats.append(taught * self._taught_heat(classes, anomalies, cells))
            maps.append(self._undrawn_maps(classes, anomalies, heats[0], cells))
        if marks:
            marked = marks.any_defect[:, 0].sigmoid()
            heats.append(taught * marked / marked.amax((1, 2), keepdim=True).clamp_min(1e-6))
            found["boxes"] = marks.reach
        if anomalies:
            hottest = anomalies.map.amax((1, 2), keepdim=True).clamp_min(1 + COLD)
            heats.append((1 - taught) * ((anomalies.map - COLD).relu() / (hottest - COLD)).square())
            found |= {"anomaly_score": anomalies.score, "anomaly_map": anomalies.map}
            found["camera"] = camera_measures(patches, self.black)
        if maps:
            found["class_maps"] = torch.cat(maps, 1)
        return found | {"heatmap": torch.stack(heats).amax(0)}

    def _undrawn_maps(
        self, classes: Classes, anomalies: Anomalies | None, heat: Tensor, cells: Tensor
    ) -> Tensor:
        """Where there is heat or an anomaly, shared out as the classifier would name each cell."""
        rows, cols = map(int, cells.shape[1:3])
        names = classes.local.softmax(2)[..., self.undrawn].transpose(1, 2)
        names = _on_patches(names.reshape(-1, len(self.undrawn), rows, cols))
        if not anomalies:
            return names * heat.sqrt()[:, None]
        return names * heat.maximum((ANOMALY_SLOPE * (anomalies.map - 1)).sigmoid())[:, None]

    def _taught_heat(self, classes: Classes, anomalies: Anomalies | None, cells: Tensor) -> Tensor:
        """The likeliest defect's map, with a peak of 1."""
        defect = (classes.logits - 1e4 * self.is_good).argmax(1, keepdim=True)
        chosen = (defect == torch.arange(len(self.is_good))).to(classes.maps.dtype)
        heat = (classes.maps @ chosen[..., None]).reshape(-1, *map(int, cells.shape[1:3]))
        heat = _on_patches(heat[:, None])[:, 0]
        if anomalies and self.classifier:
            heat = heat + self.classifier.sharpness[1] * anomalies.map
        return (heat - heat.amax((1, 2), keepdim=True)).exp()
