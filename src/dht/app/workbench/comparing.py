"""Two of the folder's models, on the labelled images that neither was fitted to."""

from pathlib import Path

from pydantic import BaseModel

from dht.app.workbench.versions import Versions
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.result import Prediction
from dht.core.sample import Sample
from dht.data import copies
from dht.data.survey import Picture, survey
from dht.evaluation.comparison import SCOPE, Change, Comparison
from dht.evaluation.evaluation import Evaluation
from dht.evaluation.leaks import seen_among
from dht.evaluation.tables import Table
from dht.runtime.manifest import now


class Compared(BaseModel):
    time: str
    verdict: Change
    headline: str
    causes: list[str]
    basis: str
    legend: str
    totals: Table
    by_class: Table


def file_name(old: int) -> str:
    """In the new model's folder."""
    return f"against-{old}.json"


def _unfitted(
    versions: Versions, number: int, pictures: list[Picture]
) -> dict[Path, Prediction | None]:
    """The images that can test a model: by their result in cross-validation, or by None where it
    has never seen the part."""
    model = versions.model(number)
    trained, held = set(model.manifest.trained_on), versions.scores(number).validation.rows
    seen = seen_among(pictures, trained)
    unchanged = {picture.sample.path for picture in pictures if picture.digest in trained}
    validated = {row.sample.path: row.under(model) for row in held if row.sample.path in unchanged}
    return {p.sample.path: None for p in pictures if p.sample.path not in seen} | validated


def compare(versions: Versions, old: int, new: int, samples: list[Sample]) -> Compared:
    """`samples` have today's labels, which also count where a model was trained on others."""
    pictures, broken = survey(samples)
    sides = {number: _unfitted(versions, number, pictures) for number in (old, new)}
    fair = [p for p in pictures if p.sample.path in sides[old] and p.sample.path in sides[new]]
    if not fair:
        raise DHTError(f"there are no {SCOPE}. Label some new parts, and compare again.")
    samples, parts = [picture.sample for picture in fair], copies.parts(fair)

    def evaluation(number: int) -> Evaluation:
        model, known = versions.model(number), sides[number]
        fresh = [sample.path for sample in samples if known[sample.path] is None]
        scored = progress.track(model.stream(fresh), len(fresh), f"Scoring with model {number}")
        results = [known[sample.path] or next(scored) for sample in samples]
        return Evaluation(model, SCOPE, samples, results, parts, broken=broken).with_drawings(fair)

    comparison = Comparison(evaluation(old), evaluation(new), len(pictures) - len(fair))
    validated = sum(any(side[sample.path] for side in sides.values()) for sample in samples)
    basis, (head, before, after) = comparison.basis, comparison.totals()
    if validated:
        basis += f" For {validated:,} of them, a model's result is that of its cross-validation."
    return Compared(
        time=now(),
        verdict=comparison.verdict,
        headline=comparison.headline,
        causes=list(comparison.causes()),
        basis=basis,
        legend=comparison.legend,
        totals=[head, [f"Model {old}", *before[1:]], [f"Model {new}", *after[1:]]],
        by_class=comparison.by_class(),
    )
