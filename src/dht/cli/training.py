"""Commands that train."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dht.cli import options, output
from dht.cli.trained import train_and_report
from dht.core import progress
from dht.core.errors import DHTError
from dht.core.presets import Attention, Norm


def train(
    data: options.Data,
    out: Annotated[Path, Option(description="The model file to write.")] = Path("model.dht"),
    good: options.Good = None,
    good_only: options.GoodOnly = False,
    max_escape: options.MaxEscape = None,
    max_overkill: options.MaxOverkill = None,
    effort: Annotated[
        Literal["fast", "balanced", "best"], Option(description="Beyond fast, also fine-tune.")
    ] = "fast",
    time_limit: options.TimeLimit = None,
    test_fraction: Annotated[
        float | None, Option(description="Hold out this share for a test.")
    ] = None,
    min_defect_px: Annotated[
        float | None, Option(description="The smallest defect's width, in pixels.")
    ] = None,
    mm_per_px: Annotated[
        float | None, Option(description="A pixel's width on the part, so that sizes are in mm.")
    ] = None,
    roi: Annotated[
        str | None, Option(metavar="X,Y,W,H", description="Look only at this region.")
    ] = None,
    size: Annotated[
        int | None, Option(description="Fix the input to the area of SIZE x SIZE.")
    ] = None,
    corrections: Annotated[
        Path | None, Option(description="Also learn from this log's reviews.")
    ] = None,
    product: Annotated[
        list[str] | None, Option(description="Whose reviews, if the log has several. Repeatable.")
    ] = None,
    compare: Annotated[Path | None, Option(description="An older model to compare with.")] = None,
    report: Annotated[
        Path | None, Option(description="The HTML report; by default beside the model.")
    ] = None,
    no_report: Annotated[bool, Option("--no-report", description="Write no report.")] = False,
    task: options.Task = "defect",
    backbone: Annotated[
        str, Option(description="dht; or dinov2, or a timm name, which are downloaded.")
    ] = "dht",
    weights: Annotated[
        Path | None, Option(description="Start from what `dht pretrain` wrote.")
    ] = None,
    from_scratch: Annotated[
        bool, Option("--from-scratch", description="Start from random weights.")
    ] = False,
    preset: Annotated[str, Option(description=options.PRESET_NAMES)] = "nano",
    attention: Annotated[Attention, Option(description="For ablations, from scratch.")] = "hybrid",
    norm: Annotated[Norm, Option(description="For ablations, from scratch.")] = "dtn",
    epochs: Annotated[int | None, Option(description="For fine-tuning, or from scratch.")] = None,
    seed: options.Seed = 0,
    device: options.Device = "auto",
) -> None:
    """Train on good parts, and on any labelled defects."""
    if product and not corrections:
        raise DHTError("--product chooses among a log's answers. Name the log with --corrections.")
    if corrections and not compare:
        from dht.store.corrections import model_in_service

        compare = model_in_service(corrections, product or ()) or (out if out.is_file() else None)
    train_and_report(
        *(data, out, None if no_report else report or out.with_suffix(".report.html"), compare),
        **options.limits(max_escape, max_overkill),
        good=good, good_only=good_only, backbone=backbone,
        effort=effort, time_limit=options.seconds(time_limit),
        test_fraction=test_fraction, mm_per_px=mm_per_px,
        min_defect_px=min_defect_px, roi=roi, size=size, corrections=corrections, task=task,
        weights=weights, from_scratch=from_scratch, preset=preset, attention=attention, norm=norm,
        products=product or (), epochs=epochs, seed=seed, device=device,
    )  # fmt: skip


def demo(
    out: Annotated[Path, Option(description="The folder to work in.")] = Path("dht-demo"),
) -> None:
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
    train_and_report(images, model, out / "report.html")
    commands: list[list[object]] = [
        ["predict", model, images / "test" / "pit"],
        ["explain", model, images / "test" / "scratch", "--out", out / "heatmaps"],
        ["serve", model, "--log", out / "inspections.sqlite"],
        ["train", "YOUR_FOLDER", "--out", "model.dht"],
    ]
    output.say("", "Try next:", *(f"  dht {shlex.join(map(str, words))}" for words in commands))
