"""All that a model file says about itself. docs/model-file.md describes the format."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from dht.data.preprocess import Frozen, Preprocessing, Sizes
from dht.presets import Attention, Norm

FORMAT = 1
MAX_CLASSES = 1000
DRIFT = "bfloat16_drift"  # its name among the settings
Rate = Annotated[float, Field(gt=0, lt=1)]


class Limits(Frozen):
    """What the line asks for."""

    max_escape: Rate = 0.01  # of each defect class
    max_escape_of: dict[str, Rate] = Field(default_factory=dict)  # exceptions, by class
    max_overkill: Rate = 0.01
    min_confidence: Rate = 0.75  # where there is no good class
    max_novelty: float = Field(default=1.0, gt=0)


class Thresholds(Frozen):
    """The defect scores that meet some limits."""

    time: str
    limits: Limits
    pass_below: float | None  # None: nothing passes
    reject_above: float


class Part(Frozen):
    """How one part scored under a fit that had not seen it."""

    label: str
    score: float  # of its worst image: the lowest for a defect, the highest for a good part


class Drift(Frozen):
    """The most that bfloat16 moved each score of a training image."""

    log_odds: float = Field(ge=0)  # of the confidence
    defect_score: float = Field(ge=0)
    novelty: float = Field(ge=0)


class Network(Frozen):
    preset: str
    attention: Attention
    norm: Norm


class Manifest(Frozen):
    format: Literal[1] = 1
    version: str  # of the package that trained it
    created: str
    classes: list[str] = Field(min_length=2, max_length=MAX_CLASSES)
    good: str | None
    network: Network
    preprocessing: Preprocessing
    sizes: Sizes
    thresholds: list[Thresholds] = Field(min_length=1)  # oldest first; the last is in force
    parts: list[Part]
    settings: dict[str, Any]
    metrics: dict[str, Any]
    trained_on: list[str]  # digests of pixels

    @property
    def drift(self) -> Drift | None:
        return Drift(**self.settings[DRIFT]) if DRIFT in self.settings else None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.good is not None and self.good not in self.classes:
            raise ValueError("the good class is not among the classes")
        if DRIFT in self.settings:
            Drift.model_validate(self.settings[DRIFT])
        return self
