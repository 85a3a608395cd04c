"""The gate for what training has not seen: a whole image, or a kind of defect."""

import torch
from torch import Tensor, nn

from dht.models.extractor import SHADES


def distances(means: Tensor, known: Tensor) -> Tensor:
    squared = (means * means).sum(-1, keepdim=True) - 2 * means @ known.T + (known * known).sum(-1)
    return squared.clamp_min(1e-6).sqrt()


def camera_measures(patches: Tensor, black: Tensor | float) -> Tensor:
    """(batch, 3): brightness, contrast and sharpness. `black` is where no light lies on 0..1."""
    shades = patches[..., -SHADES:].flatten(1, 2)
    level, contrast, _ = shades.mean(1).split(1, 1)
    # In logs, plain areas count as much as edges, and they show blur and noise best.
    coarse, fine = (shades[..., 1:].abs() + 1e-3).log().mean(1).split(1, 1)
    return torch.cat([level - black, contrast, (fine - coarse).exp()], 1)


class Gate(nn.Module):
    def __init__(
        self,
        centre: Tensor,
        scale: Tensor,
        known: Tensor,  # standardized mean cells of training images
        edges: Tensor,  # (classes, 2): the distance and the outlier score at which novelty is 1
        defects: Tensor,  # the appearances of taught defects
        least_likeness: Tensor,  # to one of those, below which a defect is of another kind
    ) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(centre), nn.Buffer(scale)
        self.known, self.edges = nn.Buffer(known), nn.Buffer(edges)
        self.defects, self.least_likeness = nn.Buffer(defects), nn.Buffer(least_likeness)

    def distance(self, cells: Tensor) -> Tensor:
        mean = (cells.flatten(1, 2).mean(1) - self.centre) * self.scale
        return distances(mean, self.known).amin(1)

    def likeness(self, appearance: Tensor) -> Tensor:
        return (appearance @ self.defects.T).amax(1)

    def novelty(self, label: Tensor, distance: Tensor, outlier: Tensor) -> Tensor:
        return (torch.stack([distance, (outlier / 2).exp()], 1) / self.edges[label]).amax(1)
