"""Commands that use a trained model."""

import json
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import dht
from dht import progress
from dht.cli import options, output
from dht.errors import DHTError
from dht.presets import HEAD_DIM, PRESETS

if TYPE_CHECKING:
    from dht.runtime.decisions import Prediction


def _print_all(results: Iterable["Prediction"], write: Callable[["Prediction"], None]) -> None:
    count = errors = 0
    for result in results:
        write(result)
        count, errors = count + 1, errors + bool(result.error)
    if not count:
        raise DHTError("there is no image under those paths.")
    if errors:
        progress.note(f"error: {errors:,} of {count:,} images could not be scored.")
        raise typer.Exit(1)


def _results(model: "dht.Model", paths: list[str], heatmaps: Path | None) -> Iterable["Prediction"]:
    from dht.data.files import find_images
    from dht.runtime.overlays import with_overlays

    results = with_overlays(model, paths, heatmaps) if heatmaps else model.stream(paths)
    if sys.stderr.isatty() and not sys.stdout.isatty():  # on one terminal, rows are the progress
        return progress.track(results, sum(1 for _ in find_images(paths)), "Scoring")
    return results


def predict(
    model: options.ModelPath,
    paths: options.Images,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object a line.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    heatmaps: Annotated[Path | None, Option(help="Write an overlay for each image here.")] = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Classify images: pass, reject, review or error."""
    if as_json and as_csv:
        raise DHTError("--json and --csv exclude each other. Leave one out.")
    loaded = dht.load(model, engine, device)
    write = output.json_row if as_json else output.text_row
    _print_all(
        _results(loaded, paths, heatmaps), output.csv_rows(loaded.classes) if as_csv else write
    )


def explain(
    model: options.ModelPath,
    paths: options.Images,
    out: Annotated[Path, Option(help="The folder for the overlays.")] = Path("heatmaps"),
    as_json: options.AsJson = False,
) -> None:
    """Show where in each image the model sees a defect."""

    def write(result: "Prediction") -> None:
        output.text_row(result)
        if result.peak:
            output.say(f"  peak at x={result.peak['x']}, y={result.peak['y']}: {result.overlay}")

    _print_all(_results(dht.load(model), paths, out), output.json_row if as_json else write)


def evaluate(
    model: options.ModelPath,
    data: options.Data,
    as_json: options.AsJson = False,
    report: options.Report = None,
    engine: options.Engine = "auto",
    device: options.Device = "auto",
) -> None:
    """Score a model on DATA's test split, or else on all of it."""
    from dht.reports.evaluation import evaluate_data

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
        from dht.reports.html import write_report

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
    from dht.reports.wording import promise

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
    from dht.reports.wording import cost_in_words, facts_of, promise

    if name in PRESETS and not Path(name).is_file():
        from dht.network.cost import cost

        parameters, macs = cost(dht.create_model(name, pretrained=False), 224, 224)
        facts, lines = {"preset": name, "input": "224x224x3"} | cost_in_words(parameters, macs), []
        details: dict[str, Any] = {"parameters": parameters, "macs": macs}
    elif not Path(name).exists():
        raise DHTError(f"{name} is neither a file nor a preset ({', '.join(PRESETS)}).")
    else:
        loaded = dht.load(name)
        facts, lines = facts_of(loaded), promise(loaded.manifest)
        details = loaded.manifest.model_dump(exclude={"parts", "trained_on"})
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
