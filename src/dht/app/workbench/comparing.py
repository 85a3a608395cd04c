"""Two of the folder's models, on the labelled images that neither was fitted to."""

from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from dht.app.workbench.tiles import answered_folder
from dht.app.workbench.versions import Versions
from dht.core.errors import DHTError
from dht.core.sample import Dataset
from dht.data.survey import survey
from dht.evaluation.comparison import SCOPE, Change, Comparison, compare_held_out
from dht.evaluation.evaluation import evaluate_pictures
from dht.evaluation.leaks import seen_among
from dht.evaluation.tables import Table
from dht.evaluation.wording import TEST_SPLIT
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

    @classmethod
    def of(cls, comparison: Comparison) -> "Compared":
        return cls(
            time=now(),
            verdict=comparison.verdict,
            headline=comparison.headline,
            causes=list(comparison.causes()),
            basis=comparison.basis,
            legend=comparison.legend,
            totals=comparison.totals(),
            by_class=comparison.by_class(),
        )


def file_name(old: int) -> str:
    """In the new model's folder."""
    return f"against-{old}.json"


def compare(versions: Versions, old: int, new: int, dataset: Dataset) -> Compared:
    """The new model is judged by its held-out scores, and on whatever it has never seen. The labels
    are today's."""
    model, held = versions.model(new), versions.scores(new)
    pictures = survey(dataset.samples)[0]
    seen = seen_among(pictures, model.manifest.trained_on)
    fresh = [picture for picture in pictures if picture.sample.path not in seen]
    today = {
        picture.sample.path: picture.sample for picture in pictures if picture.sample.path in seen
    }

    validation, answered = held.validation.under(model), answered_folder()
    for sample in validation.samples:
        if sample.path.resolve().is_relative_to(answered) and sample.path.is_file():
            today[sample.path] = sample
    rows = [row for row, sample in enumerate(validation.samples) if sample.path in today]
    validation = replace(
        validation,
        samples=[today[validation.samples[row].path] for row in rows],
        predictions=[validation.predictions[row] for row in rows],
        parts=validation.parts[np.array(rows, int)],
    )
    test = evaluate_pictures(model, fresh, TEST_SPLIT) if fresh else None
    comparison = (rows or test) and compare_held_out(versions.model(old), validation, test, [])
    if not comparison:
        raise DHTError(
            f"there are no {SCOPE}. Label parts that model {old} has not seen, and compare again."
        )
    return Compared.of(comparison)
