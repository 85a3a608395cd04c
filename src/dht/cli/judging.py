"""Commands that judge or describe a model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import dht
from dht.cli import options, output
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.presets import HEAD_DIM, PRESETS

if TYPE_CHECKING:
    pass


def evaluate(
    model: options.ModelPath,
    data: options.Data,
    as_json: options.AsJson = False,
    report: options.Report = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Score a model on DATA's test split, or else on all of it."""
    from dht.evaluation.evaluation import evaluate_data

    if report:
        options.check_output(report, model, data)
    loaded = dht.load(model, engine, device)
    evaluation = evaluate_data(loaded, data)
    if as_json:
        print(json.dumps(evaluation.metrics))
        if evaluation.trained_on:
            progress.note(f"warning: {evaluation.trained_on:,} of these images were trained on.")
    else:
        output.show_evaluation(evaluation.metrics, loaded.manifest)
    if report:
        from dht.evaluation.html import write_report

        write_report(report, f"Evaluation of {model.name}", evaluation)
        progress.note(f"Report: {report}")


def thresholds(
    model: options.ModelPath,
    max_escape: options.MaxEscape = None,
    max_overkill: options.MaxOverkill = None,
    min_confidence: Annotated[
        float | None, Option(help="With no good class: least to reject.")
    ] = None,
    max_novelty: Annotated[float | None, Option(help="Above this, review; 1 by default.")] = None,
    out: Annotated[Path | None, Option(help="Write here, and leave MODEL as it is.")] = None,
) -> None:
    """Show the decision thresholds, or change them without retraining."""
    from dht.evaluation.wording import promise

    loaded = dht.load(model)
    asked = options.limits(max_escape, max_overkill)
    asked |= {"min_confidence": min_confidence, "max_novelty": max_novelty}
    if is_changed := any(value not in (None, {}) for value in asked.values()):
        loaded = loaded.with_limits(**asked)
    if is_changed or out:
        options.check_output(out or model)
        loaded.save(out or model)
    output.say(*promise(loaded.manifest), "", "History, oldest first:")
    for each in loaded.manifest.thresholds:
        limits = ", ".join(f"{name} {value}" for name, value in each.limits if value)
        output.say(f"{each.time}  {limits}")


def info(
    name: Annotated[
        str, Argument(metavar="MODEL|PRESET", help="A .dht file; nano, tiny or paper.")
    ],
    as_json: options.AsJson = False,
) -> None:
    """Describe a model or a preset: classes, input, stages, parameters, MACs."""
    from dht.evaluation.wording import cost_in_words, facts_of, promise

    if name in PRESETS and not Path(name).is_file():
        from dht.models.cost import cost

        parameters, macs = cost(dht.create_model(name, pretrained=False), 224, 224)
        facts, lines = {"preset": name, "input": "224x224x3"} | cost_in_words(parameters, macs), []
        details: dict[str, Any] = {"parameters": parameters, "macs": macs}
    elif not Path(name).exists():
        raise DHTError(f"{name} is neither a file nor a preset ({', '.join(PRESETS)}).")
    else:
        loaded = dht.load(name)
        facts, lines = facts_of(loaded), promise(loaded.manifest)
        details = loaded.manifest.model_dump(mode="json", exclude={"held_out", "trained_on"})
        details |= {key: details["settings"][key] for key in ("parameters", "macs")}
        details["hash"] = loaded.hash
    arch = PRESETS[facts["preset"]]
    stages = [
        {"stage": index + 1, "stride": 4 << index, "blocks": blocks}
        | {"channels": channels, "heads": channels // HEAD_DIM}
        for index, (blocks, channels) in enumerate(zip(arch.depths, arch.channels, strict=True))
    ]
    if as_json:
        print(
            json.dumps(
                {key: facts[key] for key in ("preset", "input")} | details | {"stages": stages}
            )
        )
        return
    output.say(*(f"{key:<12}{value}" for key, value in facts.items()), *lines, "")
    output.table([list(stages[0]), *(list(stage.values()) for stage in stages)])
