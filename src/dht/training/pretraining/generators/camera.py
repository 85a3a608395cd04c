"""What a camera does to a picture: focus, exposure and sensor noise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dht.training.pretraining.generators.draws import coin, log_uniform, normal, uniform


def blur(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)


def camera_changes(images: Tensor) -> Tensor:
    """Seven in ten of the pictures under a slightly different lamp, focus and sensor noise."""
    n = len(images)
    changed = images.clamp_min(1e-3) ** log_uniform(n, 0.85, 1.18) * log_uniform(n, 0.75, 1.25)
    changed = changed * (1 + 0.03 * normal(n, 3) * coin(n, 0.3))
    changed = torch.lerp(changed, blur(changed), uniform(n, -0.4, 1) * coin(n, 0.4))
    changed = changed + torch.randn_like(images[:, :1]) * log_uniform(n, 0.002, 0.02) * coin(n, 0.5)
    return torch.where(coin(n, 0.7), changed.clamp(0, 1), images)
