"""The gate for what training has not seen: a whole image, or a kind of defect."""

import torch
from torch import Tensor, nn

from dht.models.extractor import SHADES


def distances(means: Tensor, known: Tensor) -> Tensor:
    squared = (means * means).sum(-1, keepdim=True) - 2 * means @ known.T + (known * known).sum(-1)
    return squared.clamp_min(1e-6).sqrt()


def camera_measures(patches: Tensor, black: Tensor | float) -> Tensor:
    """(batch, 4): highlights, shadows, contrast and sharpness. `black` is no light, on 0..1.

    A large dark defect leaves the highlights as they were, and a bright one the shadows.
    """
    levels, steps = patches[..., -SHADES:].flatten(1, 2).split([1, 2], 2)
    levels, quarter = levels[..., 0] - black, max(1, int(levels.shape[1]) // 4)
    highlights, shadows = (levels.topk(quarter, 1, side).values.mean(1) for side in (True, False))
    # In logs, plain areas count as much as edges, and they show blur and noise best.
    coarse, fine = (steps.abs() + torch.tensor([1e-3, 5e-4])).log().mean(1).unbind(1)
    return torch.stack([highlights, shadows, steps[..., 0].mean(1), (fine - coarse).exp()], 1)


class Gate(nn.Module):
    def __init__(
        self,
        centre: Tensor,
        scale: Tensor,
        known: Tensor,  # standardized mean cells of training images
        edges: Tensor,  # (classes, 2): the distance and the outlier score at which novelty is 1
        defects: Tensor,  # the appearances of taught defects
        likeness_among_defects: Tensor,  # the least of any of those to its nearest other
    ) -> None:
        super().__init__()
        self.centre, self.scale = nn.Buffer(centre), nn.Buffer(scale)
        self.known, self.edges = nn.Buffer(known), nn.Buffer(edges)
        self.defects = nn.Buffer(defects)
        self.likeness_among_defects = nn.Buffer(likeness_among_defects)

    def distance(self, cells: Tensor) -> Tensor:
        mean = (cells.flatten(1, 2).mean(1) - self.centre) * self.scale
        return distances(mean, self.known).amin(1)

    def likeness(self, appearance: Tensor) -> Tensor:
        return (appearance @ self.defects.T).amax(1)

    def novelty(self, label: Tensor, distance: Tensor, outlier: Tensor) -> Tensor:
        return (torch.stack([distance, (outlier / 2).exp()], 1) / self.edges[label]).amax(1)
