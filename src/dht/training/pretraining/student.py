"""The backbone under projections that are dropped afterwards, and the loss of pretraining."""

import torch.nn.functional as F
from torch import Tensor, nn

from dht.models.backbones.dht import DHT, PIXEL_MEAN, PIXEL_STD
from dht.training.pretraining.source import MASK_STRIDE
from dht.training.pretraining.teacher import STRIDE

TARGET_WEIGHTS = (0.6, 1.0, 1.0, 0.4)  # the teacher's early, middle and last maps; its class token
MASK_WEIGHT = 5.0
FLAW_LOG_ODDS = -3.5  # about what a cell's are, before looking


class Projection(nn.Module):
    """A map at one stride: the sum of linear maps of layer-normed stages, numbered from 1."""

    def __init__(
        self, channels: list[int], stages: tuple[int, ...], stride: int, width: int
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
            x = F.pixel_unshuffle(F.layer_norm(x, x.shape[-1:]).movedim(3, 1), fold).movedim(1, 3)
            terms.append(F.pixel_shuffle(linear(x).movedim(3, 1), unfold).movedim(1, 3).float())
        return sum(terms[1:], terms[0])


class Student(nn.Module):
    """Projections start at zero, so the first loss is that of guessing every target's mean."""

    def __init__(self, backbone: DHT, width: int) -> None:
        super().__init__()
        self.backbone, channels = backbone, backbone.arch.channels
        self.to_maps = nn.ModuleList(
            Projection(channels, stages, STRIDE, width) for stages in ((2, 3), (3, 4), (3, 4))
        )
        self.to_class_token = nn.Linear(channels[-1], width)
        self.to_mask = Projection(channels, (2, 3, 4), MASK_STRIDE, 1)
        for projection in (self.to_maps, self.to_class_token, self.to_mask):
            for parameter in projection.parameters():
                nn.init.zeros_(parameter)

    def forward(self, images: Tensor, masks: Tensor, has_mask: Tensor, *targets: Tensor) -> Tensor:
        maps = self.backbone.forward_stages((images - PIXEL_MEAN) / PIXEL_STD)
        logits = self.to_mask(maps).movedim(3, 1) + FLAW_LOG_ODDS
        by_image = F.binary_cross_entropy_with_logits(logits, masks, reduction="none").mean(
            (1, 2, 3)
        )
        loss = MASK_WEIGHT * (by_image * has_mask).mean()
        guesses = [projection(maps) for projection in self.to_maps]
        guesses.append(self.to_class_token(maps[-1].mean((1, 2))).float())
        for weight, guess, target in zip(TARGET_WEIGHTS, guesses, targets, strict=True):
            loss = loss + weight * F.mse_loss(guess, target)
        return loss
