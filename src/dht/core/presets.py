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


@dataclass(frozen=True)
class Architecture:
    width: int  # channels of stage 1; each later stage doubles them
    depths: tuple[int, int, int, int]
    attention: Attention = "hybrid"
    norm: Norm = "dtn"

    @property
    def channels(self) -> list[int]:
        return [self.width << stage for stage in range(4)]


PRESETS = {
    "nano": Architecture(32, (1, 2, 5, 2)),
    "tiny": Architecture(64, (1, 2, 5, 2)),
    "paper": Architecture(96, (4, 4, 12, 4)),  # Table 1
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
