"""What a model's limits, or other ones, do to its held-out images."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from dht.app.workbench.errors import BadInputError
from dht.app.workbench.tiles import Tile
from dht.app.workbench.versions import Figures
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.metrics import Verdict
from dht.core.regions import Region
from dht.core.result import DECISIONS, Decision
from dht.core.tolerances import Tolerances
from dht.data.names import match
from dht.evaluation.evaluation import Evaluation
from dht.runtime.manifest import Limits
from dht.runtime.model import Model
from dht.runtime.thresholds import checked_tolerances, fit_thresholds, revised

SHOWN, BINS = 60, 48


class Part(BaseModel):
    image: Tile | None  # None where it is no longer to be had
    truth: str
    label: str | None
    was: Decision  # under the saved limits
    decision: Decision
    reason: str
    regions: list[Region]


class Parts(BaseModel):
    count: int
    first: list[Part]


class ClassRow(BaseModel):
    label: str
    is_good: bool
    decisions: dict[Decision, int]  # images


class Histogram(BaseModel):
    """Of the defect score."""

    low: float
    high: float
    good: list[int]
    defects: list[int]
    pass_below: float | None
    reject_above: float


class Judgement(BaseModel):
    verdict: Verdict
    figures: Figures
    saved: Figures
    by_class: list[ClassRow]
    histogram: Histogram | None
    parts: dict[str, Parts]  # changed, escapes, overkill, review and mistakes


def with_limits(model: Model, limits: Limits) -> Model:
    """Under just these. `Model.with_limits` would keep a class's own limit that they leave out."""
    manifest = model.manifest
    if limits == manifest.thresholds[-1].limits:
        return model
    try:
        tolerances = checked_tolerances(limits.tolerances, manifest) or Tolerances()
        asked = dict(limits) | {"tolerances": tolerances}
        fitted = fit_thresholds(manifest, revised(Limits(), model.classes, model.good, **asked))
    except DHTError as error:
        raise BadInputError(str(error)) from error
    return model.with_manifest(thresholds=[*manifest.thresholds, fitted])


def carried_over(old: Model, new: Model) -> Model:
    """The new model under the old one's limits, as far as it can take them."""
    limits = old.manifest.thresholds[-1].limits
    rates, defects = limits.max_escape_of, [each for each in new.classes if each != new.good]
    own = {known: rate for name, rate in rates.items() if (known := match(name, new.classes))}
    # A class that is gone may have been renamed or merged. Its parts must not pass more easily.
    heirs = [each for each in defects if not match(each, old.classes)] or defects
    for name, rate in rates.items():
        if rate < limits.max_escape and not match(name, new.classes):
            own |= {each: min(rate, own.get(each, rate)) for each in heirs}
            progress.note(
                f"The class '{name}' was not carried over, so its escape limit now holds for: "
                f"{', '.join(heirs) or 'no class'}."
            )
    limits = limits.model_copy(update={"max_escape_of": own})
    try:
        return with_limits(new, limits)
    except BadInputError as error:
        progress.note(f"The tolerances were not carried over, so no defect is tolerated: {error}")
        return with_limits(new, limits.model_copy(update={"tolerances": Tolerances()}))


def judgement(
    saved: Evaluation,
    tried: Evaluation,
    verdict: Verdict,
    tile: Callable[[Path], Tile | None],
    shown: int = SHOWN,
) -> Judgement:
    """Both evaluations are of the same images."""
    results, rows = tried.predictions, range(len(tried.samples))

    def parts(chosen: Sequence[int]) -> Parts:
        first = [
            Part(
                image=tile(tried.samples[row].path),
                truth=tried.truth[row],
                label=results[row].label,
                was=saved.predictions[row].decision,
                decision=results[row].decision,
                reason=results[row].reason,
                regions=results[row].regions,
            )
            for row in chosen[:shown]
        ]
        return Parts(count=len(chosen), first=first)

    changed = [row for row in rows if results[row].decision != saved.predictions[row].decision]
    counts = Counter(zip(tried.truth, (result.decision for result in results), strict=True))
    return Judgement(
        verdict=verdict,
        figures=Figures.of(tried),
        saved=Figures.of(saved),
        by_class=[
            ClassRow(
                label=name,
                is_good=name == tried.good,
                decisions={each: counts[name, each] for each in DECISIONS},
            )
            for name in sorted(set(tried.truth), key=lambda name: (name != tried.good, name))
        ],
        histogram=_histogram(tried),
        parts={
            "changed": parts(sorted(changed, key=lambda row: results[row].decision != "pass")),
            "escapes": parts(_escapes(tried)),
            "overkill": parts(_overkill(tried)),
            "review": parts([row for row in rows if results[row].decision == "review"]),
            "mistakes": parts(tried.mistakes),
        },
    )


def _escapes(e: Evaluation) -> list[int]:
    return [r for r in e.worst() if e.predictions[r].decision == "pass" and not e.is_acceptable[r]]


def _overkill(e: Evaluation) -> list[int]:
    return [r for r in e.worst() if e.predictions[r].decision == "reject" and e.truth[r] == e.good]


def _histogram(evaluation: Evaluation) -> Histogram | None:
    scores = np.array([result.defect_score for result in evaluation.predictions], float)
    is_good = np.array([truth == evaluation.good for truth in evaluation.truth], bool)
    if not (is_scored := np.isfinite(scores)).any():
        return None
    thresholds = evaluation.model.manifest.thresholds[-1]
    low, high = np.quantile(scores[is_scored], (0.01, 0.99)).tolist()
    margin = max(0.1 * (high - low), 0.5)
    low, high = min(low, 0) - margin, max(high, 0) + margin
    good, defects = (
        np.histogram(scores[is_scored & side].clip(low, high), BINS, (low, high))[0].tolist()
        for side in (is_good, ~is_good)
    )
    return Histogram(
        low=low,
        high=high,
        good=good,
        defects=defects,
        pass_below=thresholds.pass_below,
        reject_above=thresholds.reject_above,
    )
