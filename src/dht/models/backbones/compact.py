"""DHT in a form that a CPU runs quickly.

The paper's blocks spend much of their time between matrix products, most of all on fine maps. Here
those maps have convolutions alone, which engines fuse with their activations and sums. Each coarse
stage has one DTN, which all its layers share.
"""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from dht.core.presets import WINDOW, Compact
from dht.models.backbones.attention import Attention
from dht.models.backbones.grid import channels_first, channels_last, layer_normed, sides
from dht.models.backbones.network import DHT, initialize_linears
from dht.models.backbones.norm import make_norm

EXPANSION = 3  # of an MLP
WINDOWS = (WINDOW, 8, 6, 5)  # tokens a side, in order of preference


class Residual(nn.Sequential):
    """Starts near the identity."""

    def __init__(self, **layers: nn.Module) -> None:
        super().__init__(OrderedDict(layers))
        with torch.no_grad():
            for parameter in self[-1].parameters():
                parameter.mul_(0.2)

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class AttentionLayer(Attention):
    def window(self, side: int) -> int:
        """The one that needs least padding."""
        return side if side <= max(WINDOWS) else min(WINDOWS, key=lambda each: -side % each)

    def forward(self, x: Tensor) -> Tensor:
        tokens = layer_normed(channels_last(x))
        return x + channels_first(self.attention(tokens).reshape(-1, *sides(tokens)))


class OnTokens(nn.Module):
    """A norm that wants its channels last, in a stage that has them first."""

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        return channels_first(self.norm(channels_last(x)))


class CompactDHT(DHT):
    def __init__(self, arch: Compact, num_classes: int = 0) -> None:
        super().__init__(arch, nn.ReLU(), num_classes)
        self.stages = nn.ModuleList([nn.ReLU(), *(_stage(arch, index) for index in (1, 2, 3))])
        initialize_linears(self)
        for name in "stem.0", "stem.2", "stages.1.0":  # no norm or residual path goes round these
            nn.init.kaiming_normal_(self.get_parameter(f"{name}.weight"))

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        x, maps = self.forward_stem(images), []
        for stage in self.stages:
            x = stage(x)
            maps.append(channels_last(x))
        return [*maps[:-1], self.norm(maps[-1])]


def _stage(arch: Compact, index: int) -> nn.Sequential:
    dim_in, dim, cell = *arch.channels[index - 1 : index + 1], 8 >> index
    if index == 1:
        entry = [nn.Conv2d(dim_in, dim, 3, 2, 1), nn.ReLU()]
    else:
        side = 3 if index == 2 else 2
        norm = OnTokens(make_norm(arch.norm, dim, cell))
        entry = [nn.Conv2d(dim_in, dim, side, 2, side - 2), norm]
    return nn.Sequential(
        *entry, *(_layer(kind, dim, cell, arch) for kind in arch.layers[index - 1])
    )


def _layer(kind: str, dim: int, cell: int, arch: Compact) -> nn.Module:
    match kind:
        case "c":
            conv1, conv2 = (nn.Conv2d(dim, dim, 3, 1, 1) for _ in range(2))
            return Residual(conv1=conv1, act=nn.ReLU(), conv2=conv2)
        case "m":
            hidden, mixer = EXPANSION * dim, nn.Conv2d(dim, dim, 3, 1, 1, groups=dim)
            with torch.no_grad():
                mixer.weight[..., 1, 1] += 1
            norm = OnTokens(nn.LayerNorm(dim))
            fc1, fc2 = nn.Conv2d(dim, hidden, 1), nn.Conv2d(hidden, dim, 1)
            return Residual(mixer=mixer, norm=norm, fc1=fc1, act=nn.GELU(), fc2=fc2)
    is_global = arch.attention == "pooling" or (arch.attention == "hybrid" and kind == "g")
    return AttentionLayer(dim, dim, cell, is_global)
