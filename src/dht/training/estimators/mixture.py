"""Fits the mixture of local subspaces that describes good patches, for every fold at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.models.heads.anomaly import Mixture, Whitening, smoothed

RANK, SHRINKAGE = 192, 1.5  # the latter of the mean variance, added in every direction
PATCHES_FOR_AN_AXIS = 60
COMPONENTS, AXES = 40, 24
PATCHES_EACH = 600  # that a component needs, on average
LEAST_PARTS = 0.035  # the share of parts that must show a component: hidden defects get none
PLACES = 24  # a side, at most, of the grid on which components are counted
SURPRISE = 2.0  # in log distance, for a component that is never seen at a place


def fit_whitening(x: Tensor, patches: int) -> Whitening:
    """`x` is drawn from that many good patches. All folds share the axes, so there must be too few
    to learn any one image by heart."""
    rank = min(RANK, max(2, patches // PATCHES_FOR_AN_AXIS))
    centre = x.mean(0)
    x = x - centre
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    variances = variances.clamp_min(0) + SHRINKAGE * variances.mean() + 1e-4
    rest = variances[:-rank].mean() if len(variances) > rank else variances[0]
    return Whitening(centre, axes[:, -rank:].contiguous(), variances[-rank:].rsqrt(), 1 / rest)


def nearest(z: Tensor, means: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distance to the nearest mean, and its index."""
    apart, index = torch.addmm(means.square().sum(1), z, means.T, alpha=-2).min(1)
    return apart + z.square().sum(1), index


def fit_means(z: Tensor, parts: Tensor, random: torch.Generator) -> Tensor:
    """k-means, less the clusters that only a few parts show. `parts` numbers each patch's."""
    count = max(1, min(COMPONENTS, len(z) // PATCHES_EACH))
    some = z[torch.randperm(len(z), generator=random)[:4000]]
    means = some[:1]
    while len(means) < count:
        far = nearest(some, means)[0].clamp_min(1e-6).square()
        drawn = torch.multinomial(far, min(len(means), count - len(means)), generator=random)
        means = torch.cat([means, some[drawn]])
    total = len(parts.unique())
    for _ in range(6):
        index = nearest(z, means)[1]
        sizes = index.bincount(minlength=len(means))
        shown = torch.zeros(len(means), int(parts.max()) + 1).index_put_(
            (index, parts), torch.ones(())
        )
        is_common = (shown.sum(1) >= max(2, LEAST_PARTS * total)) & (sizes >= 2 * AXES)
        is_common[sizes.argmax()] = True
        means = (torch.zeros_like(means).index_add_(0, index, z) / sizes[:, None])[is_common]
    return means


def place_grid(rows: int, cols: int) -> tuple[Tensor, tuple[int, int]]:
    """Each patch's place, and the places down and across."""
    down, across = min(rows, PLACES), min(cols, PLACES)
    row, col = torch.arange(rows) * down // rows, torch.arange(cols) * across // cols
    return row[:, None] * across + col, (down, across)


def _leading_axes(covariances: Tensor, random: torch.Generator) -> Tensor:
    """By subspace iteration, each scaled by the share of a deviation along it that is forgiven."""
    axes = torch.randn(
        covariances.shape[-1], min(AXES + 8, covariances.shape[-1]), generator=random
    )
    for _ in range(2):
        axes = torch.linalg.qr(covariances @ (covariances @ axes)).Q
    variances, turn = torch.linalg.eigh(axes.mT @ covariances @ axes)
    variances = variances[..., -AXES:].clamp_min(0)
    mean = covariances.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True)
    return axes @ turn[..., -AXES:] * (variances / (variances + mean + 1e-3)).sqrt()[..., None, :]


def _surprise(counts: Tensor, shape: tuple[int, int]) -> Tensor:
    """(components, places) of counts to (places, components). On a texture it is about zero."""
    near = 9 * smoothed(counts.view(1, -1, *shape)).flatten(2)[0]
    rarity = ((near.mean(1, keepdim=True) + 0.5) / (near + 0.5)).log()
    return (SURPRISE * ((rarity - 1) / 2.5).clamp(0, 1)).T.contiguous()


def fit_mixtures(
    z: Tensor,
    means: Tensor,
    places: Tensor,
    shape: tuple[int, int],
    folds: Tensor,
    fold_count: int,
    random: torch.Generator,
) -> list[Mixture]:
    """One without each fold's patches, then one with all."""
    index, count, rank = nearest(z, means)[1], len(means), z.shape[1]
    group = folds * count + index
    sizes = group.bincount(minlength=fold_count * count)
    pieces = (z - means[index])[group.argsort()].split(sizes.tolist())
    scatters = torch.stack([piece.T @ piece for piece in pieces]).view(-1, count, rank, rank)
    counts = torch.zeros(fold_count * count, shape[0] * shape[1])
    counts = counts.index_put_((group, places), torch.ones(()), True).view(fold_count, count, -1)

    def without_each(by_fold: Tensor) -> Tensor:
        return by_fold.sum(0) - F.pad(by_fold.flatten(1), (0, 0, 0, 1)).unflatten(
            1, by_fold.shape[1:]
        )

    counts = without_each(counts)
    covariances = without_each(scatters) / counts.sum(2).clamp_min(1)[..., None, None]
    axes = _leading_axes(covariances + 1e-3 * torch.eye(rank), random)
    return [Mixture(means, a, _surprise(c, shape)) for a, c in zip(axes, counts, strict=True)]
