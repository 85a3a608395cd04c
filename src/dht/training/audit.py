"""`dht audit`: the quick checks, and labels that a cross-validated model disagrees with."""

import os
from dataclasses import dataclass, replace

from dht.core.options import Options
from dht.data.audit import Finding, quick_checks
from dht.data.copies import parts
from dht.data.survey import survey
from dht.evaluation.evaluation import Evaluation
from dht.training import pipeline


@dataclass(frozen=True)
class Audit:
    findings: list[Finding]
    validation: Evaluation | None  # None where the data cannot be trained on


def audit(data: str | os.PathLike[str], options: Options, *, quick: bool = False) -> Audit:
    dataset = pipeline.read(data, options)
    pictures, broken = survey(dataset.samples)
    pictures.sort(key=lambda picture: picture.sample.split == "test")
    train = [picture for picture in pictures if picture.sample.split != "test"] or pictures
    if not pictures:
        return Audit([Finding("broken", message) for message in broken], None)
    findings = quick_checks(pictures, parts(train), broken)
    if quick or len({p.sample.label for p in pictures}) < 2 or len({p.depth for p in pictures}) > 1:
        return Audit(findings, None)
    # Test labels can be wrong too, and this model is not kept.
    samples = [replace(picture.sample, split=None) for picture in pictures]
    return Audit(findings, pipeline.run(replace(dataset, samples=samples), options).validation)
