"""A new model beside the one that it would replace."""

import numpy as np

from dht.data.survey import survey
from dht.evaluation.evaluation import Evaluation
from dht.evaluation.wording import percent
from dht.runtime.model import Model


def compare(earlier: Model, *evaluations: Evaluation) -> list[list[str]]:
    """A table, on the new model's held-out images less those that `earlier` was trained on."""
    new = {
        s: (t, p)
        for e in evaluations
        for s, t, p in zip(e.samples, e.truth, e.predictions, strict=True)
    }
    seen = set(earlier.manifest.trained_on)
    samples = [picture.sample for picture in survey(list(new))[0] if picture.digest not in seen]
    truth = np.array([new[sample][0] for sample in samples], str)
    is_defect = truth != evaluations[0].model.good
    rows = [["model", "images", "accuracy", "escapes", "overkill", "to review"]]
    for name, results in (
        (f"old ({earlier.hash[:8]})", earlier.predict(sample.path for sample in samples)),
        ("new", [new[sample][1] for sample in samples]),
    ):
        right = [result.label == label for result, label in zip(results, truth, strict=True)]
        decisions = np.array([result.decision for result in results], str)
        counts = (
            (decisions == "pass") & is_defect,
            (decisions == "reject") & ~is_defect,
            decisions == "review",
        )
        accuracy = percent(float(np.mean(right)) if right else None)
        rows.append([name, str(len(samples)), accuracy, *(str(each.sum()) for each in counts)])
    return rows
