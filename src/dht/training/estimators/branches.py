"""Fits the head's linear maps, for every fold and penalty at once.

Weights are (features, penalties, fits, classes), where the last fit is on all the images.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.models.heads.classifier import peak_pool

RIDGE_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)  # times the number of features
PEAK_PENALTIES = (2.5e-2, 2.5e-3)
PEAK_STEPS = 25


def fit_ridge(
    pooled: Tensor, labels: Tensor, weights: Tensor, penalties: Sequence[Tensor], classes: int
) -> tuple[Tensor, Tensor]:
    """Weighted least squares from (images, features) to the classes, in closed form.

    Each fit has a matrix that says how much each direction is penalized.
    """
    targets = F.one_hot(labels, classes).float() - 1 / classes
    maps, biases = [], []
    for weight, penalty in zip(weights.T, penalties, strict=True):
        centre = weight @ pooled
        x = pooled - centre
        seen = x[weight > 0] - x[weight > 0].mean(0)
        whitened = torch.linalg.solve_triangular(
            torch.linalg.cholesky(penalty), seen.T, upper=False
        )
        size = len(penalty) * (whitened.square().mean().sqrt() + 1e-3) ** 2
        weighted = (x * weight[:, None]).T
        ridges = torch.tensor(RIDGE_PENALTIES)[:, None, None] * size * penalty
        factors = torch.linalg.cholesky((weighted @ x + ridges).double())
        solved = torch.cholesky_solve((weighted @ targets).double(), factors).float()
        maps.append(solved.transpose(0, 1))
        biases.append(-centre @ solved)
    return torch.stack(maps, 2), torch.stack(biases, 1)


def fit_peak(
    cells: Tensor, stands_for: Tensor, labels: Tensor, weights: Tensor, bases: Tensor, classes: int
) -> tuple[Tensor, Tensor]:
    """Logistic regression through the peak pool, by L-BFGS.

    `cells` (images, kept, features) may be a sample of each image's cells, of which the i-th
    stands for `stands_for[i]`. The first steps ignore that, so that one odd cell in ten thousand
    is not drowned before the map has found it. Each fit is solved and penalized in its own one of
    `bases`, and returned in that of `cells`.
    """
    shape = len(PEAK_PENALTIES), weights.shape[1], classes
    maps = torch.zeros(cells.shape[2], *shape, requires_grad=True)
    bias = torch.zeros(shape, requires_grad=True)
    penalties = torch.tensor(PEAK_PENALTIES)[:, None, None]
    targets = F.one_hot(labels, classes)[:, None, None] * weights[:, None, :, None]
    rows = max(1, 2048 // cells.shape[1])  # few enough to stay in the CPU's cache for the gradient
    map_step, bias_step = 2.0, 3.0  # of the variables that L-BFGS sees

    def in_cells() -> Tensor:
        return torch.einsum("fij,jpfc->ipfc", bases, maps * map_step).contiguous()

    def solve(counts: Tensor, steps: int) -> None:
        offset, total = counts.log()[:, None], round(float(counts.sum()))

        def loss() -> Tensor:
            optimizer.zero_grad()
            whole = (penalties * (maps * map_step).square()).sum() / 2
            whole.backward()
            turned = in_cells()
            leaf = turned.detach().requires_grad_()
            for x, target in zip(cells.split(rows), targets.split(rows), strict=True):
                pooled = peak_pool(x @ leaf.flatten(1) + offset, total)
                logits = pooled.T.unflatten(0, shape) + bias[..., None] * bias_step
                part = -(logits.log_softmax(2) * target.permute(1, 2, 3, 0)).sum()
                part.backward()
                whole = whole.detach() + part.detach()
            turned.backward(leaf.grad)
            return whole

        optimizer = torch.optim.LBFGS(
            [maps, bias], max_iter=steps, history_size=10, line_search_fn="strong_wolfe"
        )
        optimizer.step(loss)

    is_sampled = bool((stands_for > 1).any())
    with torch.enable_grad():
        if is_sampled:
            solve(torch.ones_like(stands_for), math.ceil(PEAK_STEPS / 2))
        solve(stands_for, PEAK_STEPS - 5 * is_sampled)
    return in_cells().detach(), bias.detach() * bias_step
