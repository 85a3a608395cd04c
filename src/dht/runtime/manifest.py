"""All that a model file says about itself. docs/model-file.md describes the format."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dht.core.frozen import Frozen
from dht.core.metrics import Metrics
from dht.core.presets import Attention, Norm
from dht.core.records import Checks, Settings
from dht.core.regions import Region
from dht.core.statistics import parts_to_resolve, parts_to_show
from dht.core.tolerances import Tolerances
from dht.data.preprocess import Preprocessing, Sizes

FORMAT = 3
MAX_CLASSES = 1000
Share = Annotated[float, Field(gt=0, lt=1)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


class Limits(Frozen):
    """What the line asks for."""

    max_escape: Share = 0.01  # of each defect class
    max_escape_of: dict[str, Share] = Field(default_factory=dict)  # exceptions, by class
    max_overkill: Share = 0.01
    min_confidence: Share = 0.75  # without a good class; and of a region, to be tolerated
    max_novelty: float = Field(default=1.0, gt=0)
    strict: bool = False  # the user gave an escape limit, so too few defects are no excuse
    tolerances: Tolerances = Tolerances()

    def escape_limit(self, label: str) -> float:
        return self.max_escape_of.get(label, self.max_escape)

    def defects_needed(self, parts: Mapping[str, int]) -> int:
        """How many more than these, by class, it takes to support the escape limit."""
        by_class = (parts_to_resolve(self.escape_limit(n)) - count for n, count in parts.items())
        in_all = parts_to_show(self.max_escape) - sum(parts.values())
        return max(in_all, sum(max(0, missing) for missing in by_class))


class Thresholds(Frozen):
    """The defect scores that meet some limits."""

    time: str
    limits: Limits
    pass_below: float | None  # None: nothing passes
    reject_above: float
    rest_below: float | None = None  # what the rest of a part must score, beside tolerated defects


class Scores(Frozen):
    """All that a decision rests on."""

    label: str
    confidence: float
    defect_score: float
    novelty: float
    anomaly_score: float = 0.0
    image: dict[str, float] = Field(default_factory=dict)  # its size, colour, brightness, focus
    regions: list[Region] = Field(default_factory=list)  # not sought where the part looks good
    nearby: list[Region] = Field(default_factory=list)  # what may be more of a defect, beside them
    rest_score: float | None = None  # the defect score away from the regions, if it is known


class HeldOut(Frozen):
    """How a training image scored under a fit that had not seen its part."""

    label: str
    part: int
    scores: Scores
    drawn: list[Region] = Field(default_factory=list)  # its defects, if all of them are drawn


class Network(Frozen):
    preset: str  # one of DHT's, or the timm name of another backbone
    attention: Attention | None = None
    norm: Norm | None = None


class SizeError(Frozen):
    """How far held-out defects' drawn sizes exceeded their measured ones, as shares of those."""

    length: float = Field(ge=0)
    area: float = Field(ge=0)

    def applied(self, region: Region) -> Region:
        return {
            **region,
            "length_error": max(region["length_error"], round(self.length * region["length"], 1)),
            "area_error": max(region["area_error"], round(self.area * region["area"], 1)),
        }


class Manifest(Frozen):
    format: Literal[3] = 3
    version: str  # of the package that trained it
    created: str
    classes: list[str] = Field(min_length=1, max_length=MAX_CLASSES)  # those in the training data
    labels: list[str]  # of the probabilities: the classes and, with a model of good parts, ANOMALY
    good: str | None
    has_anomaly_model: bool
    has_class_maps: bool = True  # else regions come from the heatmap, and none can be tolerated
    drawn_as: dict[str, Literal["outlines", "boxes"]] = Field(default_factory=dict)  # by class
    size_errors: dict[str, SizeError] = Field(default_factory=dict)  # by class
    mm_per_px: float | None = Field(default=None, gt=0)
    network: Network
    preprocessing: Preprocessing
    sizes: Sizes
    takes_grey: bool  # whether it was trained on grey images
    camera: dict[str, tuple[float, float]] = Field(default_factory=dict)  # each measure's range
    thresholds: list[Thresholds] = Field(min_length=1)  # oldest first; the last is in force
    held_out: list[HeldOut]
    least_lone_defect: float | None = None  # the lowest score of a defect that no fold could hold
    settings: Settings
    checks: Checks = Checks()
    metrics: dict[Literal["validation", "test"], Metrics]
    trained_on: list[str]  # digests of pixels

    @property
    def mapped_classes(self) -> list[str]:
        """Those of the class maps, in order."""
        undrawn = (n for n in self.classes if n != self.good and n not in self.drawn_as)
        return [*self.drawn_as, *undrawn] if self.has_class_maps else []

    @property
    def region_labels(self) -> list[str]:
        return [n for n in dict.fromkeys([*self.labels, *self.drawn_as]) if n != self.good]

    @property
    def outputs(self) -> list[str]:
        """The head's, in order."""
        has = {
            "anomaly_score": self.has_anomaly_model,
            "camera": self.has_anomaly_model,
            "anomaly_map": self.has_anomaly_model and self.has_class_maps,
            "class_maps": bool(self.mapped_classes),
            "boxes": "boxes" in self.drawn_as.values(),
        }
        return ["probabilities", "defect_score", "novelty", "heatmap", *filter(has.get, has)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.good is not None and self.good not in self.classes:
            raise ValueError("the good class is not among the classes")
        if self.labels[: len(self.classes)] != self.classes:
            raise ValueError("the labels do not begin with the classes")
        return self
