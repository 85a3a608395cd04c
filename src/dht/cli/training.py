"""Commands that train."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import dht
from dht import progress
from dht.cli import options, output
from dht.errors import DHTError
from dht.presets import Attention, Norm

if TYPE_CHECKING:
    from dht.training.pipeline import Outcome


def _train(
    data: Path, out: Path, report: Path | None, old: Path | None = None, **given: Any
) -> None:
    from dht.options import Options

    chosen = Options.of(**given)
    inputs = data, chosen.corrections, chosen.weights
    options.check_output(out, *inputs)
    if report:
        options.check_output(report, out, *inputs)
    earlier = dht.load(old) if old else None
    if not data.exists():  # before torch, which is slow to import
        raise DHTError(f"{data} does not exist. Name a folder of images, or a labels file.")

    from dht.reports.html import write_report
    from dht.reports.wording import verdict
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
    from dht.reports.comparison import compare

    rows = compare(earlier, outcome.test or outcome.validation, outcome.validation)
    output.say("", "On images that neither model was trained on:")
    output.table(rows)


def train(
    data: options.Data,
    out: Annotated[Path, Option(help="The model file to write.")] = Path("model.dht"),
    good: options.Good = None,
    max_escape: options.MaxEscape = None,
    max_overkill: options.MaxOverkill = None,
    effort: Annotated[
        Literal["fast", "balanced", "best"], Option(help="Beyond fast, also fine-tune.")
    ] = "fast",
    time_limit: options.TimeLimit = None,
    test_fraction: Annotated[float | None, Option(help="Hold out this share for a test.")] = None,
    min_defect_px: Annotated[
        float | None, Option(help="The smallest defect's width, in pixels.")
    ] = None,
    roi: Annotated[str | None, Option(metavar="X,Y,W,H", help="Look only at this region.")] = None,
    size: Annotated[int | None, Option(help="Fix the input to the area of SIZE x SIZE.")] = None,
    corrections: Annotated[Path | None, Option(help="Also learn from this log's reviews.")] = None,
    compare: Annotated[Path | None, Option(help="An older model to compare with.")] = None,
    report: Annotated[
        Path | None, Option(help="The HTML report; by default beside the model.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.")] = False,
    task: options.Task = "defect",
    weights: Annotated[Path | None, Option(help="Start from what `dht pretrain` wrote.")] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", help="Start from random weights.")
    ] = False,
    preset: Annotated[str, Option(help="nano, tiny or paper.")] = "nano",
    attention: Annotated[Attention, Option(help="For ablations, from scratch.")] = "hybrid",
    norm: Annotated[Norm, Option(help="For ablations, from scratch.")] = "dtn",
    epochs: Annotated[int | None, Option(help="For fine-tuning, or from scratch.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train a classifier on labelled images."""
    if corrections and not compare:
        from dht.line.log import model_in_service

        compare = model_in_service(corrections) or (out if out.is_file() else None)
    _train(
        *(data, out, None if no_report else report or out.with_suffix(".report.html"), compare),
        **options.limits(max_escape, max_overkill),
        good=good, effort=effort, time_limit=options.seconds(time_limit),
        test_fraction=test_fraction,
        min_defect_px=min_defect_px, roi=roi, size=size, corrections=corrections, task=task,
        weights=weights, from_scratch=from_scratch, preset=preset, attention=attention, norm=norm,
        epochs=epochs, seed=seed, device=device,
    )  # fmt: skip


def demo(out: Annotated[Path, Option(help="The folder to work in.")] = Path("dht-demo")) -> None:
    """Generate surfaces, train on them, and evaluate."""
    from dht.data.synthetic import write_surfaces

    mark, images, model = out / ".dht-demo", out / "images", out / "model.dht"
    if out.exists() and not mark.exists() and any(out.iterdir()):
        raise DHTError(f"{out} holds other files. Name an empty folder with --out.")
    progress.note(f"Generating brushed metal with scratches, pits and stains in {images}.")
    out.mkdir(parents=True, exist_ok=True)
    mark.touch()
    write_surfaces(images / "train", 60, seed=0)
    write_surfaces(images / "test", 25, seed=1)
    _train(images, model, out / "report.html")
    commands: list[list[object]] = [
        ["predict", model, images / "test" / "pit"],
        ["explain", model, images / "test" / "scratch", "--out", out / "heatmaps"],
        ["serve", model, "--log", out / "inspections.sqlite"],
        ["train", "YOUR_FOLDER", "--out", "model.dht"],
    ]
    output.say("", "Try next:", *(f"  dht {shlex.join(map(str, words))}" for words in commands))


def audit(
    data: options.Data,
    report: options.Report = None,
    as_json: options.AsJson = False,
    quick: Annotated[bool, Option("--quick", help="Skip the search for wrong labels.")] = False,
    good: options.Good = None,
    task: options.Task = "defect",
) -> None:
    """Find broken files, copies, leaks, shortcuts and likely wrong labels."""
    from dht.options import Options
    from dht.reports.html import write_report
    from dht.training.audit import audit as run

    report = report or Path("audit.report.html")
    options.check_output(report, data)
    result = run(data, Options.of(good=good, task=task), quick=quick)
    suspects = result.validation.suspects() if result.validation else []
    if as_json:
        print(json.dumps({"findings": [asdict(f) for f in result.findings], "suspects": suspects}))
    else:
        for finding in result.findings:
            output.say(finding.message, *(f"  {'  '.join(files)}" for files in finding.files[:20]))
            if len(finding.files) > 20:
                output.say(f"  and {len(finding.files) - 20} more, which --json lists")
        if suspects:
            output.say(f"Labels that may be wrong, the likeliest first: {len(suspects)}.")
        row = "  {image}  is {label}, looks like {suggested} ({confidence:.0%})"
        output.say(*(row.format(**each) for each in suspects))
        if not result.findings and not suspects:
            output.say("Nothing found.")
    write_report(report, f"Audit of {data.name}", result.validation, result.findings, is_audit=True)
    progress.note(f"Report: {report}")


def pretrain(
    out: Annotated[Path, Option(help="The .safetensors file to write.")],
    preset: Annotated[str, Option(help="nano, tiny or paper.")] = "nano",
    images: Annotated[Path | None, Option(help="Mix in these unlabelled images.")] = None,
    steps: Annotated[int, Option(min=1)] = 3500,
    batch: Annotated[int, Option(min=1, help="Images a step, over all processes.")] = 512,
    size: Annotated[
        list[int] | None, Option(min=32, help="Image side; repeatable. 224 by default.")
    ] = None,
    teacher: Annotated[
        str, Option(help="A DINOv2 model's name or folder.")
    ] = "facebook/dinov2-small",
    warm_start: Annotated[
        bool, Option("--warm-start", help="Go on from the shipped weights.")
    ] = False,
    time_limit: options.TimeLimit = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Make backbone weights, by distillation on generated surfaces."""
    options.check_output(out)
    from dht.training.pretraining.distil import Recipe, distil

    recipe = Recipe(preset, steps, batch, tuple(size or [224]), teacher, images, warm_start, seed)
    if record := distil(recipe, out, device, options.seconds(time_limit)):
        output.say(f"Loss {record['last_loss']:.3f} after {record['steps']:,} steps.")
        output.say(f"Weights: {out}. Use them with `dht train --weights`.")
