"""What is learnt from drawn defects: a decoder that marks patches, and a refiner that draws edges.

The decoder runs on every image, so it is small. The refiner runs only about the marked patches.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.models.backbones.grid import flat, sides
from dht.models.heads.classifier import peak_pool

RARE = -4.5  # the logit at which every patch starts
SURE = 10.0  # the most that a pooled logit can be


class Marks(NamedTuple):
    """On the grid of patches: (batch, channels, rows, columns)."""

    any_defect: Tensor  # one logit
    which: Tensor  # a logit for each drawn class, if it is a defect
    reach: Tensor  # in patches, from the centre to its box's left, top, right and bottom

    @property
    def probabilities(self) -> Tensor:
        return self.any_defect.sigmoid() * self.which.softmax(1)

    @property
    def pooled(self) -> Tensor:
        """(batch, drawn classes): near the highest log odds, and more where many are high."""
        odds = self.any_defect + self.which.log_softmax(1)
        return SURE * (peak_pool(odds.flatten(2).transpose(1, 2), 1) / SURE).tanh()


class Stacking(nn.Module):
    """The classifier's logits, blended with the decoder's pooled ones."""

    def __init__(self, gain: Tensor, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.gain, self.weight, self.bias = nn.Buffer(gain), nn.Buffer(weight), nn.Buffer(bias)

    def forward(self, logits: Tensor, pooled: Tensor) -> Tensor:
        return self.gain * logits + pooled @ self.weight + self.bias


class Standardized(nn.Linear):
    def __init__(self, mean: Tensor, spread: Tensor, width: int) -> None:
        super().__init__(len(mean), width)
        self.mean, self.scale = nn.Buffer(mean), nn.Buffer(1 / spread)

    def forward(self, x: Tensor) -> Tensor:
        """The weights are rescaled and not the features, which costs an engine nothing."""
        weight = self.weight * self.scale
        return F.linear(x, weight, self.bias - weight @ self.mean)


class Decoder(nn.Module):
    def __init__(
        self,
        cell_moments: tuple[Tensor, Tensor],
        patch_moments: tuple[Tensor, Tensor],
        classes: int,
        width: int,
        dilations: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.cells = Standardized(*cell_moments, width)
        self.patches = Standardized(*patch_moments, width)
        self.blocks = nn.ModuleList(nn.Conv2d(width, width, 3, 1, d, d) for d in dilations)
        self.out = nn.Conv2d(width, 5 + classes, 1)
        self.out.weight.data *= 0.1
        self.out.bias = nn.Parameter(torch.tensor([RARE] + [0.0] * (classes + 2) + [0.5] * 2))

    def forward(self, cells: Tensor, patches: Tensor) -> Marks:
        def projected(grid: Tensor, linear: nn.Module) -> Tensor:
            rows, cols, _ = sides(grid)
            x = linear(flat(grid))
            return x.reshape(-1, rows, cols, int(x.shape[1])).permute(0, 3, 1, 2)

        coarse = F.interpolate(projected(cells, self.cells), scale_factor=2, mode="bilinear")
        x = coarse + projected(patches, self.patches)
        for block in self.blocks:
            x = x + block(F.gelu(x))
        out = self.out(F.gelu(x))
        half = out[:, -2:].clamp_max(7).exp()
        offset = out[:, -4:-2] * (half + 1) / 2  # a thin box may miss the patch's own centre
        return Marks(out[:, :1], out[:, 1:-4], torch.cat([half - offset, half + offset], 1))


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Refiner(nn.Module):
    """A small U-Net, from (batch, channels + drawn classes, height, width) to one logit a pixel.

    After the canvas's channels come the decoder's probabilities, enlarged.
    """

    def __init__(self, channels: int, classes: int, width: int = 16) -> None:
        super().__init__()
        self.halve = _layer(channels + classes, width, 2)
        self.halve_again = _layer(width, width, 2)
        self.widest = nn.Sequential(
            _layer(width, 2 * width, 2),
            _layer(2 * width, 2 * width),
            _layer(2 * width, width, dilation=2),
        )
        self.to_half, self.to_full = _layer(width, width), _layer(width, width)
        self.out = nn.Conv2d(width, 4, 1)

    def forward(self, x: Tensor) -> Tensor:
        def doubled(y: Tensor) -> Tensor:
            return F.interpolate(y, scale_factor=2, mode="bilinear")

        half = self.halve(x)
        quarter = self.halve_again(half)
        quarter = self.to_half(quarter + doubled(self.widest(quarter)))
        return torch.pixel_shuffle(self.out(self.to_full(half + doubled(quarter))), 2)
