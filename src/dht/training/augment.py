"""Augmentation of whole batches, on their device, and the check that it keeps the labels."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.features import canvas_of
from dht.training.fit import Fit, Logits

PROBED = 120  # images
TOLERATED = 0.15  # of a class's images may turn wrong


def _mirror(x: Tensor, amount: Tensor) -> Tensor:
    return x.flip(2)


def _flip(x: Tensor, amount: Tensor) -> Tensor:
    return x.flip(1)


def _shift(x: Tensor, amount: Tensor) -> Tensor:
    """Shrinks by up to an eighth and moves within the frame, so that no edge is cut off."""
    zoom = 1 + amount[:, :2].abs() / 8
    matrix = torch.cat([zoom.diag_embed(), (amount[:, 2:] * (zoom - 1))[..., None]], 2)
    x = x.permute(0, 3, 1, 2)
    grid = F.affine_grid(matrix, list(x.shape), align_corners=False)
    return F.grid_sample(x, grid, padding_mode="reflection", align_corners=False).permute(
        0, 2, 3, 1
    )


def _light(x: Tensor, amount: Tensor) -> Tensor:
    gain, offset = amount.T[:2, :, None, None, None]
    return x * (1 + 0.2 * gain) + 0.05 * offset


# No rotation, hue change or crop: direction, colour and the image's edge can each be the label.
CHANGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "mirror": _mirror,
    "flip": _flip,
    "shift": _shift,
    "light": _light,
}


def _amounts(x: Tensor, generator: torch.Generator) -> Tensor:
    return (2 * torch.rand(len(x), 4, generator=generator) - 1).to(x.device)


def augment(x: Tensor, names: Sequence[str], generator: torch.Generator) -> Tensor:
    """Applies each named change to about half of the canvases."""
    for name in names:
        chosen = torch.rand(len(x), 1, 1, 1, generator=generator).to(x.device) < 0.5
        x = torch.where(chosen, CHANGES[name](x, _amounts(x, generator)), x)
    return x


@torch.no_grad()
def harmless_changes(fit: Fit) -> list[str]:
    """The changes under which the fitted head still knows each class in held-out images."""
    held = fit.labelled.take(fit.labelled.validated)
    held = held.take(held.at_most(PROBED))
    assert fit.classifier
    heads = [Logits(fit, fold) for fold in held.unseen_by]
    generator = torch.Generator().manual_seed(0)

    def hits(change: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
        canvases = (
            torch.from_numpy(canvas_of(p, fit.features.preprocessing))[None] for p in held.pictures
        )
        changed = (change(x, _amounts(x, generator).sign())[0].numpy() for x in canvases)
        grids = zip(heads, fit.features.describe(changed), strict=True)
        labels = [int(score(torch.from_numpy(grid)[None]).argmax()) for score, grid in grids]
        return np.bincount(held.labels, np.array(labels) == held.labels.numpy())

    plain, sizes = hits(lambda x, _: x), np.bincount(held.labels)
    allowed = TOLERATED * sizes + np.sqrt(sizes) / 2
    return [name for name, change in CHANGES.items() if (plain - hits(change) <= allowed).all()]
