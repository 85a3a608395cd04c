"""What both forms of DHT share: four stages, any input size, and timm's method names."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.presets import CELL, PATCH, Architecture
from dht.models.backbones.grid import layer_normed

PIXEL_MEAN, PIXEL_STD = 0.45, 0.226  # the input is (pixel - mean) / std, for pixels in 0..1


def normalized(canvas: Tensor) -> Tensor:
    """Canvases, in 0..1 and channels last, to the network's input."""
    return ((canvas - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)


class DHT(nn.Module, ABC):
    """Takes (batch, 1 or 3, height, width), any size. With `num_classes=0` it returns features."""

    stages: nn.ModuleList

    def __init__(self, arch: Architecture, stem_activation: nn.Module, num_classes: int) -> None:
        super().__init__()
        self.arch, self.num_features, width = arch, arch.channels[-1], arch.channels[0]
        self.strides: tuple[int, ...] = (8, PATCH, CELL)
        self.dims: tuple[int, ...] = arch.channels[1:]
        self.stem = nn.Sequential(
            nn.Conv2d(3, width // 2, 3, 2, 1),
            stem_activation,
            nn.Conv2d(width // 2, width, 3, 2, 1),
        )
        self.norm = nn.LayerNorm(self.num_features)
        self.reset_classifier(num_classes)

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward_stem(self, images: Tensor) -> Tensor:
        """NCHW, at stride 4."""
        below, right = (-int(side) % CELL for side in images.shape[2:])
        if below or right:
            images = F.pad(images, (0, right, 0, below), mode="replicate")
        full, bias = self.stem[0].parameters()
        # One grey channel gives what three equal ones would, at a third of the cost.
        weight = full.sum(1, keepdim=True) if images.shape[1] == 1 else full
        return self.stem[2](self.stem[1](F.conv2d(images, weight, bias, 2, 1)))

    @abstractmethod
    def forward_stages(self, images: Tensor) -> list[Tensor]:
        """Four maps, channels last, at strides 4, 8, 16 and 32."""

    def maps(self, canvas: Tensor) -> list[Tensor]:
        """As `Backbone` asks."""
        _, *middle, last = self.forward_stages(normalized(canvas))
        return [*map(layer_normed, middle), last]

    def forward_intermediates(self, images: Tensor) -> list[Tensor]:
        """The four maps as NCHW."""
        return [x.permute(0, 3, 1, 2) for x in self.forward_stages(images)]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward_intermediates(images)[-1]

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = features.mean((2, 3))
        return pooled if pre_logits else self.head(pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def initialize_linears(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
