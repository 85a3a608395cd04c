"""One image's result."""

from dataclasses import dataclass, field
from typing import Literal, TypedDict, cast

import numpy as np

from dht.core.regions import Region

Decision = Literal["pass", "reject", "review", "error"]
DECISIONS: tuple[Decision, ...] = ("pass", "reject", "review", "error")  # an export's 0 to 3
ANOMALY = "anomaly"  # the label of a defect that is like no class in training


class Peak(TypedDict):
    x: int
    y: int


class Record(TypedDict):
    """A result as JSON."""

    image: str | None
    label: str | None
    confidence: float | None
    probabilities: dict[str, float] | None
    error: str | None
    decision: Decision
    reason: str
    defect_score: float | None
    novelty: float | None
    peak: Peak | None
    overlay: str | None
    anomaly_score: float | None
    regions: list[Region]


@dataclass(frozen=True)
class Prediction:
    image: str | None  # the path, where there was one
    label: str | None = None  # one of the model's classes, or ANOMALY
    confidence: float | None = None
    probabilities: dict[str, float] | None = None
    error: str | None = None
    decision: Decision = "error"
    reason: str = ""
    defect_score: float | None = None  # log odds of any defect, taught or not, against good
    novelty: float | None = None  # 1 is the edge of what training saw
    peak: Peak | None = None  # in the image's pixels
    overlay: str | None = None  # the file that shows the heatmap, where one was asked for
    anomaly_score: float | None = None  # 0 is a typical good part, and 1 the edge of the good parts
    regions: list[Region] = field(default_factory=list)  # the strongest first
    size: tuple[int, int] | None = field(default=None, repr=False, compare=False)  # width, height
    heatmap: np.ndarray | None = field(default=None, repr=False, compare=False)

    @classmethod
    def failed(cls, image: str | None, error: str) -> Prediction:
        return cls(image, error=error, reason=error)

    def to_dict(self) -> Record:
        return cast(Record, {name: getattr(self, name) for name in Record.__annotations__})
