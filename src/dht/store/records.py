"""What the log holds."""

import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal, TypedDict, cast

import numpy as np

from dht.core.geometry import Roi
from dht.core.result import Decision, Prediction, Record

Queued = Literal["review", "sample", "shadow"]
EventKind = Literal["missed", "unsorted", "camera", "plc"]


def timestamp(seconds_ago: float = 0) -> str:
    return (datetime.now(UTC) - timedelta(seconds=seconds_ago)).isoformat(timespec="milliseconds")


def legible(text: str) -> str:
    """A file name may hold bytes that are not UTF-8, which SQLite and strict JSON refuse."""
    return text.encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Tags:
    """The caller's own names for what was inspected."""

    part: str | None = None
    lot: str | None = None
    station: str | None = None
    view: str | None = None
    cycle: str | None = None  # shared by the views of one part


@dataclass(frozen=True)
class StoredImage:
    content: bytes  # the file as it came
    heatmap: np.ndarray
    roi: Roi | None  # what the heatmap covers


@dataclass(frozen=True)
class Judgement:
    """A result that is yet to be logged."""

    result: Prediction
    tags: Tags
    product: str
    model: str
    provisional: bool
    unfamiliar: bool
    image: StoredImage | None


class InspectionRecord(Record):
    """An inspection as JSON."""

    id: int
    key: str
    time: str
    product: str | None
    model: str
    provisional: bool | None
    part: str | None
    lot: str | None
    station: str | None
    view: str | None
    cycle: str | None
    queued: Queued | None
    correction: str | None


@dataclass(frozen=True)
class Inspection:
    id: int  # within this log
    key: str  # among all logs
    time: str
    product: str | None  # like `provisional`, unknown for a row from schema 1
    model: str
    provisional: bool | None
    tags: Tags
    decision: Decision
    result: str  # the JSON that `dht predict --json` prints
    queued: Queued | None
    correction: str | None  # the label in the last answer
    reviewed: str | None = None  # that answer's time

    def to_dict(self) -> InspectionRecord:
        result = dict.fromkeys(Record.__annotations__) | json.loads(self.result)
        own = "id", "key", "time", "product", "model", "provisional", "queued", "correction"
        fields = result | asdict(self.tags) | {name: getattr(self, name) for name in own}
        texts = {name: legible(text) for name, text in fields.items() if isinstance(text, str)}
        return cast(InspectionRecord, fields | texts)


class Outline(TypedDict):
    """What an operator drew round a defect, in the image's pixels."""

    kind: Literal["box", "polygon"]
    points: list[list[float]]  # of [x, y]; a box has two opposite corners


@dataclass(frozen=True)
class Answer:
    time: str
    operator: str | None
    label: str | None  # None sets the image aside
    counts: bool = True  # False if it would have undone an answer that its operator had not seen
    outlines: list[Outline] = field(default_factory=list)


@dataclass(frozen=True)
class Release:
    time: str
    product: str | None
    model: str
    path: str
    operator: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class ModelChange:
    time: str
    product: str | None
    model: str
    operator: str | None
    note: str | None


@dataclass(frozen=True)
class Event:
    time: str
    source: str
    message: str
