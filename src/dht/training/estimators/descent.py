"""Gradient descent for the small networks that learn from drawn defects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import nn

from dht.core import progress
from dht.training.muon import Muon

RATE, DECAY, WARM_UP = 4e-3, 1.0, 0.08  # the last is a share of the steps


@contextmanager
def seeded() -> Iterator[None]:
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        yield


def descend(networks: Sequence[nn.Module], steps: int, title: str) -> Iterator[None]:
    """Takes a step after each turn of the caller's loop, which leaves the gradients.

    Under Muon these networks reach in seconds what AdamW does not reach in minutes.
    """
    named = [pair for network in networks for pair in network.train().named_parameters()]
    hidden = {each for name, each in named if each.ndim > 1 and not name.startswith("out.")}
    optimizers = (
        Muon([each for _, each in named if each in hidden], RATE, DECAY),
        torch.optim.Adam([each for _, each in named if each not in hidden], RATE, fused=True),
    )
    for step in progress.track(range(steps), steps, title):
        share = min((step + 1) / (WARM_UP * steps), (1 - step / steps) / (1 - WARM_UP))
        for _, parameter in named:
            parameter.grad = torch.zeros_like(parameter)
        yield
        for network in networks:
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = RATE * share
            optimizer.step()
    for network in networks:
        network.eval().zero_grad()
