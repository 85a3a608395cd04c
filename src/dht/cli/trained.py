"""Runs a training, and says what came of it."""

from dataclasses import replace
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

    from dht.training import devices, pipeline

    outcome = pipeline.run(pipeline.read(data, chosen), chosen)
    if not devices.rank():
        outcome.model.save(out)
        announce(outcome, out, report, earlier)


def announce(outcome: Outcome, out: Path, report: Path | None, old: dht.Model | None) -> None:
    from dht.evaluation import checks
    from dht.evaluation.comparison import compare_held_out
    from dht.evaluation.evaluation import decisive
    from dht.evaluation.html import write_report

    model, test, findings = outcome.model, outcome.test, outcome.findings
    validation = replace(outcome.validation, model=model)
    shown = replace(decisive(validation, test, findings), model=model)
    output.show_verdict(shown)
    output.show_results(validation)
    if test:
        output.show_results(test.given(findings))
    if lines := checks.summary(model.manifest):
        output.say("", *lines)
    comparison = compare_held_out(old, validation, test, findings) if old else None
    if comparison:
        output.say("")
        output.show_comparison(comparison)
    elif old:
        output.say("", "No comparison: the old model was trained on every held-out part.")
    output.say("", f"Model: {out}")
    if report:
        title = f"Training of {out.name}"
        other = test and (test.given(findings) if shown.leaked else validation)
        write_report(report, title, shown, findings, comparison=comparison, beside=other)
        output.say(f"Report: {report}")
    if lines := checks.advice(model.manifest.checks):
        output.say("", *lines)
