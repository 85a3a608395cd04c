"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

from dht.training import devices

MOMENTUM = 0.95
ITERATIONS, QUINTIC = 5, (3.4445, -4.7750, 2.0315)
ADAMW_RMS = 0.2  # updates are scaled to AdamW's usual size, so that one rate suits both


def orthogonalized(x: Tensor) -> Tensor:
    """Newton-Schulz iterations, which take a stack of matrices' singular values near 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalized(x.mT).mT
    a, b, c = QUINTIC
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """As torch's own, but matrices of one shape go together: small ones alone leave a GPU idle."""

    def __init__(self, matrices: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": each} for each in by_shape.values()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack([matrix.grad for matrix in matrices]).flatten(2)
            state = self.state[matrices[0]]  # stands for the group
            momentum = state.setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - MOMENTUM)
            updates = gradients.lerp(momentum, MOMENTUM)
            if updates.is_cuda and devices.low_precision(updates.device) == torch.bfloat16:
                updates = updates.bfloat16()
            updates = orthogonalized(updates).float()
            size = rate * ADAMW_RMS * math.sqrt(max(updates.shape[1:]))
            torch._foreach_mul_(matrices, 1 - rate * group["weight_decay"])
            torch._foreach_add_(
                matrices, updates.reshape(-1, *matrices[0].shape).unbind(), alpha=-size
            )
