"""The four-stage network, with timm's method names."""

from pathlib import Path

import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dht.core.errors import DHTError
from dht.core.presets import CELL, PATCH, PRESETS, Architecture, Attention, Norm, architecture
from dht.models.backbones.block import Block
from dht.models.backbones.grid import flat, sides

PIXEL_MEAN, PIXEL_STD = 0.45, 0.226  # the input is (pixel - mean) / std, for pixels in 0..1
SHIPPED = {PRESETS["nano"]: Path(__file__).with_name("nano.safetensors")}


def normalized(canvas: Tensor) -> Tensor:
    """Canvases, in 0..1 and channels last, to the network's input."""
    return ((canvas - PIXEL_MEAN) / PIXEL_STD).permute(0, 3, 1, 2)


class DHT(nn.Module):
    """Takes (batch, 1 or 3, height, width), any size. With `num_classes=0` it returns features."""

    def __init__(self, arch: Architecture, num_classes: int = 0) -> None:
        super().__init__()
        self.arch, self.num_features = arch, arch.channels[-1]
        self.strides: tuple[int, ...] = (8, PATCH, CELL)
        self.dims = tuple(arch.channels[1:])
        self.stem = nn.Sequential(
            nn.Conv2d(3, arch.width // 2, 3, 2, 1),
            nn.GELU(),
            nn.Conv2d(arch.width // 2, arch.width, 3, 2, 1),
        )
        self.stem_norm = nn.LayerNorm(arch.width)
        self.stages = nn.ModuleList(_stage(arch, index) for index in range(4))
        self.norm = nn.LayerNorm(self.num_features)
        self.reset_classifier(num_classes)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        self.head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()

    def get_classifier(self) -> nn.Module:
        return self.head

    def forward_stem(self, images: Tensor) -> Tensor:
        below, right = (-int(side) % CELL for side in images.shape[2:])
        if below or right:
            images = F.pad(images, (0, right, 0, below), mode="replicate")
        full, bias = self.stem[0].parameters()
        # One grey channel gives what three equal ones would, at a third of the cost.
        weight = full.sum(1, keepdim=True) if images.shape[1] == 1 else full
        x = self.stem[2](self.stem[1](F.conv2d(images, weight, bias, 2, 1))).permute(0, 2, 3, 1)
        return self.stem_norm(flat(x)).reshape(-1, *sides(x))

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        """The four stages' maps, channels last, at strides 4, 8, 16 and 32."""
        x, maps = self.forward_stem(images), []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return [*maps[:-1], self.norm(x)]

    def maps(self, canvas: Tensor) -> list[Tensor]:
        """As `Backbone` asks."""
        _, *middle, last = self.forward_stages(normalized(canvas))
        layers = (F.layer_norm(flat(x), (sides(x)[2],)).reshape(-1, *sides(x)) for x in middle)
        return [*layers, last]

    def forward_intermediates(self, images: Tensor) -> list[Tensor]:
        """The four stages' NCHW maps."""
        return [x.permute(0, 3, 1, 2) for x in self.forward_stages(images)]

    def forward_features(self, images: Tensor) -> Tensor:
        return self.forward_intermediates(images)[-1]

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        pooled = features.mean((2, 3))
        return pooled if pre_logits else self.head(pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))


def _stage(arch: Architecture, index: int) -> nn.Sequential:
    dim, depth = arch.channels[index], arch.depths[index]
    blocks = []
    for position in range(depth):
        closes_stage = 0 < position == depth - 1
        is_global = arch.attention == "pooling" or (arch.attention == "hybrid" and closes_stage)
        dim_in = dim // 2 if index > 0 and position == 0 else dim
        blocks.append(Block(dim_in, dim, 8 >> index, is_global, arch.norm))
    return nn.Sequential(*blocks)


def create_model(
    preset: str = "nano",
    num_classes: int = 0,
    *,
    pretrained: bool | None = None,
    attention: Attention = "hybrid",
    norm: Norm = "dtn",
) -> DHT:
    """A network of a named size. By default it has the shipped weights, where there are any."""
    model = DHT(architecture(preset, attention, norm), num_classes)
    if pretrained and model.arch not in SHIPPED:
        raise DHTError(
            f"no weights are shipped for '{preset}' with {attention} attention and {norm} norm. "
            "Train it with --from-scratch, or make weights with `dht pretrain`."
        )
    if pretrained is not False and model.arch in SHIPPED:
        head = model.head.state_dict(prefix="head.")
        model.load_state_dict(load_file(SHIPPED[model.arch]) | head)
    return model


def backbone_bytes(model: DHT, metadata: dict[str, str] | None = None) -> bytes:
    """The weights in 16 bits, as safetensors."""
    tensors = model.state_dict().items()
    halved = {k: (v.half() if v.is_floating_point() else v).contiguous() for k, v in tensors}
    return save(halved, metadata)


def load_backbone(path: Path) -> DHT:
    """Weights that `dht pretrain` wrote."""
    try:
        with safe_open(path, "pt") as file:
            preset = (file.metadata() or {}).get("preset", "nano")
        model = DHT(architecture(preset))
        model.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise DHTError(f"{path} does not hold weights that `dht pretrain` wrote.") from error
    return model
