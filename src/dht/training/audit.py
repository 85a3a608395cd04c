"""`dht audit`: the quick checks, what training would refuse, and labels that look wrong."""

import os
from dataclasses import dataclass, replace

from dht.core.errors import DHTError
from dht.core.options import Options
from dht.core.sample import Dataset
from dht.data.audit import Finding, left_out, quick_checks
from dht.data.copies import parts
from dht.data.survey import Picture, survey
from dht.evaluation.evaluation import Evaluation
from dht.training import pipeline
from dht.training.intake import take_in
from dht.training.sizes import Canvases


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    validation: Evaluation | None  # None where no model was fitted


def audit(data: str | os.PathLike[str], options: Options, *, quick: bool = False) -> Audit:
    dataset = pipeline.read(data, options)
    pictures, findings = _checked(dataset, options)
    findings += left_out(dataset.unlabelled)
    if quick or any(finding.kind in ("refused", "depth") for finding in findings):
        return Audit(findings, None)
    # Test labels can be wrong too, and this model is not kept. It has no need of drawings.
    samples = [replace(picture.sample, split=None, annotations=()) for picture in pictures]
    return Audit(findings, pipeline.run(replace(dataset, samples=samples), options).validation)


def _checked(dataset: Dataset, options: Options) -> tuple[list[Picture], list[Finding]]:
    """Takes training's own first steps, so that the two cannot disagree."""
    try:
        intake = take_in(dataset, options)
        Canvases(intake.labelled.pictures, options.roi)
    except DHTError as error:
        refusal = Finding("refused", f"Training would stop: {error}")
    else:
        return [*intake.labelled.pictures, *intake.test], intake.findings
    pictures, broken = survey(dataset.samples)
    if not pictures:
        return [], [refusal, *(Finding("broken", message) for message in broken)]
    pictures.sort(key=lambda picture: picture.sample.split == "test")
    train = [picture for picture in pictures if picture.sample.split != "test"] or pictures
    return pictures, [refusal, *quick_checks(pictures, parts(train), broken)]
