"""DHT as the paper describes it."""

from torch import Tensor, nn

from dht.core.presets import Paper
from dht.models.backbones.block import Block
from dht.models.backbones.grid import flat, sides
from dht.models.backbones.network import DHT, initialize_linears


class PaperDHT(DHT):
    def __init__(self, arch: Paper, num_classes: int = 0) -> None:
        super().__init__(arch, nn.GELU(), num_classes)
        self.stem_norm = nn.LayerNorm(arch.width)
        self.stages = nn.ModuleList(_stage(arch, index) for index in range(4))
        initialize_linears(self)

    def forward_stages(self, images: Tensor) -> list[Tensor]:
        x = self.forward_stem(images).permute(0, 2, 3, 1)
        x, maps = self.stem_norm(flat(x)).reshape(-1, *sides(x)), []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        return [*maps[:-1], self.norm(x)]


def _stage(arch: Paper, index: int) -> nn.Sequential:
    dim, depth = arch.channels[index], arch.depths[index]
    blocks = []
    for position in range(depth):
        closes_stage = 0 < position == depth - 1
        is_global = arch.attention == "pooling" or (arch.attention == "hybrid" and closes_stage)
        dim_in = dim // 2 if index > 0 and position == 0 else dim
        blocks.append(Block(dim_in, dim, 8 >> index, is_global, arch.norm))
    return nn.Sequential(*blocks)
