"""All that the pages show of one inspection, and the classes that it can be given."""

from contextlib import suppress
from dataclasses import dataclass

from fastapi import HTTPException

from dht.app.pictures import Heat, heat_of
from dht.core.result import ANOMALY, Decision
from dht.data.names import is_good_name, match
from dht.line.inspector import Inspector
from dht.line.labels import resolve
from dht.line.product import LiveModel
from dht.store.database import LogError
from dht.store.log import Log
from dht.store.records import Answer, Inspection, InspectionRecord
from dht.store.shadows import Shadows

NO_IMAGE = "no image is stored for that inspection."
DIGITS = 9


@dataclass(frozen=True)
class Choice:
    label: str
    digit: int | None  # its key
    is_good: bool


@dataclass(frozen=True)
class View:
    key: str
    view: str | None
    decision: Decision


@dataclass(frozen=True)
class Opinion:
    """A shadow model's."""

    model: str
    decision: Decision
    label: str | None


@dataclass(frozen=True)
class GoodPart:
    key: str
    time: str
    is_confirmed: bool  # by an operator; otherwise it only passed


@dataclass(frozen=True)
class Details:
    record: InspectionRecord
    has_image: bool
    heat: Heat | None
    answers: list[Answer]
    choices: list[Choice]
    views: list[View]  # of the same part, this one included
    shadows: list[Opinion]
    good_part: GoodPart | None


def with_key(log: Log, key: str) -> Inspection:
    if not (inspection := log.inspections.with_key(key)):
        raise HTTPException(404, "the log that is now in use has no such part.")
    return inspection


class Vocabulary:
    """The classes for one inspection: its product's model's, and those that operators added.

    The model may not be in this process, since several can write to one log. The classes are then
    those that the result names.
    """

    def __init__(self, inspector: Inspector, inspection: Inspection) -> None:
        self.log, self.live = inspector.log, _live_for(inspector, inspection)
        self.product = inspection.product or (self.live.product if self.live else "")
        if self.live:
            classes, self.good = self.live.model.classes, self.live.model.good
        else:
            classes = [
                name for name in inspection.to_dict()["probabilities"] or () if name != ANOMALY
            ]
            self.good = next(filter(is_good_name, classes), None)
        self.own = classes if len(classes) > 1 else [*classes, ANOMALY]
        self.answered = self.log.answers.labels()

    def spelling(self, name: str) -> str:
        if self.live:
            return resolve(name, self.live.model.manifest, self.answered)
        known = match(name, self.own) or (self.good if is_good_name(name) else None)
        return known or match(name, self.answered) or name.strip()

    def order(self, *more: str) -> list[str]:
        """Every class that the product ever had, after giving any new one its place."""
        placed = self.log.classes.of(self.product)
        earlier = [] if placed else map(self.spelling, self.log.classes.answered(self.product))
        new = [
            name for name in dict.fromkeys([*self.own, *earlier, *more]) if not match(name, placed)
        ]
        if not new:
            return placed
        with suppress(LogError):  # a log that is full can still be looked at
            self.log.classes.add(self.product, new)
            return self.log.classes.of(self.product)
        return placed + new

    def choices(self) -> list[Choice]:
        """A class that neither the model nor any answer has now is left out, with its key."""
        in_use = [*self.own, *map(self.spelling, self.answered)]
        return [
            Choice(label, place if place <= DIGITS else None, label == self.good)
            for place, name in enumerate(self.order(), 1)
            if (label := match(name, in_use))
        ]


def _live_for(inspector: Inspector, inspection: Inspection) -> LiveModel | None:
    live = [product.live for product in inspector.products]
    if inspection.product is None and len(live) == 1:
        return live[0]
    found = [each for each in live if each.product == inspection.product]
    return next(iter(found or (each for each in live if each.model.hash == inspection.model)), None)


def details_of(inspector: Inspector, inspection: Inspection) -> Details:
    log, vocabulary, cycle = inspector.log, Vocabulary(inspector, inspection), inspection.tags.cycle
    heat = log.images.heat(inspection.id)
    beside = log.good_parts.beside(inspection, vocabulary.good)
    good = log.inspections.get(beside) if beside else None
    views = log.inspections.of_cycle(cycle) if cycle else []
    return Details(
        inspection.to_dict(),
        heat is not None,
        heat_of(*heat) if heat else None,
        log.answers.of(inspection.id),
        vocabulary.choices() if heat else [],
        [View(each.key, each.tags.view, each.decision) for each in views],
        [Opinion(s.model, s.decision, s.label) for s in Shadows(log.db).of(inspection.id)],
        GoodPart(good.key, good.time, good.correction is not None) if good else None,
    )
