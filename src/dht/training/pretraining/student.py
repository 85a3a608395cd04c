"""The backbone under projections that are dropped afterwards, and the loss of pretraining."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.models.backbones.grid import layer_normed
from dht.models.backbones.network import DHT, PIXEL_MEAN, PIXEL_STD
from dht.training.pretraining.source import MASK_STRIDE
from dht.training.pretraining.teacher import STRIDE

TARGET_WEIGHTS = (0.6, 1.0, 1.0, 0.4)  # the teacher's early, middle and last maps; its class token
MASK_WEIGHT = 5.0
FLAW_LOG_ODDS = -3.5  # about what a cell's are, before looking


class Projection(nn.Module):
    """A map at one stride: the sum of linear maps of stages, numbered from 1."""

    def __init__(
        self, channels: tuple[int, ...], stages: tuple[int, ...], stride: int, width: int
    ) -> None:
        super().__init__()
        self.stages, self.stride = stages, stride
        self.linears = nn.ModuleList()
        for stage in stages:
            fold, unfold = self._ratios(stage)
            self.linears.append(nn.Linear(channels[stage - 1] * fold**2, width * unfold**2))

    def _ratios(self, stage: int) -> tuple[int, int]:
        """A finer stage's tokens are folded into one, and a coarser one's unfolded into several."""
        own = 2 << stage
        return max(1, self.stride // own), max(1, own // self.stride)

    def forward(self, maps: list[Tensor]) -> Tensor:
        terms = []
        for stage, linear in zip(self.stages, self.linears, strict=True):
            (fold, unfold), x = self._ratios(stage), maps[stage - 1]
            x = x.unflatten(2, (-1, fold)).unflatten(1, (-1, fold)).transpose(2, 3).flatten(3)
            x = linear(x).unflatten(3, (unfold, unfold, -1)).transpose(2, 3)
            terms.append(x.flatten(3, 4).flatten(1, 2))
        return sum(terms[1:], terms[0])


class Student(nn.Module):
    """Projections start at zero, so the first loss is that of guessing every target's mean."""

    def __init__(self, backbone: DHT, width: int) -> None:
        super().__init__()
        self.backbone, channels = backbone, backbone.arch.channels
        sources = (2, 3), (3, 4), (3, 4)
        self.to_maps = nn.ModuleList(Projection(channels, each, STRIDE, width) for each in sources)
        self.to_class_token = nn.Linear(channels[-1], width)
        self.to_mask = Projection(channels, (2, 3, 4), MASK_STRIDE, 1)
        for projection in (self.to_maps, self.to_class_token, self.to_mask):
            for parameter in projection.parameters():
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor, masks: Tensor, has_mask: Tensor, *targets: Tensor) -> Tensor:
        first, *middle, last = self.backbone.forward_stages(images)
        maps = [first, *map(layer_normed, middle), last]
        logits = self.to_mask(maps).movedim(3, 1).float() + FLAW_LOG_ODDS
        by_pixel = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
        loss = MASK_WEIGHT * (by_pixel.mean((1, 2, 3)) * has_mask).mean()
        guesses = [projection(maps) for projection in self.to_maps]
        guesses.append(self.to_class_token(last.mean((1, 2))))
        for weight, guess, target in zip(TARGET_WEIGHTS, guesses, targets, strict=True):
            loss = loss + weight * F.mse_loss(guess.float(), target)
        return loss


class Students(nn.ModuleList):
    """Learn from the same batches, which cost more to make than a small network does to train."""

    def forward(self, images: Tensor, *answers: Tensor) -> Tensor:
        images = ((images - PIXEL_MEAN) / PIXEL_STD).contiguous(memory_format=torch.channels_last)
        return torch.stack([student(images, *answers) for student in self]).mean()
