"""Trains the small network that tells implanted flaws from good patches, for every fold at once."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.models.heads.anomaly import Discriminator

HIDDEN, STEPS, RATE = 64, 300, 3e-3
GOOD, HARD, FLAWED = 256, 128, 128  # patches in a batch
HARDEST = 0.02  # the share of good patches, the most distant, from which the hard ones are drawn


def fit_discriminators(
    good: Tensor,
    distances: Tensor,
    flawed: Tensor,
    folds: Tensor,
    fold_count: int,
    random: torch.Generator,
) -> list[Discriminator]:
    """One without each fold, then one with all. `folds` is of the good patches, then the flawed.

    They start alike and see the same batches, so that their scores have one scale.
    """
    centre, fits, dim = good.mean(0), fold_count + 1, good.shape[1]
    x = torch.cat([good, flawed]).sub_(centre)
    is_seen = (folds[:, None] != torch.arange(fits)).float()
    hard = distances.topk(max(1, int(HARDEST * len(good)))).indices
    first, last = (
        (2 * torch.rand(*shape, generator=random) - 1) / shape[0] ** 0.5
        for shape in ((dim, HIDDEN), (HIDDEN,))
    )
    parameters = [
        first.repeat(1, fits),
        torch.zeros(fits * HIDDEN),
        last.repeat(fits, 1),
        torch.zeros(fits),
    ]
    weight, bias, out, shift = (each.requires_grad_() for each in parameters)
    optimizer = torch.optim.AdamW(parameters, RATE, weight_decay=0.5, fused=True)
    signs = torch.cat([torch.ones(GOOD + HARD), -torch.ones(FLAWED)])[:, None]
    steps = min(STEPS, 30 + len(flawed) // 8)

    def some(count: int, among: int) -> Tensor:
        return torch.randint(among, (count,), generator=random)

    with torch.enable_grad():
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = RATE * (1 - step / steps)
            hard_ones, flaws = hard[some(HARD, len(hard))], len(good) + some(FLAWED, len(flawed))
            rows = torch.cat([some(GOOD, len(good)), hard_ones, flaws])
            hidden = F.gelu(torch.addmm(bias, x[rows], weight)).view(len(rows), fits, HIDDEN)
            logits = (hidden * out).sum(2) + shift
            optimizer.zero_grad()
            (F.softplus(signs * logits) * is_seen[rows]).mean().backward()
            optimizer.step()
    weights, biases = weight.detach().split(HIDDEN, 1), bias.detach().split(HIDDEN)
    return [
        Discriminator(w.contiguous(), b - centre @ w, o, s)
        for w, b, o, s in zip(weights, biases, out.detach(), shift.detach(), strict=True)
    ]
