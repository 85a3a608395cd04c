"""Ways to regroup a map of tokens. Maps are (batch, height, width, channels) throughout.

Nothing here computes the batch size, so that a traced graph takes any batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

NARROW = 10  # groups across, up to which one matrix product is quicker than one for each axis


def sides(x: Tensor) -> tuple[int, int, int]:
    """Height, width and channels as plain numbers, which a trace records as constants."""
    return int(x.shape[1]), int(x.shape[2]), int(x.shape[3])


def flat(x: Tensor) -> Tensor:
    """(tokens, channels). Engines take a tensor of four axes for NCHW, and reorder it at length."""
    return x.reshape(-1, int(x.shape[-1]))


def channels_last(x: Tensor) -> Tensor:
    """From NCHW. A transpose of three axes is free under OpenVINO; one of four costs two copies."""
    dim, height, width = sides(x)
    return x.reshape(-1, dim, height * width).transpose(1, 2).reshape(-1, height, width, dim)


def channels_first(x: Tensor) -> Tensor:
    if not torch.jit.is_tracing():  # torch then knows that the channels are last in memory
        return x.permute(0, 3, 1, 2)
    height, width, dim = sides(x)
    return x.reshape(-1, height * width, dim).transpose(1, 2).reshape(-1, dim, height, width)


def layer_normed(x: Tensor) -> Tensor:
    return F.layer_norm(flat(x), (sides(x)[2],)).reshape(-1, *sides(x))


def average(x: Tensor) -> Tensor:
    """Over the middle one of three axes. Engines share a product among cores better than a sum."""
    count = int(x.shape[1])
    return torch.full((1, count), 1 / count, dtype=x.dtype, device=x.device) @ x


def pool(x: Tensor, stride_y: int, stride_x: int) -> Tensor:
    """The paper's P: the average of each group of tokens. The last group may be smaller."""
    if stride_y == stride_x == 1:
        return x
    height, width, dim = sides(x)
    if height % stride_y or width % stride_x:
        pooled = F.avg_pool2d(x.permute(0, 3, 1, 2), (stride_y, stride_x), ceil_mode=True)
        return pooled.permute(0, 2, 3, 1)
    cols = width // stride_x
    if not torch.jit.is_tracing():  # torch's compiler fuses a mean with its neighbours
        return x.reshape(-1, height // stride_y, stride_y, cols, stride_x, dim).mean((2, 4))
    if cols <= NARROW:
        shares = torch.eye(cols, dtype=x.dtype, device=x.device) / (stride_y * stride_x)
        shares = shares[:, None, :, None].expand(-1, stride_y, -1, stride_x).reshape(cols, -1)
        x = shares @ x.reshape(-1, stride_y * width, dim)
    else:
        x = average(average(x.reshape(-1, stride_y, width * dim)).reshape(-1, stride_x, dim))
    return x.reshape(-1, height // stride_y, cols, dim)


def to_windows(x: Tensor, tall: int, wide: int) -> Tensor:
    """(windows, tall * wide, channels), padded with zeros at the bottom and the right."""
    height, width, dim = sides(x)
    if height % tall or width % wide:
        x = F.pad(x, (0, 0, 0, -width % wide, 0, -height % tall))
    x = x.reshape(-1, tall, -(-width // wide), wide * dim).transpose(1, 2)
    return x.reshape(-1, tall * wide, dim)


def from_windows(x: Tensor, tall: int, wide: int, height: int, width: int) -> Tensor:
    rows, cols, dim = -(-height // tall), -(-width // wide), int(x.shape[-1])
    x = x.reshape(-1, cols, tall, wide * dim).transpose(1, 2)
    x = x.reshape(-1, rows * tall, cols * wide, dim)
    return x[:, :height, :width] if height % tall or width % wide else x
