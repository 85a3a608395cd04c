"""The network's named sizes and switches."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from dht.core.errors import DHTError

Attention = Literal["hybrid", "window", "pooling"]
Norm = Literal["dtn", "layer", "batch", "instance"]

HEAD_DIM = 32  # channels per attention head, at every size
WINDOW = 7  # tokens
PATCH = 16  # pixels: the grid of the model of good parts
CELL = 32  # pixels: the last stage's stride
ANOMALY_SLOPE = 8.0  # log odds for each unit of the anomaly score


@dataclass(frozen=True, kw_only=True)
class Switches:
    attention: Attention = "hybrid"
    norm: Norm = "dtn"


@dataclass(frozen=True)
class Paper(Switches):
    """Four stages of the paper's blocks."""

    width: int  # channels of stage 1; each later stage doubles them
    depths: tuple[int, int, int, int]

    @property
    def channels(self) -> tuple[int, ...]:
        return tuple(self.width << stage for stage in range(4))

    @property
    def heads(self) -> tuple[int, ...]:
        return tuple(each // HEAD_DIM for each in self.channels)


@dataclass(frozen=True)
class Compact(Switches):
    """Convolutions on the fine maps, and attention and DTN on the coarse ones.

    Stages 2 to 4 have a letter for each layer: c for two convolutions, m for a depthwise
    convolution and an MLP, w for attention within windows, and g for global attention.
    """

    channels: tuple[int, int, int, int]
    layers: tuple[str, str, str]

    @property
    def depths(self) -> tuple[int, ...]:
        return 0, *map(len, self.layers)

    @property
    def heads(self) -> tuple[int, ...]:
        return 0, 0, *(each // HEAD_DIM for each in self.channels[2:])


type Architecture = Paper | Compact
PRESETS: dict[str, Architecture] = {
    "nano": Paper(32, (1, 2, 5, 2)),
    "tiny": Paper(64, (1, 2, 5, 2)),
    "paper": Paper(96, (4, 4, 12, 4)),  # Table 1
    "compact-nano": Compact((32, 64, 128, 256), ("c", "mmwmmgmm", "gm")),
    "compact-tiny": Compact((48, 96, 256, 384), ("cc", "mwmmgmwmmgm", "gmgm")),
}


def architecture(preset: str, attention: Attention = "hybrid", norm: Norm = "dtn") -> Architecture:
    for what, value, known in (
        ("preset", preset, tuple(PRESETS)),
        ("attention", attention, get_args(Attention)),
        ("norm", norm, get_args(Norm)),
    ):
        if value not in known:
            raise DHTError(f"there is no {what} '{value}'. Choose one of: {', '.join(known)}.")
    return replace(PRESETS[preset], attention=attention, norm=norm)
