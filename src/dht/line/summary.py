"""How the line is doing: recent results, yield and alerts."""

import math
from typing import TypedDict

from dht.core.result import DECISIONS, Decision
from dht.data.names import key
from dht.line.inspector import Inspector
from dht.line.labels import means_good, resolve
from dht.line.product import LiveModel
from dht.store.inspections import Tally
from dht.store.log import Log
from dht.store.records import EventKind, InspectionRecord, legible, timestamp

WINDOW, BASELINE, LEAST = 200, 1000, 30  # results
TOO_MANY = 0.1  # a share of unfamiliar images or errors; training aims at 0.02 unfamiliar
SHIFT, SIGMAS = 0.1, 4  # a class's share must move by both
DAY, LATE = 86_400, 60  # seconds that an event is shown for, and until a delivery is late
EVENTS: dict[EventKind, str] = {
    "missed": "Pictures that got no result",
    "unsorted": "Judged pictures that could not be sorted",
    "camera": "Camera faults",
    "plc": "Parts whose logged decision did not reach the PLC",
}


class ModelStatus(TypedDict):
    product: str
    model: str
    classes: list[str]
    good: str | None
    provisional: bool
    notice: str | None  # why it is provisional
    max_escape: float
    escape_bound: float | None  # the escape rate that the training data supports
    defects_needed: int | None
    good_passed: float | None


Summary = TypedDict(  # "yield" is a keyword
    "Summary",
    {
        "log": str,
        "product": str,
        "model": str,
        "provisional": bool,
        "status": ModelStatus,
        "classes": list[str],
        "decisions": dict[Decision, int],
        "yield": float | None,
        "awaiting": int,
        "passes_checked": int,
        "escapes_found": int,
        "missed": int,
        "alerts": list[str],
        "recent": list[InspectionRecord],
    },
)


def status_of(live: LiveModel) -> ModelStatus:
    model, outlook = live.model, live.outlook
    return {
        "product": legible(live.product),
        "model": model.hash,
        "classes": model.classes,
        "good": model.good,
        "provisional": live.provisional is not None,
        "notice": live.provisional,
        "max_escape": model.manifest.thresholds[-1].limits.max_escape,
        "escape_bound": outlook.escapes["bound"] if outlook else None,
        "defects_needed": outlook.defects_needed if outlook else None,
        "good_passed": outlook.good_passed if outlook else None,
    }


def summary(inspector: Inspector, live: LiveModel) -> Summary:
    log, model, status = inspector.log, live.model, status_of(live)
    recent, baseline = log.inspections.tallies(model.hash, WINDOW, BASELINE)
    checked = log.answers.on_passes()
    offered = model.classes if len(model.classes) > 1 else model.manifest.labels  # with ANOMALY
    answered = (resolve(label, model.manifest) for label in log.answers.labels())
    alerts = [*inspector.troubles(), *_losses(log), *_excesses(recent), *_shifts(recent, baseline)]
    return {
        "log": log.identity,
        "product": status["product"],
        "model": model.hash,
        "provisional": status["provisional"],
        "status": status,
        "classes": list(dict.fromkeys([*offered, *answered])),
        "decisions": {name: recent.decisions[name] for name in DECISIONS},
        "yield": recent.decisions["pass"] / recent.total if recent.total else None,
        "awaiting": log.inspections.count_awaiting(),
        "passes_checked": checked.total(),
        "escapes_found": sum(
            count
            for (label, answer), count in checked.items()
            if key(answer) != key(label) and not means_good(answer, model.manifest)
        ),
        "missed": log.events.count("missed"),
        "alerts": [legible(alert) for alert in alerts],
        "recent": [each.to_dict() for each in log.inspections.latest(model.hash, 12)],
    }


def _losses(log: Log) -> list[str]:
    alerts = [
        f"{what} in the last 24 hours: {count:,}. The last: {last.message}"
        for kind, what in EVENTS.items()
        if (count := log.events.count(kind, timestamp(DAY))) and (last := log.events.last(kind))
    ]
    return alerts + [
        f"Results from {each.source} that have yet to reach '{each.sink}': {each.count:,}."
        for each in log.deliveries.backlogs()
        if each.since < timestamp(LATE)
    ]


def _excesses(recent: Tally) -> list[str]:
    unlike = "are unlike those trained on. Check the camera, the light and the product"
    counts = {unlike: recent.unfamiliar, "could not be judged": recent.decisions["error"]}
    return [
        f"{count / recent.total:.0%} of the last {recent.total} images {what}."
        for what, count in counts.items()
        if recent.total >= LEAST and count > max(TOO_MANY * recent.total, 5)
    ]


def _shifts(now: Tally, then: Tally) -> list[str]:
    if min(now.total, then.total) < LEAST:
        return []
    alerts = []
    for label in sorted(filter(None, now.labels | then.labels)):
        share, before = now.labels[label] / now.total, then.labels[label] / then.total
        both = (now.labels[label] + then.labels[label]) / (now.total + then.total)
        noise = math.sqrt(both * (1 - both) * (1 / now.total + 1 / then.total))
        if abs(share - before) > max(SHIFT, SIGMAS * noise):
            alerts.append(f"'{label}' went from {before:.0%} to {share:.0%} of the images.")
    return alerts
