"""Commands that judge or describe a model."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import dht
from dht.cli import options, output
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.presets import PRESETS

WORSE = 3  # the exit status of `compare`


def evaluate(
    model: options.ModelPath,
    data: options.Data,
    as_json: options.AsJson = False,
    report: options.Report = None,
    good_only: options.GoodOnly = False,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Score a model on DATA's test split, or else on all of it."""
    from dht.evaluation.evaluation import evaluate_data

    if report:
        options.check_output(report, model, data)
    evaluation = evaluate_data(dht.load(model, engine, device), data, good_only=good_only)
    if as_json:
        print(json.dumps(evaluation.to_dict()))
        if evaluation.trained_on:
            progress.note(f"warning: {evaluation.trained_on:,} of these images were trained on.")
    else:
        output.show_evaluation(evaluation)
    if report:
        from dht.evaluation.html import write_report

        write_report(report, f"Evaluation of {model.name}", evaluation)
        progress.note(f"Report: {report}")


def compare(
    old: Annotated[Path, Argument(metavar="OLD", description="The model in service.")],
    new: Annotated[Path, Argument(metavar="NEW", description="The model that would replace it.")],
    data: options.Data,
    as_json: options.AsJson = False,
    report: options.Report = None,
    good_only: options.GoodOnly = False,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Compare two models, class by class. Exit with 3 if NEW is worse."""
    from dht.evaluation.comparison import compare_on_data
    from dht.evaluation.wording import blind_spot

    if report:
        options.check_output(report, old, new, data)
    before, after = (dht.load(path, engine, device) for path in (old, new))
    comparison = compare_on_data(before, after, data, good_only)
    if as_json:
        print(json.dumps(comparison.to_dict()))
    else:
        output.show_comparison(comparison)
        output.say(*blind_spot(comparison.new.metrics))
    if report:
        from dht.evaluation.html import write_report

        title = f"Comparison of {new.name} with {old.name}"
        write_report(report, title, comparison.new, comparison=comparison)
        progress.note(f"Report: {report}")
    if comparison.verdict == "worse":
        raise Exit(WORSE)


def thresholds(
    model: options.ModelPath,
    max_escape: options.MaxEscape = None,
    max_overkill: options.MaxOverkill = None,
    min_confidence: Annotated[
        float | None,
        Option(description="Least to tolerate a region; with no good class, to reject."),
    ] = None,
    max_novelty: Annotated[
        float | None, Option(description="Above this, review; 1 by default.")
    ] = None,
    out: options.OtherModel = None,
) -> None:
    """Show the decision thresholds, or change them without retraining."""
    from dht.evaluation.wording import caveats, promise, tolerated

    loaded = dht.load(model)
    asked = options.limits(max_escape, max_overkill)
    asked |= {"min_confidence": min_confidence, "max_novelty": max_novelty}
    if is_changed := any(value not in (None, {}) for value in asked.values()):
        loaded = loaded.with_limits(**asked)
    if is_changed or out:
        options.check_output(out or model)
        loaded.save(out or model)
    output.say(*promise(loaded.manifest), *caveats(loaded.manifest), "", "History, oldest first:")
    for each in loaded.manifest.thresholds:
        named = (f"{name} {value}" for name, value in each.limits if value and name != "tolerances")
        output.say(f"{each.time}  {', '.join(named)}")
        output.say(*(f"  {line}" for line in tolerated(each.limits.tolerances)))


def info(
    name: Annotated[str, Argument(metavar="MODEL|PRESET", description="A .dht file, or a preset.")],
    as_json: options.AsJson = False,
) -> None:
    """Describe a model or a preset: classes, input, stages, parameters, MACs."""
    from dht.evaluation import checks, tables, wording

    details: dict[str, object]
    if name in PRESETS and not Path(name).is_file():
        from dht.models.cost import cost

        parameters, macs = cost(dht.create_model(name, pretrained=False))
        facts = {"preset": name, "input": "224x224x3"} | tables.cost_in_words(parameters, macs)
        details, paragraphs = {"parameters": parameters, "macs": macs}, []
    elif not Path(name).exists():
        raise DHTError(f"{name} is neither a file nor a preset ({', '.join(PRESETS)}).")
    else:
        manifest = (loaded := dht.load(name)).manifest
        facts, details = tables.facts_of(loaded), _details(loaded)
        paragraphs = [
            [*wording.promise(manifest), *wording.caveats(manifest)],
            checks.summary(manifest),
            checks.advice(manifest.checks),
        ]
    stages = _stages(facts["preset"])
    if as_json:
        named = {key: facts[key] for key in ("preset", "input")}
        print(json.dumps({**named, **details, "stages": stages}))
        return
    output.say(*(f"{key:<12}{value}" for key, value in facts.items()))
    if stages:
        output.show_tables([list(stages[0]), *(list(stage.values()) for stage in stages)])
    for lines in filter(None, paragraphs):
        output.say("", *lines)


def _details(model: dht.Model) -> dict[str, object]:
    from dht.runtime.outlook import outlook

    manifest, figures = model.manifest, outlook(model.manifest)
    details = manifest.model_dump(mode="json", exclude={"held_out", "trained_on"})
    if curve := manifest.checks.detection:
        details["checks"]["detection"]["smallest_caught"] = [
            {"contrast": contrast, "size_px": size}
            for contrast, size in curve.smallest_caught().items()
        ]
    return details | {
        "parameters": manifest.settings.parameters,
        "macs": manifest.settings.macs,
        "hash": model.hash,
        "provisional": bool(figures and figures.provisional),
        "supported_escape_rate": figures.escapes["bound"]
        if figures and figures.escapes["parts"]
        else None,
        "defects_needed": figures.defects_needed if figures else 0,
        "outlook": figures and asdict(figures),
    }


def _stages(preset: str) -> list[dict[str, int]]:
    """None are known of a backbone from timm."""
    if (arch := PRESETS.get(preset)) is None:
        return []
    return [
        {"stage": index + 1, "stride": 4 << index, "blocks": blocks}
        | {"channels": channels, "heads": arch.heads[index]}
        for index, (blocks, channels) in enumerate(zip(arch.depths, arch.channels, strict=True))
    ]
