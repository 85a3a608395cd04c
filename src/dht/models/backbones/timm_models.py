"""Any of timm's pretrained networks as a backbone. Its weights are downloaded on first use."""

import warnings
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dht.core.errors import DHTError
from dht.core.presets import CELL, PATCH

ALIASES = {"dinov2": "vit_small_patch14_dinov2.lvd142m"}
DEPTHS = (7 / 12, 9 / 12)  # of a plain transformer: these find anomalies better than its end does


class TimmBackbone(nn.Module):
    """A plain transformer sees the canvas resized so that each token covers 16 pixels of it."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = ALIASES.get(name, name)
        self.network = _pretrained(self.name)
        levels = self.network.feature_info
        levels = levels if isinstance(levels, list) else levels.info
        reductions = [level["reduction"] for level in levels]
        self.token = reductions[0] if len(set(reductions)) == 1 else None
        if self.token:
            self.indices = sorted({round(depth * len(levels)) - 1 for depth in DEPTHS})
            self.strides: tuple[int, ...] = (PATCH,) * len(self.indices)
        else:
            last = {stride: index for index, stride in enumerate(reductions)}
            self.strides = tuple(stride for stride in (8, PATCH, CELL) if stride in last)
            self.indices = [last[stride] for stride in self.strides]
        self.dims = tuple(levels[index]["num_chs"] for index in self.indices)
        self.mean = nn.Buffer(torch.tensor(self.network.pretrained_cfg["mean"]))
        self.std = nn.Buffer(torch.tensor(self.network.pretrained_cfg["std"]))

    def for_size(self, height: int, width: int) -> TimmBackbone:
        """Some networks hold a position code or a mask of one size, which is then resampled."""
        if not hasattr(self.network, "set_input_size"):
            return self
        resized = deepcopy(self)
        resized.network.set_input_size(img_size=self._seen(height, width))
        return resized

    def _seen(self, height: int, width: int) -> tuple[int, int]:
        token = self.token or PATCH
        return height // PATCH * token, width // PATCH * token

    def maps(self, canvas: Tensor) -> list[Tensor]:
        x = ((canvas - self.mean) / self.std).permute(0, 3, 1, 2)
        if self.token not in (None, PATCH):
            x = F.interpolate(x, self._seen(int(x.shape[2]), int(x.shape[3])), mode="bilinear")
        maps = self.network.forward_intermediates(
            x, indices=self.indices, stop_early=True, intermediates_only=True
        )
        return [
            F.layer_norm(m.permute(0, 2, 3, 1), (d,)) for m, d in zip(maps, self.dims, strict=True)
        ]


def _pretrained(name: str) -> Any:
    try:
        import timm
    except ImportError as error:
        raise DHTError("--backbone needs timm. Run: pip install '.[backbones]'.") from error
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # timm and the hub's client share no base class
        cause = " ".join(str(error).split())[:200]
        raise DHTError(
            f"the backbone '{name}' could not be loaded ({cause}). Check its timm name and the "
            "network, or leave out --backbone."
        ) from error
    if not hasattr(network, "forward_intermediates"):
        raise DHTError(f"timm's '{name}' gives no feature maps. Choose another --backbone.")
    return network.eval()
