"""How a model scored the images that it was not fitted to. With these, other limits can be tried
without running the network."""

from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
from pydantic import BaseModel

from dht.core import progress
from dht.core.errors import ImageError
from dht.core.metrics import RegionMetrics, Status, Verdict
from dht.core.regions import Region
from dht.core.result import Prediction
from dht.core.sample import Sample
from dht.data.audit import Finding
from dht.data.decode import decode
from dht.evaluation.evaluation import Evaluation, decisive
from dht.evaluation.verdict import verdict
from dht.runtime.judge import result_of
from dht.runtime.manifest import Scores
from dht.runtime.model import Model


class Scored(BaseModel):
    sample: Sample
    part: int
    scores: Scores | None  # None for an image that the model refused
    drawn: list[Region] = []
    probabilities: list[float] = []
    error: str | None = None

    def under(self, model: Model) -> Prediction:
        name, manifest = str(self.sample.path), model.manifest
        if self.scores is None:
            return Prediction.failed(name, self.error or "")
        return result_of(manifest, model.rule, name, self.scores, np.array(self.probabilities))


class Side(BaseModel):
    scope: str
    rows: list[Scored]
    trained_on: int = 0
    regions: RegionMetrics | None = None

    def under(self, model: Model) -> Evaluation:
        return Evaluation(
            model,
            self.scope,
            [row.sample for row in self.rows],
            [row.under(model) for row in self.rows],
            np.array([row.part for row in self.rows], int),
            self.trained_on,
            drawn=[row.drawn for row in self.rows],
            regions=self.regions,
        )


class HeldOutScores(BaseModel):
    """Paths are as they were at training, in `root`. A model from elsewhere has none."""

    root: Path | None
    validation: Side
    test: Side | None = None
    findings: list[Finding] = []

    @classmethod
    def of_training(
        cls, root: Path, validation: Evaluation, test: Evaluation | None, findings: list[Finding]
    ) -> HeldOutScores:
        held = validation.model.manifest.held_out
        rows = [
            Scored(
                sample=sample,
                part=each.part,
                scores=each.scores,
                drawn=each.drawn,
                probabilities=list((result.probabilities or {}).values()),
            )
            for sample, result, each in zip(
                validation.samples, validation.predictions, held, strict=True
            )
        ]
        side = Side(scope=validation.scope, rows=rows, regions=validation.regions)
        return cls(
            root=root, validation=side, test=_measured(test) if test else None, findings=findings
        )

    @classmethod
    def of_file(cls, model: Model) -> HeldOutScores:
        """The file has the scores of the cross-validation, and neither names nor probabilities."""
        manifest = model.manifest
        rows = [
            Scored(
                sample=Sample(Path(), each.label),
                part=each.part,
                scores=each.scores,
                drawn=each.drawn,
                probabilities=[
                    each.scores.confidence * (name == each.scores.label) for name in manifest.labels
                ],
            )
            for each in manifest.held_out
        ]
        scope = f"{manifest.settings.data.validation}, by part"
        findings = [
            Finding(each.kind, each.message, [[str(number)] for number in range(each.files)])
            for each in manifest.settings.data.findings
        ]
        return cls(root=None, validation=Side(scope=scope, rows=rows), findings=findings)

    def sides(self, model: Model) -> tuple[Evaluation, Evaluation | None]:
        return self.validation.under(model), self.test.under(model) if self.test else None

    def decisive(self, model: Model) -> Evaluation:
        return decisive(*self.sides(model), self.findings)

    def verdict(self, evaluation: Evaluation) -> Verdict:
        """A model from elsewhere has only the figures of its test split. They count too."""
        manifest = evaluation.model.manifest
        verdicts = [evaluation.verdict]
        test = manifest.metrics.get("test") if self.root is None else None
        if test and ("escapes_of" in test or manifest.good is None):  # release 0.2 stored less
            verdicts.append(verdict(test, manifest))
        return max(verdicts, key=lambda each: get_args(Status).index(each["status"]))

    def place(self, path: Path, root: Path) -> Path:
        """Where an image is now, if the whole folder has been moved to `root`."""
        is_ours = self.root and self.root != root and path.is_relative_to(self.root)
        return root / path.relative_to(self.root or "") if is_ours else path

    def moved_to(self, root: Path) -> HeldOutScores:
        if self.root in (None, root):
            return self
        moved = self.model_copy(deep=True, update={"root": root})
        for row in [*moved.validation.rows, *(moved.test.rows if moved.test else ())]:
            row.sample = replace(row.sample, path=self.place(row.sample.path, root))
        for files in (files for finding in moved.findings for files in finding.files):
            files[:] = [str(self.place(Path(file), root)) for file in files]
        return moved


def _measured(test: Evaluation) -> Side:
    rows = []
    drawings = test.drawn or [[]] * len(test.samples)
    facts = zip(test.samples, test.parts.tolist(), drawings, strict=True)
    for sample, part, drawn in progress.track(facts, len(test.samples), "Scoring the test split"):
        row = Scored(sample=sample, part=part, scores=None, drawn=drawn)
        try:
            row.scores, outputs = test.model.measure(
                decode(sample.path), str(sample.path), "latency", "f32"
            )
            row.probabilities = outputs["probabilities"].tolist()
        except ImageError as error:
            row.error = str(error)
        rows.append(row)
    return Side(scope=test.scope, rows=rows, trained_on=test.trained_on, regions=test.regions)
