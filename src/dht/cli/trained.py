"""Runs a training, and says what came of it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import dht
from dht.cli import options, output
from dht.core.errors import DHTError

if TYPE_CHECKING:
    from dht.training.pipeline import Outcome


def train_and_report(
    data: Path, out: Path, report: Path | None, old: Path | None = None, **given: Any
) -> None:
    from dht.core.options import Options

    chosen = Options.of(**given)
    inputs = data, chosen.corrections, chosen.weights
    options.check_output(out, *inputs)
    if report:
        options.check_output(report, out, *inputs)
    earlier = dht.load(old) if old else None
    if not data.exists():  # before torch, which is slow to import
        raise DHTError(f"{data} does not exist. Name a folder of images, or a labels file.")

    from dht.evaluation.html import write_report
    from dht.evaluation.wording import verdict
    from dht.training import devices, pipeline

    outcome = pipeline.run(pipeline.read(data, chosen), chosen)
    if devices.rank():
        return
    model, shown = outcome.model, outcome.test or outcome.validation
    model.save(out)
    output.say(*verdict(outcome.validation.metrics, model.manifest))
    if outcome.test:
        output.say("", *verdict(outcome.test.metrics, model.manifest))
    if earlier:
        _compare(earlier, outcome)
    output.say("", f"Model: {out}")
    if report:
        write_report(report, f"Training of {out.name}", shown, outcome.findings, model)
        output.say(f"Report: {report}")


def _compare(earlier: "dht.Model", outcome: "Outcome") -> None:
    from dht.evaluation.comparison import compare

    rows = compare(earlier, outcome.test or outcome.validation, outcome.validation)
    output.say("", "On images that neither model was trained on:")
    output.table(rows)
