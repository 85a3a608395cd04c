"""The head: from a grid of cell features to probabilities, novelty and a heatmap.

Linear maps score each cell, and each is pooled in its own way. The *peak* (a log-sum-exp) suits a
small defect, and the *mean* one that covers the image. The *odd* pool is a mean that favours cells
unlike most in training. Where there are good parts, the *strange* pool favours cells unlike any
remembered from them. The last two need no labels to find a defect, which helps where parts are few.
"""

import math

import torch
from torch import Tensor, nn

from dht.models.heads.memory import Memory


def standardized(cells: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    return (cells - centre) * scale


def oddness(cells: Tensor, usual: Tensor) -> Tensor:
    """The log of a cell's squared Mahalanobis distance. `usual` spans the common variation."""
    explained = cells @ usual
    return ((cells * cells).sum(-1) - (explained * explained).sum(-1)).clamp_min(1e-3).log()


def soft_pool(values: Tensor, favour: Tensor) -> Tensor:
    return (favour.softmax(-1)[..., None, :] @ values).squeeze(-2)


def peak_pool(maps: Tensor, cells: int) -> Tensor:
    top = maps.detach().amax(-2, keepdim=True)  # written out: engines' own overflow in exp
    return (maps - top).exp().sum(-2).log() + top.squeeze(-2) - math.log(cells)


def distances(means: Tensor, known: Tensor) -> Tensor:
    squared = (means * means).sum(-1, keepdim=True) - 2 * means @ known.T + (known * known).sum(-1)
    return squared.clamp_min(1e-6).sqrt()


class Scorer(nn.Module):
    """Cells (batch, rows, columns, features) to logits, under equal class priors."""

    def __init__(
        self,
        centre: Tensor,
        scale: Tensor,
        usual: Tensor,
        sharpness: Tensor,
        weight: Tensor,  # (features, pools * classes), for the peak, mean, odd and strange pools
        peak_gain: Tensor,
        bias: Tensor,
        memory: Memory | None = None,
    ) -> None:
        super().__init__()
        self.centre, self.scale, self.usual = nn.Buffer(centre), nn.Buffer(scale), nn.Buffer(usual)
        self.sharpness, self.peak_gain = nn.Buffer(sharpness), nn.Buffer(peak_gain)
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(bias)
        self.memory = memory

    def evidence(self, grid: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Logits, the mean cell, each cell's oddness, and its heat for each class."""
        rows, cols, dim = (int(side) for side in grid.shape[1:])
        grid = standardized(grid, self.centre, self.scale)
        cells = grid.reshape(-1, rows * cols, dim)
        odd = oddness(cells.detach(), self.usual)
        favour = odd * self.sharpness
        for_peak, for_mean, for_odd, *rest = (cells @ self.weight).split(len(self.bias), -1)
        logits = for_mean.mean(1) + soft_pool(for_odd, favour) + self.bias
        logits = logits + self.peak_gain * peak_pool(for_peak, rows * cols)
        if self.memory:
            strange = self.memory(grid.detach())
            logits = logits + soft_pool(rest[0], strange) - rest[0].mean(1)
            favour = favour + strange
        # With few defects to learn from, these pools may find one that the peak's map misses.
        return logits, cells.mean(1), odd, for_peak + favour[..., None]

    def forward(self, grid: Tensor) -> Tensor:
        return self.evidence(grid)[0]


class Head(nn.Module):
    """What is indexed by class below is looked up by the predicted class."""

    def __init__(
        self,
        scorer: Scorer,
        is_good: Tensor,  # (classes,), 1 or 0
        sharpen: Tensor,  # (classes,): calibrates the confidence, and keeps the label
        known: Tensor,  # mean cells of training images
        edges: Tensor,  # (classes, 2): the distance and the oddness at which novelty is 1
    ) -> None:
        super().__init__()
        self.scorer, self.is_good, self.sharpen = scorer, nn.Buffer(is_good), nn.Buffer(sharpen)
        self.known, self.edges = nn.Buffer(known), nn.Buffer(edges)

    def conclude(self, logits: Tensor, distance: Tensor, oddest: Tensor) -> tuple[Tensor, ...]:
        """Probabilities, the defect score and novelty."""
        label = logits.argmax(1)
        probabilities = (logits * self.sharpen[label][:, None]).softmax(1)
        any_defect = peak_pool((logits - 1e4 * self.is_good)[..., None], 1)[:, 0]
        score = any_defect - (logits * self.is_good).sum(1)
        novelty = (torch.stack([distance, (oddest / 2).exp()], 1) / self.edges[label]).amax(1)
        return probabilities, score, novelty

    def forward(self, grid: Tensor) -> tuple[Tensor, ...]:
        """(batch, rows, columns, features) to `conclude`'s three, and a heatmap in 0..1."""
        logits, mean, odd, maps = self.scorer.evidence(grid)
        distance = distances(mean, self.known).amin(1)
        probabilities, score, novelty = self.conclude(logits, distance, odd.amax(1))

        # The likeliest defect's map, as hot as a defect is likely.
        defect = (logits - 1e4 * self.is_good).argmax(1, keepdim=True)
        chosen = (defect == torch.arange(int(logits.shape[1]))).to(maps.dtype)
        heat = (maps @ chosen[..., None])[..., 0]
        likely = (probabilities * (1 - self.is_good)).sum(1, keepdim=True)
        heat = (heat - heat.amax(1, keepdim=True)).exp() * likely
        return (
            probabilities,
            score,
            novelty,
            heat.reshape(-1, int(grid.shape[1]), int(grid.shape[2])),
        )
