"""The classifier: from a grid of cells to a logit for each class.

Linear maps score each cell, and each is pooled in its own way. The *peak* (a log-sum-exp) suits a
small defect, and the *mean* one that covers the image. The *outlier* pool is a mean that favours
cells unlike most in training. With a model of good parts, the *anomaly* pool favours the cells that
it finds anomalous, and its score is evidence too. These need no labels to find a defect, which
helps where parts are few.
"""

import math
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from dht.models.heads.anomaly import Anomalies


def outlier_score(cells: Tensor, usual: Tensor) -> Tensor:
    """The log of a cell's squared Mahalanobis distance. `usual` spans the common variation."""
    explained = cells @ usual
    return ((cells * cells).sum(-1) - (explained * explained).sum(-1)).clamp_min(1e-3).log()


def by_cell(maps: Tensor) -> Tensor:
    """(batch, cells): each cell takes its most anomalous patch."""
    return F.max_pool2d(maps[:, None], 2).flatten(1)


def anomaly_evidence(scores: Tensor) -> Tensor:
    """From -1 to 1, so that a few gross defects do not set the scale for the faint ones."""
    return (scores - 1).tanh()


def soft_pool(values: Tensor, favour: Tensor) -> Tensor:
    return (favour.softmax(-1)[..., None, :] @ values).squeeze(-2)


def peak_pool(maps: Tensor, cells: int) -> Tensor:
    top = maps.detach().amax(-2, keepdim=True)  # written out: engines' own overflow in exp
    return (maps - top).exp().sum(-2).log() + top.squeeze(-2) - math.log(cells)


class Classes(NamedTuple):
    logits: Tensor  # under equal class priors
    outlier: Tensor  # the greatest outlier score of any cell
    maps: Tensor  # (batch, cells, classes): the log of each cell's heat
    local: Tensor  # likewise: the logits, had the pools all chosen that cell


class Classifier(nn.Module):
    def __init__(
        self,
        centre: Tensor,
        scale: Tensor,
        usual: Tensor,
        sharpness: Tensor,  # (2,): of the outlier pool, and of the anomaly pool
        weight: Tensor,  # (features, pools * classes): peak, mean, outlier and anomaly
        peak_gain: Tensor,
        score_gain: Tensor,  # (classes,), of the anomaly score
        bias: Tensor,
    ) -> None:
        super().__init__()
        self.centre, self.scale, self.usual = nn.Buffer(centre), nn.Buffer(scale), nn.Buffer(usual)
        self.sharpness, self.peak_gain = nn.Buffer(sharpness), nn.Buffer(peak_gain)
        self.score_gain = nn.Buffer(score_gain)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)

    def forward(self, grid: Tensor, anomalies: Anomalies | None) -> Classes:
        rows, cols, dim = (int(side) for side in grid.shape[1:])
        cells = (grid.reshape(-1, rows * cols, dim) - self.centre) * self.scale
        outliers = outlier_score(cells.detach(), self.usual)
        favour = outliers * self.sharpness[0]
        for_peak, for_mean, for_outliers, *rest = (cells @ self.weight).split(len(self.bias), -1)
        logits = for_mean.mean(1) + soft_pool(for_outliers, favour) + self.bias
        logits = logits + self.peak_gain * peak_pool(for_peak, rows * cols)
        local = self.peak_gain * (for_peak - math.log(rows * cols)) + for_outliers
        local = local + for_mean.mean(1, keepdim=True) + self.bias
        if anomalies:
            anomalous = by_cell(anomalies.map) * self.sharpness[1]
            logits = logits + soft_pool(rest[0], anomalous) - rest[0].mean(1)
            logits = logits + anomaly_evidence(anomalies.score)[:, None] * self.score_gain
            local = local + rest[0] - rest[0].mean(1, keepdim=True) + self.score_gain
        # With few defects to learn from, the outliers may show one that the peak's map misses.
        return Classes(logits, outliers.amax(1), for_peak + favour[..., None], local)
